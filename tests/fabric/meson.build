sim_sources = files('connection.c', 'events.c', 'fabric.c', 'post.c', 'sim.c', 'wire.c')
# These take the place of pmd/tcp in a program that links them.
sim_stream_sources = files('socket.c', 'stream.c')
