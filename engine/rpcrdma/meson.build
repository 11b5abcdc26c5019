rpcrdma_sources = files()
