rdma_sources = files(
  'adapter.c',
  'address.c',
  'cm.c',
  'device.c',
  'expose.c',
  'news.c',
  'pin.c',
  'queues.c',
  'transfer.c',
  'worker.c',
)
