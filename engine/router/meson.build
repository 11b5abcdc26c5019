engine_sources += files(
  'failover.c',
  'forward.c',
  'gateway.c',
  'reachability.c',
)
