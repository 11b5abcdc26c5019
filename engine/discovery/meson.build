engine_sources += files(
  'discover.c',
  'drain.c',
  'ni_report.c',
  'peer_update.c',
  'responder.c',
)
