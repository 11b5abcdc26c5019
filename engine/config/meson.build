config_sources = files(
  'check.c',
  'config.c',
  'document.c',
  'estimate.c',
  'format.c',
  'gateways.c',
  'host.c',
  'keys.c',
  'lustre.c',
  'options.c',
  'report.c',
  'scalar.c',
  'settings.c',
  'subnet.c',
  'topology.c',
)
config_libraries = [dependency('yaml-0.1')]
