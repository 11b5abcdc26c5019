#include "engine/core/farewell.h"

#include "engine/core/op.h"
#include "engine/core/ping.h"

#define FAREWELL UINT64_C(0x6c6c657765726166) /* "farewell", as a push's user data */
#define LOOK_MS  1U

bool conn_is_drained(const struct conn *conn)
{
	/* Both sides may be saying farewell at once. */
	list_for_each (node, &conn->awaiting) {
		const struct op *op = CONTAINER_OF(node, struct op, queue);

		if (!op->errand)
			return false;
	}
	return conn->link.state > LINK_OPEN || (!conn->long_transfers && link_idle(&conn->link));
}

bool conn_awaits_router(const struct conn *conn)
{
	if (conn->link.state != LINK_OPEN)
		return false;
	list_for_each (node, &conn->awaiting)
		if (lnet_is_routed(&CONTAINER_OF(node, struct op, queue)->xfer.header))
			return true;
	list_for_each (node, &conn->link.live) {
		const struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);

		if (xfer->role == XFER_OUTGOING && lnet_is_routed(&xfer->header) &&
		    !lnet_is_answer(&xfer->header))
			return true;
	}
	return conn->long_transfers && conn->path->gateway;
}

/* An operation ends before its connection is freed. */
static void on_answered(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const int status = op->status;
	struct conn *conn = errand_give(op);

	(void)here;
	conn->answered = true;
	conn->parted |= status == 0 && !conn->worker->follower.renamed;
}

void farewell_send(struct conn *conn, uint32_t timeout_ms)
{
	struct op *op = errand_take(conn->path, on_answered, conn, timeout_ms);

	if (!op)
		return;
	conn->parting = true;
	op->xfer.header = (struct lnet_header){.type = LNET_PUT,
	                                       .portal = WEFT_PING_PORTAL,
	                                       .match_bits = WEFT_PING_BITS,
	                                       .user_data = FAREWELL};
	op->xfer.span = span_of(NULL, 0);
	op->wants_ack = true;
	op->pinned = true;
	op_send(op, &conn->link);
}

static void answer_when_drained(struct timer *timer)
{
	struct arrival *arrival = CONTAINER_OF(timer, struct arrival, timer);
	struct conn *conn = arrival->conn;

	if (!conn_is_drained(conn)) {
		reactor_start_timer(&conn->worker->reactor, timer, LOOK_MS);
		return;
	}
	conn->parted |= conn->link.state == LINK_OPEN;
	arrival_acknowledge(arrival, 0);
}

bool farewell_take(struct arrival *arrival)
{
	const struct lnet_header *header = &arrival->xfer.header;
	struct conn *conn = arrival->conn;

	if (header->type != LNET_PUT || header->user_data != FAREWELL || header->length ||
	    header->handle == LNET_NO_HANDLE || lnet_is_routed(header) || !conn->path)
		return false;
	link_decline(&arrival->xfer, 0);
	path_conn_leaves(conn);
	path_connect_if_needed(conn->path);
	timer_init(&arrival->timer, answer_when_drained);
	reactor_start_timer(&conn->worker->reactor, &arrival->timer, 0);
	return true;
}
