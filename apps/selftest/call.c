/* The client side of one selftest RPC: the request PUT, and entries for the reply and the bulk. */
#include "selftest/call.h"

#include "selftest/pattern.h"

#include <errno.h>
#include <time.h>

bool st_brw_is_safe(const struct st_brw *brw, uint32_t features)
{
	const uint32_t unit = features & ST_BYTE_LENGTHS ? sizeof(uint64_t) : ST_PAGE_BYTES;

	return (brw->direction == ST_READ || brw->direction == ST_WRITE) &&
	       brw->check >= ST_CHECK_NONE && brw->check <= ST_CHECK_FULL && brw->length > 0 &&
	       brw->length <= WEFT_MAX_MESSAGE && brw->length % unit == 0;
}

static bool has_failed(const struct st_call *call)
{
	return call->status != 0 || call->reply_status != 0;
}

/* Cancel the request and unlink both entries. A stale id is harmless, so no state is checked. */
static void cancel_all(struct st_call *call)
{
	weft_cancel(call->worker, call->request_op);
	if (call->reply_entry.value != 0)
		weft_unlink(call->worker, call->reply_entry);
	if (call->bulk_entry.value != 0)
		weft_unlink(call->worker, call->bulk_entry);
}

void st_call_abort(struct st_call *call, int status)
{
	if (call->pending == 0 || has_failed(call))
		return;
	call->status = status;
	cancel_all(call);
}

/* Whether @p reply has the right type and, for a ping, the right magic and sequence number. */
static bool is_reply_to(const struct st_call *call, const struct st_message *reply)
{
	if (reply->type != ST_REPLY_TO(call->request.type))
		return false;
	return reply->status != 0 || call->request.type != ST_PING ||
	       (reply->ping.magic == ST_PING_MAGIC &&
	        reply->ping.sequence == call->request.ping.sequence);
}

static void on_reply(struct st_call *call, uint32_t length)
{
	struct st_message reply;

	if (length != ST_MESSAGE_BYTES || !st_decode(call->reply_bytes, &reply) ||
	    !is_reply_to(call, &reply)) {
		st_call_abort(call, -EPROTO);
		return;
	}
	call->big_endian = reply.big_endian;
	call->reply_status = reply.status;
	/*
	 * A successful reply can overtake its bulk data, so stop waiting for the bulk only on an
	 * error.
	 */
	if (call->reply_status != 0)
		cancel_all(call);
}

static void on_event(struct st_handler *handler, const struct weft_event *event)
{
	struct st_call *const call = CONTAINER_OF(handler, struct st_call, handler);

	if (event->status != 0) {
		st_call_abort(call, event->status);
	} else if (event->type != WEFT_EVENT_PUT_DONE && !has_failed(call)) {
		if (event->match_bits == call->request.reply_bits)
			on_reply(call, event->requested);
		else if (event->requested != call->request.brw.length)
			st_call_abort(call, -EPROTO);
	}
	if (!(event->flags & WEFT_EVENT_FINAL) || --call->pending > 0)
		return;
	if (!has_failed(call) && st_call_reads(call) &&
	    !st_pattern_check(call->bulk, &call->request.brw, call->big_endian))
		call->reply_status = EBADMSG;
	call->done(call);
}

static void post(struct st_call *call, uint32_t access, uint64_t bits, void *bytes, uint32_t length,
                 struct weft_entry_id *id)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = access | WEFT_ENTRY_TRUNCATE | WEFT_ENTRY_AUTO_UNLINK,
		.source = call->server,
		.portal = ST_ANSWER_PORTAL,
		.threshold = 1,
		.match_bits = bits,
		.cookie = st_cookie(&call->handler),
		.addr = bytes,
		.length = length,
		.timeout_ms = call->timeout_ms,
	};

	if (has_failed(call))
		return;
	const int rc = weft_post(call->worker, &entry, id);

	if (rc == 0)
		call->pending++;
	else
		st_call_abort(call, rc);
}

static void next_ping(struct st_message *request)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME_COARSE, &now);
	request->ping.magic = ST_PING_MAGIC;
	request->ping.sequence++;
	request->ping.seconds = (uint64_t)now.tv_sec;
	request->ping.nanoseconds = (uint64_t)now.tv_nsec;
}

int st_call_start(struct st_call *call)
{
	struct st_message *const request = &call->request;
	const bool has_bulk = request->type == ST_BRW;
	const struct weft_op op = {
		.size = sizeof(op),
		.target = call->server,
		.portal = st_portal_of(st_service_of(request->type)),
		.match_bits = st_service_of(request->type),
		.cookie = st_cookie(&call->handler),
		.addr = call->request_bytes,
		.length = sizeof(call->request_bytes),
		.timeout_ms = call->timeout_ms,
	};

	if (has_bulk && !st_brw_is_safe(&request->brw, request->features))
		return -EINVAL;
	call->handler.on_event = on_event;
	request->version = ST_VERSION;
	request->bulk_bits = has_bulk ? weft_unique_bits(call->worker) : 0;
	request->reply_bits = weft_unique_bits(call->worker);
	if (request->type == ST_PING)
		next_ping(request);
	st_encode(request, call->request_bytes);

	/*
	 * Send the request before posting the entries, so that -EAGAIN leaves nothing to undo. The
	 * reply cannot miss its entry: its match bits name this worker, which matches nothing until
	 * we return.
	 */
	const int rc = weft_put(call->worker, &op, &call->request_op);

	if (rc < 0)
		return rc;
	call->pending = 1;
	call->status = 0;
	call->reply_status = 0;
	post(call, WEFT_ENTRY_PUT, request->reply_bits, call->reply_bytes, ST_MESSAGE_BYTES,
	     &call->reply_entry);
	if (st_call_reads(call))
		st_pattern_poison(call->bulk, &request->brw);
	if (has_bulk)
		post(call, st_call_reads(call) ? WEFT_ENTRY_PUT : WEFT_ENTRY_GET,
		     request->bulk_bits, call->bulk, request->brw.length, &call->bulk_entry);
	return 0;
}
