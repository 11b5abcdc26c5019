eal_sources = files(
  'arguments.c',
  'cores.c',
  'descriptors.c',
  'hugepages.c',
  'lcores.c',
  'start.c',
  'transcript.c',
)
