mempool_sources = files(
  'base/folder.c',
  'base/log.c',
  'base/reactor.c',
  'base/slab.c',
  'base/timer.c',
  'base/unix_listener.c',
  'keys.c',
  'memfd.c',
  'pool.c',
  'pool_grow.c',
  'region.c',
  'span.c',
)
