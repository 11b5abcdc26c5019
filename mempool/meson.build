mempool_sources = files(
  'keys.c',
  'loan.c',
  'memfd.c',
  'pool.c',
  'pool_grow.c',
  'region.c',
  'span.c',
)
