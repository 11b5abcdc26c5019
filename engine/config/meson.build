config_sources = files(
  'check.c',
  'config.c',
  'estimate.c',
  'exports.c',
  'format.c',
  'lustre.c',
  'nets.c',
  'options.c',
  'peers.c',
  'report.c',
  'scalar.c',
  'schema.c',
  'settings.c',
  'shape.c',
  'subnet.c',
  'syntax.c',
)
# libcyaml tells nobody where a value stood; its own parser, libyaml, does.
config_libraries = [dependency('libcyaml'), dependency('yaml-0.1')]
