/* Allocates, fills, checks and quarantines the buffers of partner.c. */
#include "tests/trials/loads.h"

#include <errno.h>
#include <stdlib.h>

#define QUARANTINED 64U
#define CANARY      UINT64_MAX

static struct load quarantine[QUARANTINED];
static uint32_t quarantined;
static uint32_t spoiled;
static uint32_t pool_buffers;

struct load load_take(struct weft_worker *worker, uint32_t length, bool pooled)
{
	void *bytes = NULL;

	pooled = pooled && weft_buf_alloc(worker, length, &bytes) == 0;
	if (!pooled)
		bytes = malloc(length);
	if (!bytes)
		abort();
	pool_buffers += pooled;
	return (struct load){bytes, length, pooled};
}

void load_give(struct weft_worker *worker, struct load load)
{
	if (!load.pooled)
		free(load.words);
	else if (weft_buf_free(worker, load.words) != 0)
		abort();
	pool_buffers -= load.pooled;
}

void loads_hoard(struct weft_worker *worker)
{
	void *buffer;

	for (size_t length = WEFT_MAX_MESSAGE; length >= 4096; length /= 16)
		for (int status; (status = weft_buf_alloc(worker, length, &buffer)) != -ENOBUFS;)
			pool_buffers += status == 0;
}

uint32_t loads_pooled(void)
{
	return pool_buffers;
}

static uint64_t word_of(uint64_t number, uint32_t index)
{
	return number * UINT64_C(0x9e3779b97f4a7c15) + index;
}

void load_fill(struct load load, uint64_t number)
{
	for (uint32_t i = 0; i < load.length / sizeof(uint64_t); i++)
		load.words[i] = word_of(number, i);
}

bool load_holds(struct load load, uint64_t number, uint32_t offset)
{
	const uint32_t first = offset / sizeof(uint64_t);
	uint64_t difference = 0;

	for (uint32_t i = 0; i < load.length / sizeof(uint64_t); i++)
		difference |= load.words[i] ^ word_of(number, first + i);
	return !difference;
}

static void release(struct weft_worker *worker, struct load *place)
{
	spoiled += !load_holds(*place, CANARY, 0);
	load_give(worker, *place);
	*place = (struct load){0};
}

void load_quarantine(struct weft_worker *worker, struct load load)
{
	struct load *place = &quarantine[quarantined++ % QUARANTINED];

	release(worker, place);
	load_fill(load, CANARY);
	*place = load;
}

uint32_t loads_release(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < QUARANTINED; i++)
		release(worker, &quarantine[i]);
	return spoiled;
}
