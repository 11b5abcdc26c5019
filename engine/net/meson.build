engine_sources += files(
  'nid.c',
  'ping_block.c',
  'topology.c',
)
