foreach name : ['addresses', 'nodes']
  test(
    'net-' + name,
    executable('net-' + name, name + '.c', include_directories: private_includes, dependencies: api_rig_dep),
    suite: 'net',
    timeout: 120,
  )
endforeach

traffic = executable('traffic', 'traffic.c', dependencies: apps_dep)
# Only the case with several workers is in the suite that runs under ThreadSanitizer.
foreach name : ['rail', 'router', 'workers']
  test(
    'net-' + name,
    find_program('python3'),
    args: ['-B', files('failover.py'), '_' + name],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [traffic, weftctl, weftd, weft_perf],
    protocol: 'tap',
    suite: name == 'workers' ? ['net', 'threads'] : 'net',
    timeout: 300,
  )
endforeach

# These classes inherit the cases of failover.py. The name filter leaves those out.
foreach name : ['status', 'subnet']
  test(
    'net-' + name,
    find_program('python3'),
    args: ['-B', files(name + '.py'), 'test_' + name + '_'],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [traffic, weftctl, weftd, weft_perf],
    protocol: 'tap',
    suite: 'net',
    timeout: 300,
  )
endforeach
