mlx5_ring_sources = files('completion_ring.c', 'receive_ring.c', 'send_ring.c')
