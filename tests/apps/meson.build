weft_perf_faulty = executable(
  'weft-perf-faulty',
  'faulty.c',
  objects: weft_perf.extract_all_objects(recursive: false),
  link_args: ['-Wl,--wrap=weft_put', '-Wl,--wrap=weft_get'],
  dependencies: perf_deps,
)

puppet = executable('puppet', 'puppet.c', dependencies: weft_dep)

apps_tests = {
  'data': [files('data.py')],
  'lifecycle': [files('lifecycle.py')],
  'limits': [files('limits.py')],
  'network': [files('network.py')],
  'results': [files('results.py')],
  'sessions': [files('sessions.py')],
  'usage': [files('usage.py')],
  # Programs start slowly under ThreadSanitizer, so it gets only the case with several workers.
  'workers': [files('lifecycle.py'), 'several_workers'],
}
# It tests the benchmark's script. The others run the same programs under the sanitizers.
if get_option('b_sanitize') == 'none'
  apps_tests += {'benchmark': [files('benchmark.py')]}
endif
foreach name, arguments : apps_tests
  test(
    'apps-' + name,
    find_program('python3'),
    args: ['-B', arguments],
    env: {'WEFT_BUILD_DIR': meson.project_build_root()},
    depends: [weftd, weft_perf, weftctl, weft_perf_faulty, puppet, bare],
    protocol: 'tap',
    suite: ['apps'] + {'benchmark': ['release'], 'workers': ['threads']}.get(name, []),
    # It counts the machine's free hugepages.
    is_parallel: name != 'limits',
    # What runs alone goes first, and then what takes long, so that no core waits for it.
    priority: name == 'limits' ? 2 : 1,
    timeout: 300,
  )
endforeach
