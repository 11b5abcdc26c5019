subdir('loop')
subdir('mlx5')
subdir('shm')
subdir('sim')

pmd_sources = loop_sources + shm_sources
