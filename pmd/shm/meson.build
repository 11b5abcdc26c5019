shm_sources = files(
  'activity.c',
  'consume.c',
  'device.c',
  'handshake.c',
  'lifecycle.c',
  'listener.c',
  'mailbox.c',
  'packet.c',
  'produce.c',
  'session.c',
  'share.c',
  'transfer.c',
)
