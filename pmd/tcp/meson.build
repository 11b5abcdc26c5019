tcp_sources = files('tcp.c')
