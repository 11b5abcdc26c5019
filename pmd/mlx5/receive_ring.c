#include "pmd/mlx5/receive_ring.h"

#include <errno.h>

int receive_ring_init(struct receive_ring *ring, const struct mlx5dv_qp *layout,
                      const struct ibv_sge *first, uint32_t count)
{
	const uint32_t slots = layout->rq.wqe_cnt;

	if (count == 0 || count > slots || (slots & (slots - 1)) ||
	    layout->rq.stride < sizeof(struct mlx5_wqe_data_seg))
		return -ENOTSUP;
	*ring = (struct receive_ring){.wqes = layout->rq.buf,
	                              .mask = slots - 1,
	                              .stride = layout->rq.stride,
	                              .buffers = count,
	                              .record = &layout->dbrec[MLX5_RCV_DBR]};
	/* Every slot gets its length and key now. Only addresses change later. */
	for (uint32_t slot = 0; slot < slots; slot++) {
		struct mlx5_wqe_data_seg *wqe = receive_ring_wqe(ring, slot);

		wqe[0] = (struct mlx5_wqe_data_seg){
			.byte_count = htobe32(first->length),
			.lkey = htobe32(first->lkey),
			.addr = htobe64(first->addr + (uint64_t)(slot % count) * first->length)};
		if (ring->stride > sizeof(*wqe))
			wqe[1] = (struct mlx5_wqe_data_seg){.lkey = htobe32(MLX5_INVALID_LKEY)};
	}
	receive_ring_hand_back(ring);
	return 0;
}
