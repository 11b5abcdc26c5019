test(
  'nfs-parsers',
  executable(
    'nfs-parsers',
    'parsers.c',
    'exchanges.c',
    '../wire/frame.c',
    nfs_parser_sources,
    include_directories: apps_includes,
    dependencies: [weft_internal_dep, cmocka],
  ),
  suite: 'nfs',
)

test(
  'nfs-ports',
  executable(
    'nfs-ports',
    'ports.c',
    nfs_parser_sources,
    include_directories: apps_includes,
    dependencies: [weft_internal_dep, cmocka],
  ),
  suite: 'nfs',
)

test(
  'nfs-relay',
  find_program('env'),
  args: [python_environment, 'python3', '-B', files('nfs_relay.py')],
  depends: weft_nfs,
  protocol: 'tap',
  suite: 'nfs',
  timeout: 300,
)

test(
  'rdma-nfs',
  find_program('env'),
  args: [python_environment, 'python3', '-B', files('nfs_kernel.py')],
  depends: weft_nfs,
  protocol: 'tap',
  kwargs: on_rdma_options + {'suite': ['rdma', 'nfs'], 'timeout': 1200},
)
