# This test makes its own builds of weft, so running it in a sanitizer build would add nothing.
if get_option('b_sanitize') == 'none'
  test(
    'new-user',
    find_program('throw-away'),
    args: ['python3', '-B', files('new_user.py')],
    env: {
      'WEFT_BUILD_DIR': meson.project_build_root(),
      'PYTHONPATH': '@0@/tests/apps:@0@/tests/manual'.format(meson.project_source_root()),
    },
    protocol: 'tap',
    suite: ['install', 'release'],
    is_parallel: false,
    priority: 2,
    timeout: 600,
  )
endif
