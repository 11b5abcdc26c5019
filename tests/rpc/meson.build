test(
  'api-rpc',
  executable('api-rpc', 'shm.c', include_directories: private_includes, dependencies: [weft_dep, cmocka]),
  suite: ['api', 'threads'],
  timeout: 120,
)
