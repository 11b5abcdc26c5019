selftest_tests = {
  'node': [files('node.py')],
  'perf': [files('perf.py')],
  # Programs start slowly under ThreadSanitizer, so it gets only the case with several workers.
  'workers': [files('node.py'), 'several_workers'],
}
foreach name, arguments : selftest_tests
  test(
    'selftest-' + name,
    find_program('python3'),
    args: ['-B', arguments],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': meson.project_source_root() / 'tests/apps',
    },
    depends: [weftd, weft_perf, puppet],
    protocol: 'tap',
    suite: name == 'workers' ? ['selftest', 'threads'] : 'selftest',
    timeout: 300,
  )
endforeach
