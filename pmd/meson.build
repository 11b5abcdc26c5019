subdir('inet')
subdir('loop')
subdir('mlx5')
subdir('rdma')
subdir('shm')
subdir('tcp')
subdir('verbs')

pmd_sources = (
  inet_sources + loop_sources + mlx5_sources + rdma_sources + shm_sources + tcp_sources + verbs_sources
)
