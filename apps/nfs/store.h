/* Pool buffers for messages, and the limits on how many a client's session may hold. */
#ifndef APPS_NFS_STORE_H
#define APPS_NFS_STORE_H

#include "nfs/xdr.h"

#include <weft/weft.h>

#define MESSAGE_PIECES 2U /* the longest message is longer than any buffer */

struct store {
	struct weft_worker *worker;
	uint64_t bytes; /* of all accounts */
};

/** An empty one is never refused, so others cannot stop its session. */
struct account {
	struct store *store;
	uint32_t bytes;
};

/** All zero when it holds nothing. */
struct message {
	struct iovec pieces[MESSAGE_PIECES];
	uint32_t count;
	uint32_t length;
	uint32_t charged;
};

/**
 * Give each message the length that it has been set to, or none of them anything.
 * If this fails, either the account will get something back, or WEFT_EVENT_CAN_ALLOC follows.
 */
bool messages_take(struct account *account, struct message *messages, uint32_t count);

void message_give(struct account *account, struct message *message);

/** Shorten it. Its buffers stay. */
void message_cut(struct message *message, uint32_t length);

static inline struct xdr message_xdr(const struct message *message)
{
	return xdr_open(message->pieces, message->length);
}

/**
 * Describe @p length bytes of @p from, starting at @p offset, in @p to. That takes no more pieces
 * than @p from has, and their number is returned.
 */
uint32_t pieces_slice(struct iovec *to, const struct iovec *from, uint32_t offset, uint32_t length);

#endif
