nfs_sources = files()
