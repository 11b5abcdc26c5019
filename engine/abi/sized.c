#include "engine/abi/sized.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

#define LARGEST_STRUCT 4096U

/* When a released struct grows, record its growth here and leave FIRST_SIZES unchanged. */
#define GROWTH(name)                                                                               \
	_Generic((struct name *)NULL, struct weft_engine_opts * : 8U, struct weft_call * : 48U,    \
	         struct weft_client_opts * : 8U, struct weft_service_opts * : 16U,                 \
	         struct weft_host_opts * : 16U, default : 0U)
#define HAS_ITS_SIZE(name, bytes)                                                                  \
	static_assert(sizeof(struct name) == (bytes) + GROWTH(name), #name " has changed its size");
FIRST_SIZES(HAS_ITS_SIZE)

/* The size that the caller's struct states. Zero if it is too small or not a multiple of 8. */
static uint32_t size_of(const void *theirs, size_t first_size)
{
	uint32_t size = 0;

	if (theirs)
		memcpy(&size, theirs, sizeof(size));
	return size >= first_size && size % sizeof(uint64_t) == 0 ? size : 0;
}

static bool is_set_between(const uint8_t *bytes, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++)
		if (bytes[i])
			return true;
	return false;
}

int sized_read(void *ours, size_t our_size, size_t first_size, const void *theirs)
{
	const uint32_t size = size_of(theirs, first_size);

	if (!size)
		return -EINVAL;
	if (size > LARGEST_STRUCT || is_set_between(theirs, our_size, size))
		return -E2BIG;
	memset(ours, 0, our_size);
	memcpy(ours, theirs, MIN_OF(size, our_size));
	return 0;
}

int sized_write(void *theirs, const void *ours, size_t our_size, size_t first_size)
{
	const uint32_t size = size_of(theirs, first_size);

	if (!size || size > LARGEST_STRUCT)
		return -EINVAL;
	memset(theirs, 0, size);
	memcpy(theirs, ours, MIN_OF(size, our_size));
	memcpy(theirs, &size, sizeof(size));
	return 0;
}

int sized_write_all(void *theirs, const void *ours, size_t our_size, size_t first_size)
{
	const uint32_t size = size_of(theirs, first_size);

	return size && is_set_between(ours, size, our_size)
	               ? -E2BIG
	               : sized_write(theirs, ours, our_size, first_size);
}
