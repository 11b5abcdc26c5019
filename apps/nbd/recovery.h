/* Sending the journal to a target that may have lost it. Clients' I/O waits meanwhile. */
#ifndef APPS_NBD_RECOVERY_H
#define APPS_NBD_RECOVERY_H

#include "nbd/io.h"
#include "nbd/overlay.h"

#define RECOVERY_DEPTH 16U

/* The next step. They are taken from the last of this list to the first. */
enum recovery_need {
	RECOVERY_NONE,
	RECOVERY_FLUSH,
	RECOVERY_RESEND,
	/* The target cannot say what others have written: go on only if it has the same bytes. */
	RECOVERY_COMPARE,
	/* The lease was lost: ask what others have written since. An answer skips the comparison.
	 */
	RECOVERY_ASK,
};

struct recovery_io {
	struct io io; /* first, so that its callback finds the rest */
	struct change part;
	bool is_busy;
};

struct recovery {
	enum recovery_need need; /* outlasts an attempt that is interrupted */
	uint64_t lost_lease;
	struct block_range *newer; /* that others have written, in the host's byte order */
	size_t newer_count;
	bool has_compared;
	bool has_failed; /* the last attempt did, and the log has said so */
	/* The attempt. */
	int32_t error; /* the first: an enum block_error */
	struct overlay overlay;
	size_t next_part;
	uint32_t done_of_part;
	uint8_t *read_buffers;
	struct recovery_io ios[RECOVERY_DEPTH];
};

/**
 * Call when the export has been opened. It sets the volume's state, at once and when it ends.
 * @p lease is the one that the gateway had before.
 */
void recovery_start(struct volume *volume, enum recovery_need need, uint64_t lease);

void recovery_free(struct recovery *recovery);

#endif
