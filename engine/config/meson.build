config_sources = files()
config_libraries = []
