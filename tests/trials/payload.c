/* Allocates, fills, checks and quarantines the buffers of partner.c. */
#include "tests/trials/payload.h"

#include <errno.h>
#include <stdlib.h>

#define QUARANTINED 64U
#define CANARY      UINT64_MAX

static struct payload quarantine[QUARANTINED];
static uint32_t quarantined;
static uint32_t spoiled;
static uint32_t pool_buffers;

struct payload payload_alloc(struct weft_worker *worker, uint32_t length, bool pooled)
{
	void *bytes = NULL;

	pooled = pooled && weft_buf_alloc(worker, length, &bytes) == 0;
	if (!pooled)
		bytes = malloc(length);
	if (!bytes)
		abort();
	pool_buffers += pooled;
	return (struct payload){bytes, length, pooled};
}

void payload_free(struct weft_worker *worker, struct payload payload)
{
	if (!payload.pooled)
		free(payload.words);
	else if (weft_buf_free(worker, payload.words) != 0)
		abort();
	pool_buffers -= payload.pooled;
}

void payload_exhaust_pool(struct weft_worker *worker)
{
	void *buffer;

	for (size_t length = WEFT_MAX_MESSAGE; length >= 4096; length /= 16)
		for (int status; (status = weft_buf_alloc(worker, length, &buffer)) != -ENOBUFS;)
			pool_buffers += status == 0;
}

uint32_t payload_pool_buffers(void)
{
	return pool_buffers;
}

static uint64_t word_of(uint64_t number, uint32_t index)
{
	return number * UINT64_C(0x9e3779b97f4a7c15) + index;
}

void payload_fill(struct payload payload, uint64_t number)
{
	for (uint32_t i = 0; i < payload.length / sizeof(uint64_t); i++)
		payload.words[i] = word_of(number, i);
}

bool payload_holds(struct payload payload, uint64_t number, uint32_t offset)
{
	const uint32_t first = offset / sizeof(uint64_t);
	uint64_t difference = 0;

	for (uint32_t i = 0; i < payload.length / sizeof(uint64_t); i++)
		difference |= payload.words[i] ^ word_of(number, first + i);
	return !difference;
}

static void release(struct weft_worker *worker, struct payload *place)
{
	spoiled += !payload_holds(*place, CANARY, 0);
	payload_free(worker, *place);
	*place = (struct payload){0};
}

void payload_quarantine(struct weft_worker *worker, struct payload payload)
{
	struct payload *place = &quarantine[quarantined++ % QUARANTINED];

	release(worker, place);
	payload_fill(payload, CANARY);
	*place = payload;
}

uint32_t payload_release_quarantined(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < QUARANTINED; i++)
		release(worker, &quarantine[i]);
	return spoiled;
}
