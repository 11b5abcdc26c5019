subdir('mock')

weft_sim = static_library('weft-sim', sim_sources, dependencies: weft_internal_dep)
weft_sim_dep = declare_dependency(link_with: weft_sim, dependencies: [weft_internal_dep, cmocka])

driver_rig = static_library('driver-rig', 'rig.c', 'shm_mock.c', dependencies: weft_sim_dep)

conformance = executable(
  'conformance',
  'conformance.c',
  'conformance_connections.c',
  'conformance_memory.c',
  'conformance_messages.c',
  link_with: driver_rig,
  dependencies: weft_sim_dep,
)
foreach driver : ['loop', 'shm', 'sim', 'sim-reading', 'sim-aborting']
  test('conformance-' + driver, conformance, args: driver, suite: 'driver')
endforeach

foreach name : ['shm_handshake', 'shm_isolation', 'shm_mailboxes', 'sim_guards']
  program = executable(name, name + '.c', link_with: driver_rig, dependencies: weft_sim_dep)
  test(name, program, suite: 'driver')
endforeach
