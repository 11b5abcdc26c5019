/* The client side of one selftest RPC: a ping, a brw (bulk read or write) or a console request. */
#ifndef APPS_SELFTEST_CALL_H
#define APPS_SELFTEST_CALL_H

#include "selftest/events.h"
#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_call {
	/* Set by the caller before st_call_start(). */
	struct weft_worker *worker;
	struct weft_process server;
	uint32_t timeout_ms;
	struct st_message request; /* its type, features and body; a ping needs no body */
	/* for a brw write, the source filled with the pattern; for a read, the sink */
	uint8_t *bulk;
	void (*done)(struct st_call *call);

	/* The result, valid in `done`. At most one of the two is non-zero. */
	int32_t status; /* a failed event's status, or -EPROTO for a malformed reply or bulk */
	/*
	 * the positive errno in the reply, or EBADMSG if the bulk that was read is not the pattern
	 */
	uint32_t reply_status;

	struct st_handler handler;
	uint32_t pending; /* the operation and entries that still wait for their final event */
	bool big_endian;
	struct weft_op_id request_op;
	struct weft_entry_id reply_entry;
	struct weft_entry_id bulk_entry;
	uint8_t request_bytes[ST_MESSAGE_BYTES];
	uint8_t reply_bytes[ST_MESSAGE_BYTES];
};

/** Whether the call is a brw read, and so needs a sink. */
static inline bool st_call_reads(const struct st_call *call)
{
	return call->request.type == ST_BRW && call->request.brw.direction == ST_READ;
}

/** Whether @p brw may be sent to any server. Other values can crash a Lustre kernel. */
bool st_brw_is_safe(const struct st_brw *brw, uint32_t features);

/**
 * Start the RPC. `done` is then called once, from st_dispatch(), and may start it again.
 * Errors: those of weft_put(); -EINVAL if st_brw_is_safe() rejects the brw.
 */
int st_call_start(struct st_call *call);

/** Cancel the RPC, so that `done` is soon called with @p status. Ignored if it is not in flight. */
void st_call_abort(struct st_call *call, int status);

#endif
