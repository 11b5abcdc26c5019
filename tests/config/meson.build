foreach name : ['round_trip']
  program = executable('config-' + name, name + '.c', dependencies: [weft_internal_dep, cmocka])
  test('config-' + name, program, workdir: meson.project_source_root(), suite: 'config', timeout: 120)
endforeach
