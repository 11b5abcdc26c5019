engine_sources += files(
  'iov.c',
  'sized.c',
  'status.c',
  'version.c',
)
