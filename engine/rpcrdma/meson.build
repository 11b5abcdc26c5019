rpcrdma_sources = files(
  'call.c',
  'conn.c',
  'devices.c',
  'offer.c',
  'receive.c',
  'reply.c',
  'request.c',
  'wire.c',
)
