nbd_protocol_sources = files('connection.c', 'handshake.c', 'piece.c', 'reply.c', 'request.c', 'volume.c')
nbd_sources = nbd_protocol_sources + files('gateway.c', 'main.c', 'options.c')
