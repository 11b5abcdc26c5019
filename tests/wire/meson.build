foreach name : ['drivers', 'mutations', 'o2ib']
  program = executable('wire-' + name, name + '.c', 'frame.c', dependencies: [weft_internal_dep, cmocka])
  test('wire-' + name, program, suite: 'wire')
endforeach
