executable(
  'scale-node',
  files('hub.c', 'node.c'),
  perf_timing_sources,
  include_directories: private_includes,
  dependencies: perf_deps,
)
