#include "nfs/inbox.h"

#include "nfs/rpc.h"

#include <sys/param.h>
#include <weft/rpcrdma.h>

/* Returns false if the mark is not all there. */
static bool read_mark(struct inbox *inbox)
{
	const struct iovec ahead = {inbox->ahead + inbox->start, inbox->end - inbox->start};
	struct xdr xdr = xdr_open(&ahead, (uint32_t)ahead.iov_len);
	const uint32_t mark = xdr_word(&xdr);

	inbox->start += xdr.offset;
	inbox->fragment_left = mark & ~LAST_FRAGMENT;
	inbox->last_fragment = mark & LAST_FRAGMENT;
	return !xdr.failed;
}

static void count_bytes(struct inbox *inbox, uint32_t bytes)
{
	inbox->filled += bytes;
	inbox->fragment_left -= bytes;
}

static void copy_ahead(struct inbox *inbox)
{
	const uint32_t bytes = MIN(inbox->fragment_left, inbox->end - inbox->start);
	struct iovec to[MESSAGE_PIECES];
	const uint32_t count = pieces_slice(to, inbox->record.pieces, inbox->filled, bytes);

	for (uint32_t i = 0; i < count; i++) {
		memcpy(to[i].iov_base, inbox->ahead + inbox->start, to[i].iov_len);
		inbox->start += (uint32_t)to[i].iov_len;
	}
	count_bytes(inbox, bytes);
}

enum inbox_state inbox_advance(struct inbox *inbox, struct account *account)
{
	for (;;) {
		if (inbox->fragment_left == 0 && !inbox->last_fragment && !read_mark(inbox))
			return INBOX_HUNGRY;
		const uint32_t length = inbox->filled + inbox->fragment_left;

		if (length > WEFT_RPCRDMA_MAX_MESSAGE)
			return INBOX_TOO_LONG;
		if (inbox->last_fragment && (length < RPC_LEAST_BYTES || length % XDR_UNIT != 0))
			return INBOX_MISSHAPEN;
		if (inbox->record.count == 0) {
			/* Nothing says how much follows a first fragment. */
			inbox->record.length =
				inbox->last_fragment ? length : WEFT_RPCRDMA_MAX_MESSAGE;
			if (!messages_take(account, &inbox->record, 1))
				return INBOX_STALLED;
		}
		copy_ahead(inbox);
		if (inbox->fragment_left > 0)
			return INBOX_HUNGRY;
		if (inbox->last_fragment) {
			message_cut(&inbox->record, length);
			return INBOX_WHOLE;
		}
	}
}

ssize_t inbox_receive(struct inbox *inbox, int fd, bool *emptied)
{
	struct iovec to[MESSAGE_PIECES + 1];
	const uint32_t wanted = inbox->fragment_left;
	uint32_t count = pieces_slice(to, inbox->record.pieces, inbox->filled, wanted);

	/* At most a part of a mark is left. */
	memmove(inbox->ahead, inbox->ahead + inbox->start, inbox->end - inbox->start);
	inbox->end -= inbox->start;
	inbox->start = 0;
	to[count++] = (struct iovec){inbox->ahead + inbox->end, INBOX_AHEAD_BYTES - inbox->end};
	const ssize_t got = readv(fd, to, (int)count);
	const uint32_t bytes = (uint32_t)MAX(got, 0);

	count_bytes(inbox, MIN(bytes, wanted));
	inbox->end += bytes - MIN(bytes, wanted);
	*emptied = inbox->end < INBOX_AHEAD_BYTES;
	return got;
}

struct message inbox_take(struct inbox *inbox)
{
	const struct message record = inbox->record;

	inbox->record = (struct message){0};
	inbox->filled = inbox->fragment_left = 0;
	inbox->last_fragment = false;
	return record;
}
