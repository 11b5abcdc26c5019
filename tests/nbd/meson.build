nbd_faulty_target = executable('faulty-target', 'faulty_target.c', dependencies: apps_dep)

foreach name : ['clients', 'failures', 'protocol']
  test(
    'nbd-' + name,
    find_program('env'),
    args: [python_environment, 'python3', '-B', files('nbd_@0@.py'.format(name))],
    depends: [weftd, weft_nbd, nbd_faulty_target],
    protocol: 'tap',
    suite: 'nbd',
    priority: 1,
    timeout: 300,
  )
endforeach
