/* Allocates pool buffers for RPC messages, within a per-session and a total limit. */
#include "nfs/message.h"

#include "common/buffers.h"

#include <sys/param.h>

#define QUOTA_BYTES (8U << 20)
#define TOTAL_BYTES (256U << 20)

static uint32_t cost_of(uint32_t length)
{
	const uint32_t first = MIN(length, WEFT_MAX_MESSAGE);

	return pool_buffer_size(first) + pool_buffer_size(length - first);
}

static bool allocate(struct quota *quota, struct message *message)
{
	message->charged = cost_of(message->length);
	quota->bytes += message->charged;
	quota->memory->bytes += message->charged;
	for (uint32_t left = message->length; left > 0; message->count++) {
		struct iovec element = {.iov_len = MIN(left, WEFT_MAX_MESSAGE)};

		if (weft_buf_alloc(quota->memory->worker, element.iov_len, &element.iov_base) < 0)
			return false;
		message->iov[message->count] = element;
		left -= (uint32_t)element.iov_len;
	}
	return true;
}

bool messages_alloc(struct quota *quota, struct message *messages, uint32_t count)
{
	uint32_t cost = 0;
	bool allocated = true;

	for (uint32_t i = 0; i < count; i++)
		cost += cost_of(messages[i].length);
	if (quota->bytes > 0 &&
	    (quota->bytes + cost > QUOTA_BYTES || quota->memory->bytes + cost > TOTAL_BYTES))
		return false;
	for (uint32_t i = 0; i < count && allocated; i++)
		allocated = allocate(quota, &messages[i]);
	for (uint32_t i = 0; i < count && !allocated; i++)
		message_free(quota, &messages[i]);
	return allocated;
}

void message_free(struct quota *quota, struct message *message)
{
	quota->bytes -= message->charged;
	quota->memory->bytes -= message->charged;
	for (uint32_t i = 0; i < MESSAGE_IOVS; i++) {
		if (message->iov[i].iov_base != NULL)
			weft_buf_free(quota->memory->worker, message->iov[i].iov_base);
	}
	*message = (struct message){0};
}

void message_truncate(struct message *message, uint32_t length)
{
	message->count = iov_slice(message->iov, message->iov, 0, length);
	message->length = length;
}

uint32_t iov_slice(struct iovec *to, const struct iovec *from, uint32_t offset, uint32_t length)
{
	uint32_t count = 0;

	for (; length > 0; from++) {
		const uint32_t skipped = MIN(offset, (uint32_t)from->iov_len);
		const uint32_t taken = MIN(length, (uint32_t)from->iov_len - skipped);

		if (taken > 0)
			to[count++] = (struct iovec){(uint8_t *)from->iov_base + skipped, taken};
		offset -= skipped;
		length -= taken;
	}
	return count;
}
