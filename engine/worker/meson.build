engine_sources += files(
  'broadcast.c',
  'memory.c',
  'poll.c',
  'service.c',
  'timers.c',
  'worker.c',
)
