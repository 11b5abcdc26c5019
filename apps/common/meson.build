common_sources = files(
  'alarm.c',
  'cli.c',
  'fabric.c',
  'json.c',
  'network.c',
  'node.c',
  'startup.c',
  'text.c',
  'warning.c',
)
