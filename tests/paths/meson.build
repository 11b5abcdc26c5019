fast_paths = executable(
  'fast-paths',
  'fast_paths.c',
  dependencies: [mlx5_model_dep, weft_internal_dep, cmocka],
)
test('fast-paths', fast_paths, suite: 'api', timeout: 300)
