#include "pmd/mlx5/send_ring.h"

#include <errno.h>
#include <stdlib.h>

/* With more, a full ring and an empty one could have the same 16-bit counters. */
#define MAX_BLOCKS 0x8000U

int send_ring_init(struct send_ring *ring, const struct mlx5dv_qp *layout, uint32_t qp_number,
                   struct doorbell *doorbell)
{
	const uint32_t blocks = layout->sq.wqe_cnt;

	if (layout->sq.stride != WQE_BLOCK || blocks < wqe_write_blocks(WQE_MAX_POINTERS) ||
	    blocks > MAX_BLOCKS || (blocks & (blocks - 1)))
		return -ENOTSUP;
	*ring = (struct send_ring){.blocks = layout->sq.buf,
	                           .marks = calloc(blocks, sizeof(*ring->marks)),
	                           .mask = blocks - 1,
	                           .qp_word = qp_number << 8,
	                           .record = &layout->dbrec[MLX5_SND_DBR],
	                           .doorbell = doorbell};
	return ring->marks ? 0 : -ENOMEM;
}

void send_ring_fini(struct send_ring *ring)
{
	free(ring->marks);
	ring->marks = NULL;
}

/* Of the WQE that is being built. A unit never straddles the ring's end. */
static uint8_t *unit_at(const struct send_ring *ring, uint32_t unit)
{
	return send_ring_block(ring, ring->head + unit / WQE_BLOCK_UNITS) +
	       unit % WQE_BLOCK_UNITS * WQE_UNIT;
}

static void store64(uint8_t *to, uint64_t value)
{
	const __be64 big = htobe64(value);

	memcpy(to, &big, sizeof(big));
}

static void put_pointer(uint8_t *to, const struct ibv_sge *source)
{
	wqe_store32(to, source->length);
	wqe_store32(to + 4, source->lkey);
	store64(to + 8, source->addr);
}

void send_ring_send_copy(struct send_ring *ring, const uint8_t *bytes, uint32_t length)
{
	uint8_t *to = send_ring_block(ring, ring->head) + WQE_INLINE_AT;
	const uint8_t *end = send_ring_block(ring, ring->mask) + WQE_BLOCK;
	const uint32_t before_end = MIN_OF(length, (uint32_t)(end - to));

	memcpy(to, bytes, before_end);
	memcpy(ring->blocks, bytes + before_end, length - before_end);
	send_ring_send_placed(ring, length);
}

void send_ring_send_from(struct send_ring *ring, const struct ibv_sge *source)
{
	put_pointer(unit_at(ring, 1), source);
	send_ring_seal(ring, MLX5_OPCODE_SEND, 2);
}

void send_ring_write(struct send_ring *ring, const struct ibv_sge *sources, uint32_t count,
                     uint64_t remote_addr, uint32_t remote_key)
{
	uint8_t *remote = unit_at(ring, 1);

	store64(remote, remote_addr);
	wqe_store32(remote + 8, remote_key);
	wqe_store32(remote + 12, 0);
	for (uint32_t i = 0; i < count; i++)
		put_pointer(unit_at(ring, 2 + i), &sources[i]);
	send_ring_seal(ring, MLX5_OPCODE_RDMA_WRITE, 2 + count);
}

/* A register takes whole 64-bit stores in rising order, which memcpy() does not promise. */
static ALWAYS_INLINE void copy_word(volatile uint64_t *to, const uint8_t *from)
{
	uint64_t word;

	memcpy(&word, from, sizeof(word));
	*to = word;
}

/* BlueFlame: the WQE itself goes to the register, which saves the NIC a read of the ring. */
static void copy_to_register(const struct send_ring *ring, volatile uint64_t *to)
{
	for (uint16_t block = ring->newest; block != ring->head; block++) {
		const uint8_t *from = send_ring_block(ring, block);

#pragma GCC unroll 8
		for (uint32_t at = 0; at < WQE_BLOCK; at += sizeof(*to))
			copy_word(to++, from + at);
	}
}

void send_ring_announce(struct send_ring *ring)
{
	struct doorbell *doorbell = ring->doorbell;
	volatile uint64_t *half =
		(volatile uint64_t *)(void *)(doorbell->halves + doorbell->offset);
	const uint32_t bytes = (uint16_t)(ring->head - ring->newest) * WQE_BLOCK;
	const bool alone = ring->newest == ring->announced;

	send_ring_signal(ring);
	mlx5_before_announcing();
	*(volatile __be32 *)ring->record = htobe32(ring->head);
	mlx5_around_register();
	if (alone && bytes <= doorbell->half_bytes)
		copy_to_register(ring, half);
	else
		copy_word(half, send_ring_block(ring, ring->newest));
	mlx5_around_register();
	doorbell->offset ^= doorbell->half_bytes;
	ring->announced = ring->head;
}
