rdma_sources = files(
  'adapter.c',
  'async.c',
  'cm.c',
  'device.c',
  'expose.c',
  'mr.c',
  'queues.c',
  'transfer.c',
  'worker.c',
)
