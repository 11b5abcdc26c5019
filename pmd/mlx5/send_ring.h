/*
 * A queue pair's send ring. It is made of 64-byte blocks, and its counters count blocks. A WQE
 * starts on a block, is built from 16-byte units, and may wrap at the ring's end.
 */
#ifndef WEFT_PMD_MLX5_SEND_RING_H
#define WEFT_PMD_MLX5_SEND_RING_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <infiniband/mlx5dv.h>

#include "mempool/base/compiler.h"
#include "pmd/mlx5/barrier.h"

#define WQE_UNIT        16U
#define WQE_BLOCK       64U
#define WQE_BLOCK_UNITS (WQE_BLOCK / WQE_UNIT)
#define WQE_FLAGS_AT    11U
#define WQE_INLINE_AT   20U /* in a SEND: after the control unit and the length word */

/* The most that a WQE holds here: five blocks. */
#define WQE_MAX_INLINE   300U
#define WQE_MAX_POINTERS 18U

/* A doorbell register. Its two halves are written in turn, by all the rings that share it. */
struct doorbell {
	uint8_t *halves;
	uint32_t offset;
	uint32_t half_bytes; /* zero: no BlueFlame, and one half only */
};

/* What is known of the WQE that starts at a block. */
struct wqe_mark {
	uint16_t end;      /* the block counter after it */
	uint16_t requests; /* how many had been posted, with it */
};

struct send_ring {
	uint8_t *blocks;
	struct wqe_mark *marks;
	uint32_t mask;
	uint32_t qp_word; /* the control unit's second word, but for the size */
	uint16_t head;
	uint16_t tail;
	uint16_t announced; /* `head` at the last doorbell */
	uint16_t newest;    /* where the last WQE starts */
	uint16_t requests;
	__be32 *record;
	struct doorbell *doorbell;
};

/* -ENOMEM, or -ENOTSUP for a layout that is not the known one. */
int send_ring_init(struct send_ring *ring, const struct mlx5dv_qp *layout, uint32_t qp_number,
                   struct doorbell *doorbell);
void send_ring_fini(struct send_ring *ring);

static inline uint32_t wqe_blocks(uint32_t units)
{
	return (units + WQE_BLOCK_UNITS - 1) / WQE_BLOCK_UNITS;
}

static inline uint32_t wqe_inline_units(uint32_t length)
{
	return (WQE_INLINE_AT + length + WQE_UNIT - 1) / WQE_UNIT;
}

static inline uint32_t send_ring_free_blocks(const struct send_ring *ring)
{
	return ring->mask + 1 - (uint16_t)(ring->head - ring->tail);
}

static inline uint8_t *send_ring_block(const struct send_ring *ring, uint32_t counter)
{
	return ring->blocks + (size_t)(counter & ring->mask) * WQE_BLOCK;
}

static inline void wqe_store32(uint8_t *to, uint32_t value)
{
	const __be32 big = htobe32(value);

	memcpy(to, &big, sizeof(big));
}

/* Put the control unit in front of what has been written at the head, and move the head on. */
static ALWAYS_INLINE void send_ring_seal(struct send_ring *ring, uint32_t opcode, uint32_t units)
{
	const uint16_t start = ring->head;
	const uint16_t end = (uint16_t)(start + wqe_blocks(units));
	struct wqe_mark *mark = &ring->marks[start & ring->mask];
	uint8_t *control = send_ring_block(ring, start);
	const uint32_t qp_word = ring->qp_word;

	ring->newest = start;
	ring->head = end;
	mark->end = end;
	mark->requests = ++ring->requests;
	wqe_store32(control, (uint32_t)start << 8 | opcode);
	wqe_store32(control + 4, qp_word | units);
	memset(control + 8, 0, 8);
}

/*
 * For all the calls that add a WQE, the caller has seen to it that there are enough free blocks.
 *
 * A short SEND is best written straight into its WQE: here, unless that would wrap.
 */
static ALWAYS_INLINE uint8_t *send_ring_inline_place(const struct send_ring *ring, uint32_t length)
{
	const uint32_t at = (ring->head & ring->mask) * WQE_BLOCK + WQE_INLINE_AT;

	return LIKELY(at + length <= (ring->mask + 1) * WQE_BLOCK) ? ring->blocks + at : NULL;
}

static ALWAYS_INLINE void send_ring_send_placed(struct send_ring *ring, uint32_t length)
{
	uint8_t *wqe = send_ring_block(ring, ring->head);

	send_ring_seal(ring, MLX5_OPCODE_SEND, wqe_inline_units(length));
	wqe_store32(wqe + WQE_UNIT, length | MLX5_INLINE_SEG);
}

void send_ring_send_copy(struct send_ring *ring, const uint8_t *bytes, uint32_t length);
/* No pointer may be empty: the NIC reads a length of zero as 2 GiB. */
void send_ring_send_from(struct send_ring *ring, const struct ibv_sge *source);
void send_ring_write(struct send_ring *ring, const struct ibv_sge *sources, uint32_t count,
                     uint64_t remote_addr, uint32_t remote_key);

static inline uint32_t wqe_write_blocks(uint32_t pointers)
{
	return wqe_blocks(2 + pointers);
}

/* Ask for a CQE for the last WQE, which has not been announced yet. */
static inline void send_ring_signal(struct send_ring *ring)
{
	send_ring_block(ring, ring->newest)[WQE_FLAGS_AT] = MLX5_WQE_CTRL_CQ_UPDATE;
}

static inline bool send_ring_has_news(const struct send_ring *ring)
{
	return ring->head != ring->announced;
}

/* Hand the new WQEs to the NIC with one doorbell. The last one is signalled. */
void send_ring_announce(struct send_ring *ring);

/*
 * Free the WQE that a CQE names, and the unsignalled ones before it. Returns what `requests` was
 * when it had been posted.
 */
static inline uint16_t send_ring_retire(struct send_ring *ring, uint16_t wqe_counter)
{
	const struct wqe_mark mark = ring->marks[wqe_counter & ring->mask];

	ring->tail = mark.end;
	return mark.requests;
}

#endif
