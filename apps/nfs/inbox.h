/* Records from a TCP stream (RFC 5531, part 11). A long one is read straight into its buffers. */
#ifndef APPS_NFS_INBOX_H
#define APPS_NFS_INBOX_H

#include "nfs/store.h"

#define LAST_FRAGMENT     0x80000000U
#define INBOX_AHEAD_BYTES (16U << 10)

struct inbox {
	struct message record;
	uint32_t filled;
	uint32_t fragment_left;
	bool last_fragment;
	uint32_t start; /* of what has been read ahead */
	uint32_t end;
	uint8_t ahead[INBOX_AHEAD_BYTES];
};

enum inbox_state {
	INBOX_HUNGRY,  /* for inbox_receive() */
	INBOX_STALLED, /* the account has no room */
	INBOX_WHOLE,   /* until inbox_take() */
	INBOX_TOO_LONG,
	INBOX_MISSHAPEN, /* too short for RPC, or no whole number of words */
};

/** Use what has been read so far. */
enum inbox_state inbox_advance(struct inbox *inbox, struct account *account);

/** The result is that of readv(). Sets @p emptied if the socket had less than there was room for.
 */
ssize_t inbox_receive(struct inbox *inbox, int fd, bool *emptied);

/** The record so far, which is then the caller's to give back. */
struct message inbox_take(struct inbox *inbox);

#endif
