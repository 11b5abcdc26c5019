/* Reads and writes RPC records on a TCP stream (record marking, RFC 5531 section 11). */
#include "nfs/message.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

#define MARK_BYTES XDR_UNIT
#define BATCH_IOVS 128U
/* Stop adding records to a sendmsg() at this length, so that other sessions get their turn. */
#define BATCH_BYTES (256U << 10)

/* Parse the next record mark. Returns false if it has not fully arrived. */
static bool read_mark(struct record_reader *reader)
{
	const struct iovec ahead = {reader->ahead + reader->start, reader->end - reader->start};
	struct xdr xdr = xdr_open(&ahead, (uint32_t)ahead.iov_len);
	const uint32_t mark = xdr_word(&xdr);

	reader->start += xdr.offset;
	reader->fragment_left = mark & ~LAST_FRAGMENT;
	reader->last_fragment = mark & LAST_FRAGMENT;
	return !xdr.failed;
}

static void count_bytes(struct record_reader *reader, uint32_t bytes)
{
	reader->filled += bytes;
	reader->fragment_left -= bytes;
}

static void copy_ahead(struct record_reader *reader)
{
	const uint32_t bytes = MIN(reader->fragment_left, reader->end - reader->start);
	struct iovec to[MESSAGE_IOVS];
	const uint32_t count = iov_slice(to, reader->record.iov, reader->filled, bytes);

	for (uint32_t i = 0; i < count; i++) {
		memcpy(to[i].iov_base, reader->ahead + reader->start, to[i].iov_len);
		reader->start += (uint32_t)to[i].iov_len;
	}
	count_bytes(reader, bytes);
}

enum reader_state reader_advance(struct record_reader *reader, struct quota *quota)
{
	for (;;) {
		if (reader->fragment_left == 0 && !reader->last_fragment && !read_mark(reader))
			return READER_NEED_MORE;
		const uint32_t length = reader->filled + reader->fragment_left;

		if (length > WEFT_RPCRDMA_MAX_MESSAGE)
			return READER_TOO_LONG;
		if (reader->last_fragment && (length < RPC_MIN_BYTES || length % XDR_UNIT != 0))
			return READER_BAD_LENGTH;
		if (reader->record.count == 0) {
			/* A fragmented record's length is unknown, so assume the largest. */
			reader->record.length =
				reader->last_fragment ? length : WEFT_RPCRDMA_MAX_MESSAGE;
			if (!messages_alloc(quota, &reader->record, 1))
				return READER_NO_BUFFER;
		}
		copy_ahead(reader);
		if (reader->fragment_left > 0)
			return READER_NEED_MORE;
		if (reader->last_fragment) {
			message_truncate(&reader->record, length);
			return READER_COMPLETE;
		}
	}
}

ssize_t reader_receive(struct record_reader *reader, int fd, bool *emptied)
{
	struct iovec to[MESSAGE_IOVS + 1];
	const uint32_t wanted = reader->fragment_left;
	uint32_t count = iov_slice(to, reader->record.iov, reader->filled, wanted);

	/* Move the unparsed bytes, at most a partial record mark, to the front. */
	memmove(reader->ahead, reader->ahead + reader->start, reader->end - reader->start);
	reader->end -= reader->start;
	reader->start = 0;
	to[count++] = (struct iovec){reader->ahead + reader->end, READ_AHEAD_BYTES - reader->end};
	const ssize_t got = readv(fd, to, (int)count);
	const uint32_t bytes = (uint32_t)MAX(got, 0);

	count_bytes(reader, MIN(bytes, wanted));
	reader->end += bytes - MIN(bytes, wanted);
	*emptied = reader->end < READ_AHEAD_BYTES;
	return got;
}

struct message reader_take(struct record_reader *reader)
{
	const struct message record = reader->record;

	reader->record = (struct message){0};
	reader->filled = reader->fragment_left = 0;
	reader->last_fragment = false;
	return record;
}

void writer_add(struct record_writer *writer, struct tx_record *tx)
{
	tx->mark = htonl(LAST_FRAGMENT | tx->length);
	list_append(&writer->queue, &tx->link);
}

int writer_send(struct record_writer *writer, int fd)
{
	struct iovec batch[BATCH_IOVS];
	uint32_t count = 0;
	uint32_t length = 0;

	list_for_each (node, &writer->queue) {
		struct tx_record *const tx = CONTAINER_OF(node, struct tx_record, link);

		if (count + 1 + tx->count > BATCH_IOVS || length >= BATCH_BYTES)
			break;
		batch[count++] = (struct iovec){&tx->mark, MARK_BYTES};
		memcpy(batch + count, tx->iov, tx->count * sizeof(*batch));
		count += tx->count;
		length += MARK_BYTES + tx->length;
	}
	length -= writer->sent;
	const struct msghdr header = {.msg_iov = batch,
	                              .msg_iovlen = iov_slice(batch, batch, writer->sent, length)};
	const ssize_t sent = sendmsg(fd, &header, MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	writer->sent += (uint32_t)sent;
	list_for_each (node, &writer->queue) {
		struct tx_record *const tx = CONTAINER_OF(node, struct tx_record, link);

		if (writer->sent < MARK_BYTES + tx->length)
			break;
		writer->sent -= MARK_BYTES + tx->length;
		list_remove(node);
		tx->done(tx, true);
	}
	return sent < length ? -EAGAIN : 0;
}

void writer_discard(struct record_writer *writer)
{
	struct tx_record *tx;

	while ((tx = LIST_POP_OF(&writer->queue, struct tx_record, link)) != NULL)
		tx->done(tx, false);
	writer->sent = 0;
}
