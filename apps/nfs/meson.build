nfs_sources = files('main.c')
