inet_sources = files('inet.c')
