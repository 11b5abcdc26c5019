# These take plain buffers and do no I/O.
nfs_parser_sources = files('binding.c', 'nlm_wire.c', 'operations.c', 'ports.c', 'rpc.c', 'shape.c')

nfs_sources = nfs_parser_sources + files(
  'calls.c',
  'complaints.c',
  'dial.c',
  'door.c',
  'gateway.c',
  'inbox.c',
  'main.c',
  'nlm.c',
  'options.c',
  'outbox.c',
  'requests.c',
  'session.c',
  'store.c',
  'url.c',
)
