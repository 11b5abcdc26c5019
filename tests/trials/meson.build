partner = executable(
  'partner',
  files('payload.c', 'partner.c'),
  include_directories: private_includes,
  dependencies: apps_dep,
)

# The trials measure resident memory, which a sanitizer would inflate.
foreach network : get_option('b_sanitize') == 'none' ? ['shm', 'tcp'] : []
  test(
    'trials-' + network,
    find_program('env'),
    args: [python_environment, 'python3', '-B', files('trials.py')],
    env: {'WEFT_TRIAL_NETWORK': network, 'WEFT_TRIAL_SHARE': '10'},
    depends: [partner, weftctl, weftd, weft_perf],
    protocol: 'tap',
    suite: ['trials', 'release'],
    priority: 1,
    timeout: 600,
  )
endforeach
