engine_sources += files(
  'complete.c',
  'dispatch.c',
  'entry.c',
  'fault.c',
  'immediate.c',
  'lazy.c',
  'match.c',
  'rx.c',
  'submit.c',
)
