/* Allocates test memory with guard bytes, and checks those. */
#include "tests/sim/memory.h"

#include <stdlib.h>

#include "tests/fabric/random.h"
#include "tests/fabric/sim.h"

#define GUARD_BYTES 3U
#define GUARD       0xee

static void cut_into_fragments(struct memory *memory, uint32_t length)
{
	struct sim_random random = {length};
	uint8_t *next = memory->block + GUARD_BYTES;

	for (uint32_t i = 0; i < memory->iov_count; i++) {
		const uint32_t fragments_left = memory->iov_count - i;
		const uint32_t drawn = sim_below(&random, 2 * length / fragments_left + 1);
		const uint32_t bytes = fragments_left == 1 ? length : i % 7 == 3 ? 0 : drawn;

		memory->iov[i] = (struct iovec){.iov_base = next, .iov_len = bytes};
		memory->lent_iov[i] = memory->iov[i];
		memset(next + bytes, GUARD, GUARD_BYTES);
		next += bytes + GUARD_BYTES;
		length -= bytes;
	}
}

struct memory memory_plain(uint32_t length, uint32_t fragments)
{
	struct memory memory = {
		.block = sim_allocate_raw(length + (MAX_OF(fragments, 1) + 1) * GUARD_BYTES),
		.iov_count = fragments};

	memset(memory.block, GUARD, GUARD_BYTES);
	if (fragments == 0) {
		memory.span = span_of(memory.block + GUARD_BYTES, length);
		memset(memory.span.base + length, GUARD, GUARD_BYTES);
		return memory;
	}
	memory.iov = sim_allocate_raw(fragments * sizeof(struct iovec));
	memory.lent_iov = sim_allocate_raw(fragments * sizeof(struct iovec));
	cut_into_fragments(&memory, length);
	memory.span = span_of_iov(memory.iov, length);
	return memory;
}

struct memory memory_pooled(struct weft_worker *worker, uint32_t length)
{
	struct memory memory = {.pooled = true};
	void *buffer;

	if (weft_buf_alloc(worker, length + 2 * GUARD_BYTES, &buffer) != 0)
		return memory_plain(length, 0);
	memory.block = memset(buffer, GUARD, GUARD_BYTES);
	memory.span = span_of(memory.block + GUARD_BYTES, length);
	memset(memory.span.base + length, GUARD, GUARD_BYTES);
	return memory;
}

static bool is_guard(const uint8_t *bytes)
{
	for (uint32_t i = 0; i < GUARD_BYTES; i++)
		if (bytes[i] != GUARD)
			return false;
	return true;
}

bool memory_guards_intact(const struct memory *memory)
{
	for (uint32_t i = 0; i < memory->iov_count; i++)
		if (!is_guard((const uint8_t *)memory->iov[i].iov_base + memory->iov[i].iov_len))
			return false;
	return is_guard(memory->block) &&
	       (memory->iov || is_guard(memory->span.base + memory->span.length));
}

void memory_reclaim_iov(struct memory *memory)
{
	free(memory->lent_iov);
	memory->lent_iov = NULL;
}

void memory_free(struct memory *memory, struct weft_worker *worker)
{
	if (!memory->pooled)
		free(memory->block);
	else if (worker && weft_buf_free(worker, memory->block) != 0)
		abort();
	free(memory->iov);
	free(memory->lent_iov);
	*memory = (struct memory){0};
}
