block_sources = files(
  'barrier.c',
  'change.c',
  'disk.c',
  'export.c',
  'extents.c',
  'file.c',
  'job.c',
  'lease.c',
  'lease_record.c',
  'ram.c',
  'service.c',
  'spec.c',
  'store_id.c',
  'target.c',
  'thread.c',
  'write_log.c',
)
liburing = dependency('liburing')
