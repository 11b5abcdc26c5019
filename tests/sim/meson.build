sim_world = static_library(
  'sim-world',
  'memory.c',
  'mock.c',
  'scenario.c',
  'workload.c',
  'world.c',
  dependencies: weft_sim_dep,
)

# The networks whose NIDs the nodes take. Each test runs on each.
sim_networks = ['shm']

foreach name : [
  'credits',
  'endings',
  'handshake',
  'peers',
  'random',
  'rendezvous',
  'transfers',
  'violations',
]
  program = executable(name, name + '.c', link_with: sim_world, dependencies: weft_sim_dep)
  foreach network : sim_networks
    test(
      name + '-' + network,
      program,
      env: {'WEFT_SIM_NETWORK': network},
      suite: 'sim',
      timeout: 120,
    )
  endforeach
endforeach
