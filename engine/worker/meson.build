engine_sources += files(
  'broadcast.c',
  'memory.c',
  'poll.c',
  'service.c',
  'worker.c',
)
