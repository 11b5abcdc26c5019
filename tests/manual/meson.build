foreach name : ['consistency', 'transcripts']
  test(
    'manual-' + name,
    find_program('python3'),
    args: ['-B', files(name + '.py')],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': '@0@/tests/apps:@0@/docs/images'.format(meson.project_source_root()),
    },
    depends: [examples, weftd, weftctl, weft_perf, weft_nbd, weft_nfs],
    protocol: 'tap',
    suite: 'release',
    timeout: 180,
  )
endforeach
