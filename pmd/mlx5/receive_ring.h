/*
 * A queue pair's receive ring. Buffers are used in a fixed cycle, so each WQE is written once, and
 * posting a buffer again only moves the doorbell record.
 */
#ifndef WEFT_PMD_MLX5_RECEIVE_RING_H
#define WEFT_PMD_MLX5_RECEIVE_RING_H

#include <endian.h>
#include <stdint.h>

#include <infiniband/mlx5dv.h>

#include "pmd/mlx5/barrier.h"

struct receive_ring {
	__be32 *record;
};

/*
 * For @p count buffers, a power of two, that lie one after another from @p first. None is posted
 * yet. -ENOTSUP if they do not fit, or for a layout that is not the known one.
 */
int receive_ring_init(struct receive_ring *ring, const struct mlx5dv_qp *layout,
                      const struct ibv_sge *first, uint32_t count);

/* @p posted counts every receive from the start. */
static inline void receive_ring_post(const struct receive_ring *ring, uint32_t posted)
{
	mlx5_before_handing_back();
	*(volatile __be32 *)ring->record = htobe32(posted & 0xffff);
}

#endif
