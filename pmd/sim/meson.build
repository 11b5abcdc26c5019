sim_sources = files('connection.c', 'events.c', 'fabric.c', 'post.c', 'sim.c', 'wire.c')
