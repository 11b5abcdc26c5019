subdir('admin')
subdir('config')
subdir('eal')
subdir('rpcrdma')

engine_sources = admin_sources + config_sources + eal_sources + rpcrdma_sources + files(
  'link/bulk.c',
  'link/compact.c',
  'link/connection.c',
  'link/hello.c',
  'link/lnet.c',
  'link/o2ib.c',
  'link/o2ib_hello.c',
  'link/receive.c',
  'link/send.c',
  'link/sock/acceptor.c',
  'link/sock/bundle.c',
  'link/sock/hold.c',
  'link/sock/input.c',
  'link/sock/lane.c',
  'link/sock/liveness.c',
  'link/sock/output.c',
  'link/sock/port.c',
  'link/sock/wire.c',
  'link/xfer.c',
  'rpc/call.c',
  'rpc/client.c',
  'rpc/layer.c',
  'rpc/server.c',
  'rpc/sessions.c',
  'rpc/staging.c',
  'rpc/transfer.c',
)

engine_sources += files('create.c')

subdir('abi')
subdir('control')
subdir('discovery')
subdir('net')
subdir('peer')
subdir('portals')
subdir('router')
subdir('send')
subdir('worker')
