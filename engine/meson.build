subdir('admin')
subdir('config')
subdir('eal')
subdir('rpcrdma')

engine_sources = admin_sources + config_sources + eal_sources + rpcrdma_sources + files(
  'rpc/attempt.c',
  'rpc/call.c',
  'rpc/channel.c',
  'rpc/client.c',
  'rpc/layer.c',
  'rpc/order.c',
  'rpc/request.c',
  'rpc/server.c',
  'rpc/services.c',
  'rpc/sessions.c',
  'rpc/staging.c',
  'rpc/transfer.c',
)

engine_sources += files('create.c')

subdir('abi')
subdir('control')
subdir('discovery')
subdir('link')
subdir('net')
subdir('peer')
subdir('portals')
subdir('router')
subdir('send')
subdir('worker')
