subdir('loop')
subdir('mlx5')
subdir('rdma')
subdir('shm')
subdir('sim')
subdir('verbs')

pmd_sources = loop_sources + mlx5_sources + rdma_sources + shm_sources + verbs_sources
