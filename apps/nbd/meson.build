nbd_journal_sources = files('journal.c', 'overlay.c')
nbd_protocol_sources = nbd_journal_sources + files(
  'connection.c',
  'handshake.c',
  'open.c',
  'piece.c',
  'recovery.c',
  'reply.c',
  'request.c',
  'volume.c',
)
nbd_sources = nbd_protocol_sources + files('gateway.c', 'main.c', 'options.c')
