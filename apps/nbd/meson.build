nbd_sources = files(
  'connection.c',
  'gateway.c',
  'handshake.c',
  'main.c',
  'options.c',
  'piece.c',
  'reply.c',
  'request.c',
  'volume.c',
)
