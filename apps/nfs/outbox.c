#include "nfs/outbox.h"

#include "nfs/inbox.h"

#include <errno.h>
#include <sys/socket.h>

#define MARK_BYTES   XDR_UNIT
#define BATCH_PIECES 128U
/* No further parcel joins a batch of this length, so that others need not wait long. */
#define BATCH_BYTES (256U << 10)

void outbox_init(struct outbox *outbox)
{
	STAILQ_INIT(&outbox->parcels);
	outbox->sent = 0;
}

void outbox_add(struct outbox *outbox, struct parcel *parcel)
{
	parcel->mark = htonl(LAST_FRAGMENT | parcel->length);
	STAILQ_INSERT_TAIL(&outbox->parcels, parcel, link);
}

static void finish_first(struct outbox *outbox, bool sent)
{
	struct parcel *const parcel = STAILQ_FIRST(&outbox->parcels);

	STAILQ_REMOVE_HEAD(&outbox->parcels, link);
	parcel->done(parcel, sent);
}

int outbox_send(struct outbox *outbox, int fd)
{
	struct iovec batch[BATCH_PIECES];
	uint32_t count = 0;
	uint32_t length = 0;

	for (struct parcel *parcel = STAILQ_FIRST(&outbox->parcels);
	     parcel != NULL && count + 1 + parcel->count <= BATCH_PIECES && length < BATCH_BYTES;
	     parcel = STAILQ_NEXT(parcel, link)) {
		batch[count++] = (struct iovec){&parcel->mark, MARK_BYTES};
		memcpy(batch + count, parcel->pieces, parcel->count * sizeof(*batch));
		count += parcel->count;
		length += MARK_BYTES + parcel->length;
	}
	length -= outbox->sent;
	const struct msghdr header = {
		.msg_iov = batch, .msg_iovlen = pieces_slice(batch, batch, outbox->sent, length)};
	const ssize_t sent = sendmsg(fd, &header, MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	outbox->sent += (uint32_t)sent;
	while (!outbox_is_empty(outbox) &&
	       outbox->sent >= MARK_BYTES + STAILQ_FIRST(&outbox->parcels)->length) {
		outbox->sent -= MARK_BYTES + STAILQ_FIRST(&outbox->parcels)->length;
		finish_first(outbox, true);
	}
	return sent < length ? -EAGAIN : 0;
}

void outbox_discard(struct outbox *outbox)
{
	while (!outbox_is_empty(outbox))
		finish_first(outbox, false);
	outbox->sent = 0;
}
