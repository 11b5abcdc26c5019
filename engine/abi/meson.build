engine_sources += files(
  'iov.c',
  'sized.c',
  'version.c',
)
