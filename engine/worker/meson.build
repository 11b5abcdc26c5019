engine_sources += files(
  'memory.c',
  'poll.c',
  'service.c',
  'worker.c',
)
