mlx5_ring_sources = files('completion_ring.c', 'receive_ring.c', 'send_ring.c')
mlx5_sources = mlx5_ring_sources + files('loop_pair.c', 'loopback.c', 'mlx5.c')
