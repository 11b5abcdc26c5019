common_sources = files(
  'alarm.c',
  'allow.c',
  'cli.c',
  'fabric.c',
  'json.c',
  'listener.c',
  'loop.c',
  'network.c',
  'node.c',
  'startup.c',
  'text.c',
)
