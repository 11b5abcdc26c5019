#include "nfs/store.h"

#include <sys/param.h>

#define ACCOUNT_BYTES (8U << 20)
#define STORE_BYTES   (256U << 20)

/* The pool's sizes. */
static uint32_t buffer_bytes(uint32_t length)
{
	uint32_t bytes = length > 0 ? 4096 : 0;

	while (bytes < length)
		bytes *= 16;
	return bytes;
}

static uint32_t cost_of(uint32_t length)
{
	const uint32_t first = MIN(length, WEFT_MAX_MESSAGE);

	return buffer_bytes(first) + buffer_bytes(length - first);
}

static void free_buffers(const struct account *account, struct message *message)
{
	for (uint32_t i = 0; i < MESSAGE_PIECES; i++) {
		if (message->pieces[i].iov_base != NULL)
			weft_buf_free(account->store->worker, message->pieces[i].iov_base);
	}
	*message = (struct message){.length = message->length};
}

static bool allocate(const struct account *account, struct message *message)
{
	for (uint32_t left = message->length; left > 0; message->count++) {
		struct iovec piece = {.iov_len = MIN(left, WEFT_MAX_MESSAGE)};

		if (weft_buf_alloc(account->store->worker, piece.iov_len, &piece.iov_base) < 0)
			return false;
		message->pieces[message->count] = piece;
		left -= (uint32_t)piece.iov_len;
	}
	message->charged = cost_of(message->length);
	return true;
}

bool messages_take(struct account *account, struct message *messages, uint32_t count)
{
	uint32_t cost = 0;
	bool allocated = true;

	for (uint32_t i = 0; i < count; i++)
		cost += cost_of(messages[i].length);
	if (account->bytes > 0 &&
	    (account->bytes + cost > ACCOUNT_BYTES || account->store->bytes + cost > STORE_BYTES))
		return false;
	for (uint32_t i = 0; i < count && allocated; i++)
		allocated = allocate(account, &messages[i]);
	if (!allocated) {
		for (uint32_t i = 0; i < count; i++)
			free_buffers(account, &messages[i]);
		return false;
	}
	account->bytes += cost;
	account->store->bytes += cost;
	return true;
}

void message_give(struct account *account, struct message *message)
{
	account->bytes -= message->charged;
	account->store->bytes -= message->charged;
	message->length = 0;
	free_buffers(account, message);
}

void message_cut(struct message *message, uint32_t length)
{
	message->count = pieces_slice(message->pieces, message->pieces, 0, length);
	message->length = length;
}

uint32_t pieces_slice(struct iovec *to, const struct iovec *from, uint32_t offset, uint32_t length)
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
