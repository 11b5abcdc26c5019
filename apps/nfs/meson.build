# The parsers do no I/O, so that tests can link them alone.
nfs_parser_sources = files('binding.c', 'operations.c', 'ports.c', 'rpc.c', 'xdr_format.c')
nfs_sources = nfs_parser_sources + files(
  'calls.c',
  'dial.c',
  'listener.c',
  'main.c',
  'message.c',
  'nlm.c',
  'options.c',
  'record.c',
  'requests.c',
  'session.c',
  'url.c',
)
