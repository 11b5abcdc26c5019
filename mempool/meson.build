mempool_sources = files(
  'keys.c',
  'mem_ref.c',
  'memfd.c',
  'pool.c',
  'pool_grow.c',
  'region.c',
  'span.c',
)
