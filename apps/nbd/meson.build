nbd_journal_sources = files('abandoned.c', 'journal.c', 'replay.c')
nbd_protocol_sources = nbd_journal_sources + files(
  'connection.c',
  'handshake.c',
  'open.c',
  'recovery.c',
  'reply.c',
  'request.c',
  'subreq.c',
  'volume.c',
)
nbd_sources = nbd_protocol_sources + files(
  'clients.c',
  'exports.c',
  'main.c',
  'options.c',
  'reload.c',
  'worker.c',
)
