engine_sources += files(
  'change.c',
  'configured_peers.c',
  'engine.c',
  'fault_rules.c',
  'layers.c',
  'ni_control.c',
  'ni_monitor.c',
  'ni_open.c',
  'shutdown.c',
  'thread.c',
  'topology_edit.c',
  'worker_change.c',
)
