block_sources = files(
  'disk.c',
  'file.c',
  'identity.c',
  'job.c',
  'opening.c',
  'ram.c',
  'seeker.c',
  'service.c',
  'spec.c',
  'target.c',
)
liburing = dependency('liburing')
