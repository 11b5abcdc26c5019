block_sources = files(
  'access.c',
  'disk.c',
  'file.c',
  'identity.c',
  'job.c',
  'lease.c',
  'lock.c',
  'opening.c',
  'ram.c',
  'record.c',
  'service.c',
  'space.c',
  'spec.c',
  'sync.c',
  'target.c',
  'thread.c',
)
liburing = dependency('liburing')
