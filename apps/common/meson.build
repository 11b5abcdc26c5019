common_sources = files(
  'alarm.c',
  'cli.c',
  'fabric.c',
  'gateways.c',
  'json.c',
  'listener.c',
  'loop.c',
  'network.c',
  'node.c',
  'startup.c',
  'text.c',
  'warning.c',
)
