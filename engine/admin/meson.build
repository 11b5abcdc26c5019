admin_sources = files()
admin_libraries = []
