manual_environment = {
  'WEFT_BUILD_DIR': meson.project_build_root(),
  'PYTHONPATH': meson.project_source_root() / 'tests/apps',
}

test(
  'manual-transcripts',
  find_program('python3'),
  args: ['-B', files('transcripts.py')],
  env: manual_environment,
  depends: examples,
  protocol: 'tap',
  suite: 'release',
  timeout: 180,
)
