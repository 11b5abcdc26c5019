sim_world = static_library(
  'sim-world',
  'audit.c',
  'memory.c',
  'mock.c',
  'scenario.c',
  'workload.c',
  'world.c',
  dependencies: weft_sim_dep,
)

# The networks that each test runs on. The scripted peer speaks only the compact encoding.
engine_networks = ['shm']
mock_networks = ['shm']

foreach name, networks : {
  'credits': mock_networks,
  'endings': engine_networks,
  'handshake': mock_networks,
  'peers': engine_networks,
  'random': engine_networks,
  'rendezvous': mock_networks,
  'transfers': engine_networks,
  'violations': mock_networks,
}
  program = executable(name, name + '.c', link_with: sim_world, dependencies: weft_sim_dep)
  foreach network : networks
    test(
      name + '-' + network,
      program,
      env: {'WEFT_SIM_NETWORK': network},
      suite: 'sim',
      timeout: 120,
    )
  endforeach
endforeach
