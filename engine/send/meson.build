engine_sources += files(
  'limits.c',
  'op.c',
  'pieces.c',
  'queue.c',
  'relay.c',
  'select.c',
)
