eal_sources = files(
  'arguments.c',
  'cores.c',
  'hugepages.c',
  'lcores.c',
  'start.c',
)
