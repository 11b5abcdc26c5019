weft_perf_faulty = executable(
  'weft-perf-faulty',
  'faulty.c',
  objects: weft_perf.extract_all_objects(recursive: false),
  link_args: ['-Wl,--wrap=weft_put', '-Wl,--wrap=weft_get'],
  dependencies: perf_deps,
)

foreach name : ['benchmark', 'data', 'lifecycle', 'limits', 'results', 'usage']
  test(
    'apps-' + name,
    find_program('python3'),
    args: ['-B', files(name + '.py')],
    env: {'WEFT_BUILD_DIR': meson.project_build_root()},
    depends: [weftd, weft_perf, weft_perf_faulty, bare],
    protocol: 'tap',
    suite: 'apps',
    # It counts the machine's free hugepages.
    is_parallel: name != 'limits',
    timeout: 300,
  )
endforeach
