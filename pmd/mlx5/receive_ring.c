/* Writes the WQEs of an mlx5 receive ring, once. */
#include "pmd/mlx5/receive_ring.h"

#include <errno.h>

int receive_ring_init(struct receive_ring *ring, const struct mlx5dv_qp *layout,
                      const struct ibv_sge *first, uint32_t count)
{
	const uint32_t slots = layout->rq.wqe_cnt;
	const size_t stride = layout->rq.stride;

	if (!count || !slots || slots % count || stride < sizeof(struct mlx5_wqe_data_seg))
		return -ENOTSUP;
	for (uint32_t slot = 0; slot < slots; slot++) {
		struct mlx5_wqe_data_seg *wqe = (void *)((uint8_t *)layout->rq.buf + slot * stride);

		wqe[0] = (struct mlx5_wqe_data_seg){
			.byte_count = htobe32(first->length),
			.lkey = htobe32(first->lkey),
			.addr = htobe64(first->addr + (uint64_t)(slot % count) * first->length)};
		if (stride > sizeof(*wqe))
			wqe[1] = (struct mlx5_wqe_data_seg){.lkey = htobe32(MLX5_INVALID_LKEY)};
	}
	ring->record = &layout->dbrec[MLX5_RCV_DBR];
	return 0;
}
