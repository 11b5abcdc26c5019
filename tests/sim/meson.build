sim_world = static_library(
  'sim-world',
  'audit.c',
  'cells.c',
  'workload.c',
  'memory.c',
  'mock.c',
  'scenario.c',
  'world.c',
  dependencies: weft_sim_dep,
)

sim_world_dep = declare_dependency(
  link_with: sim_world,
  # Link the simulated streams whole, so that they replace the real socket code.
  link_whole: static_library('sim-streams', sim_stream_sources, dependencies: weft_internal_dep),
  link_args: '-Wl,--wrap=madvise',
  dependencies: weft_sim_dep,
)

# The network selects the link's encoding: compact on shm, o2iblnd's on o2ib.
both = ['shm', 'o2ib']

foreach name, networks : {
  'credits': both,
  'endings': both,
  'handshake': both,
  'kernel': ['o2ib'],
  'long_puts': both,
  'old_version': ['o2ib'],
  'peers': both,
  'rails': ['o2ib'],
  'rendezvous': both,
  'routers': ['o2ib'],
  'rpc': both,
  'rpc_endings': both,
  'rpc_ranges': both,
  'status': ['o2ib'],
  'transfers': both,
  'violations': both,
}
  program = executable(name, name + '.c', dependencies: sim_world_dep)
  foreach network : networks
    test(
      name + '-' + network,
      program,
      # Each seed creates new engines, and MALLOC_PERTURB_ would spend most of the run on their heaps.
      env: {'WEFT_SIM_NETWORK': network, 'MALLOC_PERTURB_': '0'},
      suite: 'sim',
      timeout: 120,
    )
  endforeach
endforeach

test(
  'stale-bytes',
  executable(
    'stale_bytes',
    'stale_bytes.c',
    include_directories: apps_includes,
    dependencies: [sim_world_dep, apps_parts_dep],
  ),
  env: {'WEFT_SIM_NETWORK': 'o2ib', 'MALLOC_PERTURB_': '0'},
  suite: 'sim',
  timeout: 120,
)
