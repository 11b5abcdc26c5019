/* Records for a TCP stream, sent from where they lie. */
#ifndef APPS_NFS_OUTBOX_H
#define APPS_NFS_OUTBOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/uio.h>

struct parcel;

/** Its memory is its owner's again. */
typedef void parcel_fn(struct parcel *parcel, bool sent);

struct parcel {
	STAILQ_ENTRY(parcel) link;
	const struct iovec *pieces;
	uint32_t count;
	uint32_t length;
	uint32_t mark;
	parcel_fn *done;
};

struct outbox {
	STAILQ_HEAD(, parcel) parcels;
	uint32_t sent; /* of the first, with its mark */
};

void outbox_init(struct outbox *outbox);

/** Fill in all but `link` and `mark` first. */
void outbox_add(struct outbox *outbox, struct parcel *parcel);

static inline bool outbox_is_empty(const struct outbox *outbox)
{
	return STAILQ_EMPTY(&outbox->parcels);
}

/** One system call. Errors: -EAGAIN the socket is full, perhaps by this call; those of sendmsg().
 */
int outbox_send(struct outbox *outbox, int fd);

void outbox_discard(struct outbox *outbox);

#endif
