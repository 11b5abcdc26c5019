admin_support = static_library('admin-support', 'support.c', dependencies: weft_sim_dep)

foreach name : ['changes', 'inspection', 'discovery']
  test(
    'admin-' + name,
    executable(
      'admin-' + name,
      name + '.c',
      link_with: admin_support,
      dependencies: sim_world_dep,
    ),
    # The same environment as the tests in tests/sim.
    env: {'WEFT_SIM_NETWORK': 'o2ib', 'MALLOC_PERTURB_': '0'},
    suite: 'admin',
    timeout: 120,
  )
endforeach

test(
  'admin-threads',
  executable(
    'admin-threads',
    'threads.c',
    include_directories: private_includes,
    dependencies: [weft_dep, cmocka, threads],
  ),
  suite: ['admin', 'threads'],
  timeout: 120,
)

idler = executable('idler', 'idler.c', dependencies: apps_dep)
foreach name : ['live', 'verbs']
  test(
    'admin-' + name,
    find_program('python3'),
    args: ['-B', files(name + '.py')],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [traffic, idler, weftctl, weftd, weft_nbd, weft_perf],
    protocol: 'tap',
    suite: 'admin',
    timeout: 300,
  )
endforeach
