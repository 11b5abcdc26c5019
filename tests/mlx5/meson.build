nic_sources = files('model/nic_cq.c', 'model/nic_qp.c', 'model/parts.c')

foreach name, sources : {'layout': [], 'rings': [nic_sources, 'trap.c']}
  program = executable(
    'mlx5-' + name,
    name + '.c',
    mlx5_ring_sources,
    sources,
    include_directories: private_includes,
    dependencies: cmocka,
  )
  test('mlx5-' + name, program, suite: 'driver', timeout: 120)
endforeach

# It compiles for itself, so a sanitizer build would only repeat it.
if get_option('b_sanitize') == 'none'
  test(
    'mlx5-seeded-faults',
    find_program('seeded_faults.py'),
    args: cc.cmd_array(),
    protocol: 'tap',
    suite: 'driver',
    timeout: 300,
  )
endif
