loop_sources = files('loop.c')
