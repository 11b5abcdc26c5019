engine_sources += files(
  'nid.c',
  'nid_parse.c',
  'ping_block.c',
  'topology.c',
)
