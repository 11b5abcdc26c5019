/* Allocates, writes, reads and frees the benchmark's payload memory. */
#include "bench/buffer.h"

#include "base/compiler.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILLER 0x5a

typedef uint64_t word __attribute__((aligned(1), may_alias));
typedef uint64_t vector __attribute__((vector_size(16), aligned(1), may_alias));

const char *const buffer_kind_names[] = {
	[BUFFER_POOL] = "pool",
	[BUFFER_REGION] = "region",
	[BUFFER_PLAIN] = "plain",
	NULL,
};

int buffer_alloc(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker,
                 enum buffer_kind kind, uint64_t length, struct weft_error *error)
{
	char size[QUANTITY_TEXT];
	void *bytes = NULL;
	int rc;

	if (buffer->bytes != NULL)
		return 0;
	if (length == 0)
		length = 1;
	if (kind == BUFFER_POOL && length > WEFT_MAX_MESSAGE)
		kind = BUFFER_REGION;

	if (kind == BUFFER_POOL)
		rc = weft_buf_alloc(worker, length, &bytes);
	else if (kind == BUFFER_REGION)
		rc = weft_region_alloc(engine, length, &bytes, error);
	else
		rc = -posix_memalign(&bytes, (size_t)sysconf(_SC_PAGESIZE), length);
	if (rc == -ENOBUFS && kind == BUFFER_POOL)
		explain(error, rc,
		        "the buffer pool is full or cannot grow; wait for another run to finish, or raise ulimit -n");
	else if (rc < 0 && kind != BUFFER_REGION)
		explain(error, rc, "cannot get %s of %s memory: %s; free some, or lower --size",
		        format_size(length, size), buffer_kind_names[kind], weft_status_text(rc));
	if (rc < 0)
		return rc;

	/* Touch every page, or pages would fault during the run, or all map the zero page. */
	memset(bytes, FILLER, length);
	*buffer = (struct buffer){.bytes = bytes, .kind = kind};
	return 0;
}

void buffer_free(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker)
{
	if (buffer->bytes == NULL)
		return;
	if (buffer->kind == BUFFER_POOL)
		weft_buf_free(worker, buffer->bytes);
	else if (buffer->kind == BUFFER_REGION)
		weft_region_release(engine, buffer->bytes);
	else
		free(buffer->bytes);
	buffer->bytes = NULL;
}

void payload_rewrite(uint8_t *bytes, uint64_t length)
{
	if (length == 0)
		return;
	/* All bytes of a source are equal, so a value that differs from the first changes each. */
	const uint8_t value = (uint8_t)(bytes[0] + 1);

	/*
	 * With AVX-512, a short memset() is a masked store. The processor cannot forward that to
	 * the load that sends the message. Plain stores save 30 ns of an 8 B half round trip.
	 */
	if (length >= CACHE_LINE) {
		memset(bytes, value, length);
		return;
	}
	for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word))
		*(volatile word *)bytes = value * UINT64_C(0x0101010101010101);
	for (; length > 0; length--, bytes++)
		*(volatile uint8_t *)bytes = value;
}

NOINLINE void payload_read(const uint8_t *bytes, uint64_t length)
{
	/* The compiler must emit each volatile load, although nothing uses its value. */
	for (; length >= 4 * sizeof(vector); length -= 4 * sizeof(vector)) {
		const volatile vector *const line = (const volatile vector *)bytes;

		(void)line[0];
		(void)line[1];
		(void)line[2];
		(void)line[3];
		bytes += 4 * sizeof(vector);
	}
	for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word))
		(void)*(const volatile word *)bytes;
	for (; length > 0; length--, bytes++)
		(void)*(const volatile uint8_t *)bytes;
}
