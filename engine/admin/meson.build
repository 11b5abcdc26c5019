admin_sources = files(
  'admin.c',
  'inspect.c',
  'pending.c',
  'prometheus.c',
  'report_ops.c',
  'report_peers.c',
  'report_setup.c',
  'report_stats.c',
  'request.c',
  'snapshot.c',
  'socket.c',
  'telemetry.c',
)
admin_libraries = [dependency('jansson')]
