test(
  'net-nodes',
  executable('net-nodes', 'nodes.c', include_directories: private_includes, dependencies: api_rig_dep),
  suite: 'net',
  timeout: 120,
)

courier = executable('courier', 'courier.c', dependencies: apps_dep)
# Under ThreadSanitizer, only the case whose programs have several workers.
foreach name : ['rail', 'router', 'workers']
  test(
    'net-' + name,
    find_program('python3'),
    args: ['-B', files('failover.py'), '_' + name],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [courier, weftctl, weftd, weft_perf],
    protocol: 'tap',
    suite: name == 'workers' ? ['net', 'threads'] : 'net',
    timeout: 300,
  )
endforeach

# Their classes inherit the cases above, which the argument leaves out.
foreach name : ['status', 'subnet']
  test(
    'net-' + name,
    find_program('python3'),
    args: ['-B', files(name + '.py'), 'test_' + name + '_'],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [courier, weftctl, weftd, weft_perf],
    protocol: 'tap',
    suite: 'net',
    timeout: 300,
  )
endforeach
