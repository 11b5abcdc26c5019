cmocka = dependency('cmocka')

# Suite 'threads' marks the tests that also run under ThreadSanitizer.
subdir('unit')
subdir('driver')
subdir('sim')
subdir('wire')
subdir('api')
subdir('bench')
subdir('apps')
subdir('selftest')
subdir('guest')
subdir('mlx5')
