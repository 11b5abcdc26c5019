nbd_faulty_target = executable('faulty-target', 'faulty_target.c', dependencies: apps_dep)

foreach name : ['access', 'clients', 'crashes', 'failures', 'live', 'many', 'protocol', 'storage']
  test(
    'nbd-' + name,
    find_program('env'),
    args: [python_environment, 'python3', '-B', files('nbd_@0@.py'.format(name))],
    depends: [weftd, weftctl, weft_nbd, weft_perf, nbd_faulty_target],
    protocol: 'tap',
    suite: name in ['live', 'many'] ? ['nbd', 'threads'] : 'nbd',
    priority: 1,
    timeout: 300,
  )
endforeach

foreach name : ['abandoned', 'journal']
  test(
    'nbd-' + name,
    executable(
      'nbd-' + name,
      name + '.c',
      nbd_journal_sources,
      include_directories: private_includes,
      dependencies: [apps_dep, cmocka],
    ),
    suite: 'nbd',
  )
endforeach
