/* The client's side of one RPC. */
#ifndef APPS_SELFTEST_CALL_H
#define APPS_SELFTEST_CALL_H

#include "selftest/events.h"
#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_call {
	/* The caller's to set. */
	struct weft_worker *worker;
	struct weft_process server;
	uint32_t features;
	uint32_t timeout_ms;
	struct st_brw brw;              /* all zero for a ping */
	uint8_t *bulk;                  /* a source that holds the pattern, or a sink */
	const struct st_message *order; /* in their place: a console's request, with no bulk */
	void (*done)(struct st_call *call);

	/* The outcome. At most one of them is not zero. */
	int32_t status;   /* of an event, or -EPROTO for an answer that makes no sense */
	uint32_t refusal; /* the server's errno; EBADMSG also if what it sent was not the pattern */

	struct st_handler handler;
	uint32_t borrowed; /* the operation and entries that await their final event */
	uint32_t sequence;
	bool big_endian;
	uint64_t reply_bits;
	struct weft_op_id request_op;
	struct weft_entry_id reply_entry;
	struct weft_entry_id bulk_entry;
	uint8_t request[ST_MESSAGE_BYTES];
	uint8_t reply[ST_MESSAGE_BYTES];
};

/** Whether any server can be asked for this. A kernel meets some other requests by crashing. */
bool st_brw_is_safe(const struct st_brw *brw, uint32_t features);

/**
 * `done` follows once, from st_dispatch(), and may start the call again.
 * Errors: those of weft_put(); -EINVAL also for a brw that is not safe.
 */
int st_call_start(struct st_call *call);

/** Make `done` come soon, with @p status. Does nothing to a call that is not under way. */
void st_call_abort(struct st_call *call, int status);

#endif
