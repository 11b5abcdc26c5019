sim_world = static_library(
  'sim-world',
  'audit.c',
  'ledger.c',
  'memory.c',
  'mock.c',
  'scenario.c',
  'world.c',
  dependencies: weft_sim_dep,
)

sim_world_dep = declare_dependency(
  link_with: sim_world,
  # Whole, so that the linker never looks for the real sockets.
  link_whole: static_library('sim-streams', sim_stream_sources, dependencies: weft_internal_dep),
  link_args: '-Wl,--wrap=madvise',
  dependencies: weft_sim_dep,
)

# A test's network decides its encoding.
both = ['shm', 'o2ib']

foreach name, networks : {
  'credits': both,
  'endings': both,
  'handshake': both,
  'kernel': ['o2ib'],
  'old_version': ['o2ib'],
  'peers': both,
  'rails': ['o2ib'],
  'rendezvous': both,
  'routers': ['o2ib'],
  'rpc': both,
  'status': ['o2ib'],
  'transfers': both,
  'violations': both,
}
  program = executable(name, name + '.c', dependencies: sim_world_dep)
  foreach network : networks
    test(
      name + '-' + network,
      program,
      # Each seed makes new engines, and filling all of their heap would take most of the time.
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
