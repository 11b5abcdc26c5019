/* A completion queue's ring. An entry has 64 or 128 bytes, and its fields are in the last 64. */
#ifndef WEFT_PMD_MLX5_COMPLETION_RING_H
#define WEFT_PMD_MLX5_COMPLETION_RING_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>

#include <infiniband/mlx5dv.h>

#include "base/compiler.h"
#include "pmd/mlx5/barrier.h"

#define CQE_NUMBER_MASK 0xffffffU /* QP numbers and the consumer counter have 24 bits */

struct completion_ring {
	uint8_t *fields; /* of entry 0 */
	uint32_t taken;
	uint32_t count;
	uint32_t entry_bytes;
	uint32_t number;
	__be32 *records;
	uint8_t *registers;
};

/* -ENOTSUP for a layout that is not the known one. */
int completion_ring_init(struct completion_ring *ring, const struct mlx5dv_cq *layout);

static inline uint32_t cqe_opcode(const struct mlx5_cqe64 *cqe)
{
	return cqe->op_own >> 4;
}

static inline uint32_t cqe_qp_number(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->sop_drop_qpn) & CQE_NUMBER_MASK;
}

/* Of a send-side CQE that did not fail. */
static inline uint32_t cqe_wqe_opcode(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->sop_drop_qpn) >> 24;
}

static inline uint32_t cqe_length(const struct mlx5_cqe64 *cqe)
{
	return be32toh(cqe->byte_cnt);
}

/* Whether a short message is in the CQE, and its receive buffer was not written. */
static inline bool cqe_holds_message(const struct mlx5_cqe64 *cqe)
{
	return cqe->op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64);
}

void cqe_copy_message(const struct mlx5_cqe64 *cqe, uint8_t *to);

/* What a failed CQE's syndrome means. */
enum ibv_wc_status cqe_failure(const struct mlx5_cqe64 *cqe);

/* The entry at @p counter, if the NIC has finished writing it. */
static ALWAYS_INLINE const struct mlx5_cqe64 *completion_ring_at(const struct completion_ring *ring,
                                                                 uint32_t counter)
{
	const struct mlx5_cqe64 *cqe =
		(void *)(ring->fields + (size_t)(counter & (ring->count - 1)) * ring->entry_bytes);
	const uint8_t op_own = *(const volatile uint8_t *)&cqe->op_own;
	const bool odd_lap = counter & ring->count;

	/* A new ring has the first lap's owner bit already, with the invalid opcode. */
	if ((op_own & MLX5_CQE_OWNER_MASK) != odd_lap || op_own >> 4 == MLX5_CQE_INVALID)
		return NULL;
	mlx5_after_owning();
	return cqe;
}

/* Entries that follow each other up to the ring's end, and can be told by their last 8 bytes. */
struct cqe_run {
	const uint8_t *fields;
	uint32_t most;
	__be64 ending;
};

/* From `taken`, the SENDs for one queue pair that are in their receive buffers. */
static ALWAYS_INLINE struct cqe_run completion_ring_arrivals(const struct completion_ring *ring,
                                                             uint32_t qp_number)
{
	const uint32_t index = ring->taken & (ring->count - 1);
	const bool odd_lap = ring->taken & ring->count;

	return (struct cqe_run){
		.fields = ring->fields + (size_t)index * ring->entry_bytes,
		.most = ring->count - index,
		.ending = htobe64((uint64_t)qp_number << 32 | MLX5_CQE_RESP_SEND << 4 | odd_lap)};
}

/* The entry at `fields`, if the NIC has written it and it belongs to the run. */
static ALWAYS_INLINE const struct mlx5_cqe64 *cqe_run_peek(const struct cqe_run *run)
{
	/* The QP number, the opcode, the format and the owner bit. */
	const __be64 telling = htobe64((uint64_t)CQE_NUMBER_MASK << 32 | 0xfd);
	const void *ending = run->fields + offsetof(struct mlx5_cqe64, sop_drop_qpn);

	if ((*(const volatile __be64 *)ending & telling) != run->ending)
		return NULL;
	mlx5_after_owning();
	return (const void *)run->fields;
}

/* Let the NIC reuse the entries before `taken`. */
static inline void completion_ring_hand_back(const struct completion_ring *ring)
{
	mlx5_before_handing_back();
	*(volatile __be32 *)ring->records = htobe32(ring->taken & CQE_NUMBER_MASK);
}

/*
 * Ask for an event once there is an entry at `taken`, even if there is one already. @p events
 * counts those that the completion channel has given.
 */
void completion_ring_arm(const struct completion_ring *ring, uint32_t events);

#endif
