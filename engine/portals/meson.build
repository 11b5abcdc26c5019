engine_sources += files(
  'assembly.c',
  'complete.c',
  'dispatch.c',
  'entry.c',
  'fast_receive.c',
  'fault.c',
  'lazy.c',
  'match.c',
  'rx.c',
  'submit.c',
)
