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

static uint32_t type_of(const struct st_call *call)
{
	if (call->console_request != NULL)
		return call->console_request->type;
	return call->brw.direction != 0 ? ST_BRW : ST_PING;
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
	if (reply->type != ST_REPLY_TO(type_of(call)))
		return false;
	return reply->status != 0 || type_of(call) != ST_PING ||
	       (reply->ping.magic == ST_PING_MAGIC && reply->ping.sequence == call->sequence);
}

static void on_reply(struct st_call *call, uint32_t length)
{
	struct st_message reply;

	if (length != ST_MESSAGE_BYTES || !st_decode(call->reply, &reply) ||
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
		if (event->match_bits == call->reply_bits)
			on_reply(call, event->requested);
		else if (event->requested != call->brw.length)
			st_call_abort(call, -EPROTO);
	}
	if (!(event->flags & WEFT_EVENT_FINAL) || --call->pending > 0)
		return;
	if (!has_failed(call) && call->brw.direction == ST_READ &&
	    !st_pattern_check(call->bulk, &call->brw, call->big_endian))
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

static void write_request(struct st_call *call, uint64_t bulk_bits)
{
	struct st_message request =
		call->console_request != NULL ? *call->console_request : (struct st_message){0};
	struct timespec now;

	request.version = ST_VERSION;
	request.type = type_of(call);
	request.features = call->features;
	request.reply_bits = call->reply_bits;
	request.bulk_bits = bulk_bits;
	if (request.type == ST_BRW) {
		request.brw = call->brw;
	} else if (request.type == ST_PING) {
		clock_gettime(CLOCK_REALTIME_COARSE, &now);
		request.ping.magic = ST_PING_MAGIC;
		request.ping.sequence = ++call->sequence;
		request.ping.seconds = (uint64_t)now.tv_sec;
		request.ping.nanoseconds = (uint64_t)now.tv_nsec;
	}
	st_encode(&request, call->request);
}

int st_call_start(struct st_call *call)
{
	const bool has_bulk = type_of(call) == ST_BRW;
	const uint64_t bulk_bits = has_bulk ? weft_unique_bits(call->worker) : 0;
	const struct weft_op op = {
		.size = sizeof(op),
		.target = call->server,
		.portal = st_portal_of(st_service_of(type_of(call))),
		.match_bits = st_service_of(type_of(call)),
		.cookie = st_cookie(&call->handler),
		.addr = call->request,
		.length = sizeof(call->request),
		.timeout_ms = call->timeout_ms,
	};

	if (has_bulk && !st_brw_is_safe(&call->brw, call->features))
		return -EINVAL;
	call->handler.on_event = on_event;
	call->reply_bits = weft_unique_bits(call->worker);
	write_request(call, bulk_bits);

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
	post(call, WEFT_ENTRY_PUT, call->reply_bits, call->reply, sizeof(call->reply),
	     &call->reply_entry);
	if (call->brw.direction == ST_READ)
		st_pattern_poison(call->bulk, &call->brw);
	if (has_bulk)
		post(call, call->brw.direction == ST_READ ? WEFT_ENTRY_PUT : WEFT_ENTRY_GET,
		     bulk_bits, call->bulk, call->brw.length, &call->bulk_entry);
	return 0;
}
