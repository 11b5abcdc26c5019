/*
 * A queue pair's receive ring. The NIC fills buffers in the order of their WQEs, and each buffer is
 * queued again as it is taken, so the ring itself is the only record of them.
 */
#ifndef WEFT_PMD_MLX5_RECEIVE_RING_H
#define WEFT_PMD_MLX5_RECEIVE_RING_H

#include <endian.h>
#include <stdint.h>

#include <infiniband/mlx5dv.h>

#include "mempool/base/compiler.h"
#include "pmd/mlx5/barrier.h"

struct receive_ring {
	uint8_t *wqes;
	uint32_t mask;
	uint32_t stride;
	uint32_t taken;
	uint32_t buffers;
	__be32 *record;
};

/*
 * Post @p count buffers that lie one after another, starting with @p first. -ENOTSUP if they do
 * not fit, or for a layout that is not the known one.
 */
int receive_ring_init(struct receive_ring *ring, const struct mlx5dv_qp *layout,
                      const struct ibv_sge *first, uint32_t count);

static inline struct mlx5_wqe_data_seg *receive_ring_wqe(const struct receive_ring *ring,
                                                         uint32_t counter)
{
	return (struct mlx5_wqe_data_seg *)(void *)(ring->wqes +
	                                            (counter & ring->mask) * ring->stride);
}

/* The buffer of the next receive CQE. It is the caller's until receive_ring_hand_back(). */
static ALWAYS_INLINE uint8_t *receive_ring_take(struct receive_ring *ring)
{
	const uint32_t counter = ring->taken++;
	const __be64 addr = receive_ring_wqe(ring, counter)->addr;

	receive_ring_wqe(ring, counter + ring->buffers)->addr = addr;
	return (uint8_t *)(uintptr_t)be64toh(addr);
}

static inline void receive_ring_hand_back(const struct receive_ring *ring)
{
	mlx5_before_handing_back();
	*(volatile __be32 *)ring->record = htobe32((ring->taken + ring->buffers) & 0xffff);
}

#endif
