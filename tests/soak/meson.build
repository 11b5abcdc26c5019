wrapped = ['malloc', 'calloc', 'aligned_alloc', 'reallocarray', 'mmap64', 'getrandom']

soak = executable(
  'soak',
  files('allocations.c', 'blocks.c', 'calls.c', 'layout.c', 'main.c', 'nodes.c', 'transfers.c'),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: [rpcrdma_dep, sim_world_dep, apps_parts_dep],
)
test('soak', soak, suite: 'sim', timeout: 600)
