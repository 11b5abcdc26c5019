engine_sources += files(
  'alias.c',
  'conn.c',
  'connect.c',
  'home.c',
  'peer.c',
  'peer_ni.c',
  'privilege.c',
  'process_table.c',
  'state.c',
  'tables.c',
)
