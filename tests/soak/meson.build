wrapped = ['malloc', 'calloc', 'aligned_alloc', 'reallocarray', 'mmap64', 'getrandom']

soak = executable(
  'soak',
  files('allocations.c', 'blocks.c', 'calls.c', 'layout.c', 'main.c', 'nodes.c', 'transfers.c'),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: [rpcrdma_dep, sim_world_dep, apps_parts_dep],
)
test(
  'soak',
  soak,
  env: get_option('b_sanitize') == 'none' ? {} : {'WEFT_SIM_SEEDS': '1001-1030'},
  suite: ['sim', 'release'],
  priority: 1,
  timeout: 600,
)
