inet_sources = files('inet.c', 'subnet.c')
