admin_sources = files(
  'admin.c',
  'counters.c',
  'inspect.c',
  'pending.c',
  'prometheus.c',
  'report_ops.c',
  'report_peers.c',
  'report_setup.c',
  'request.c',
  'socket.c',
  'survey.c',
  'telemetry.c',
)
admin_libraries = [dependency('jansson')]
