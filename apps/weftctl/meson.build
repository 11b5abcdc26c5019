weftctl_sources = files('main.c', 'output.c', 'ping.c')
weftctl_libraries = []
