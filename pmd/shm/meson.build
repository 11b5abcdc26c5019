shm_sources = files(
  'activity.c',
  'device.c',
  'handshake.c',
  'lifecycle.c',
  'listener.c',
  'mailbox.c',
  'packet.c',
  'ring.c',
  'session.c',
  'share.c',
  'transfer.c',
)
