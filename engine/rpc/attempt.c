/*
 * The attempts of an RPC call. Each is a PUT of the request, an entry for the reply and, for long
 * data, an entry that the server GETs from. Attempts follow each other until the call has an
 * outcome. An attempt that is still unanswered then is abandoned.
 */
#include "engine/portals/entry.h"
#include "engine/rpc/client.h"

#define RETRY_PAUSE_MS      2U
#define NO_SERVICE_PAUSE_MS 100U
/* A server that has just started may not have opened all of its services yet. */
#define UNKNOWN_SERVICE_NS (2 * NS_PER_SECOND)
/* How long the abandon message of a closed client may wait to be sent. */
#define LAST_ABANDON_MS 1000U

/* The service cannot run the attempt any more, so another one may take its place. */
static void release(struct rpc_call *call)
{
	struct channel *channel = call->channel;

	channel->attempts -= call->is_counted;
	call->is_counted = false;
	call->may_run = false;
	if (UNLIKELY(!list_empty(&channel->queued)))
		channel_advance(channel);
}

/* Free an abandoned call, and send those that have waited for it. */
static void forget(struct rpc_call *call)
{
	release(call);
	call_free(call);
}

void attempt_end(struct rpc_call *call)
{
	struct weft_worker *worker = call->client->worker;

	list_remove(&call->link);
	if (call->op.value)
		(void)weft_cancel(worker, call->op);
	if (call->reply_entry.value)
		(void)weft_unlink(worker, call->reply_entry);
	if (call->data_entry.value)
		(void)weft_unlink(worker, call->data_entry);
	if (UNLIKELY(call->state == CALL_ABANDONED) && !call->pending)
		forget(call);
}

/* Whether the session in which the attempt was sent has not been replaced yet. */
static bool is_in_last_session(const struct rpc_call *call)
{
	return call->session == call->channel->sessions;
}

static void end_session(const struct rpc_call *call)
{
	if (is_in_last_session(call))
		channel_end_session(call->channel);
}

static void pause_channel(const struct rpc_call *call, uint32_t ms)
{
	if (call->channel->in_session)
		channel_pause(call->channel, ms);
}

/* After an attempt's last final event, either finish the call or queue it for another attempt. */
static void count_final_events(struct rpc_call *call, uint32_t count)
{
	call->pending -= count;
	if (call->pending)
		return;
	if (UNLIKELY(call->state == CALL_ABANDONED)) {
		if (!list_linked(&call->link))
			forget(call);
		return;
	}
	call->may_have_run |= call->may_run;
	if (call->state == CALL_OPEN && call->may_have_run &&
	    !(call->given.flags & WEFT_CALL_RETRY))
		call_decide(call, (struct weft_outcome){.status = -ECONNRESET});
	if (UNLIKELY(call->may_run) && call->state == CALL_OPEN)
		end_session(call);
	if (LIKELY(!call->may_run) || call->state == CALL_OPEN || !is_in_last_session(call))
		release(call);
	if (LIKELY(call->state == CALL_DECIDED)) {
		call_finish(call);
		return;
	}
	list_append(&call->channel->queued, &call->link);
	channel_advance(call->channel);
}

static void on_sent(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_sent);

	call->op.value = 0;
	if (UNLIKELY(event->status)) {
		if (event->delivery == WEFT_NEVER_SENT && call->state != CALL_ABANDONED) {
			call->may_run = false;
			pause_channel(call, RETRY_PAUSE_MS);
			attempt_end(call);
		} else if (call->may_run && call->state != CALL_DECIDED) {
			end_session(call);
		}
		client_report_loss(call->client, event->status);
	}
	count_final_events(call, 1);
}

/* The service is not open. @p was_open says that it has been, and so is likely to come back. */
static void take_no_service(struct rpc_call *call, bool was_open)
{
	struct weft_client *client = call->client;
	const uint64_t now_ns = client->worker->reactor.now_ns;

	client->unknown_since_ns = was_open ? NEVER : MIN_OF(client->unknown_since_ns, now_ns);
	client->cause = -ENOSYS;
	if ((call->given.flags & WEFT_CALL_FAIL_FAST) ||
	    (!was_open && now_ns - client->unknown_since_ns >= UNKNOWN_SERVICE_NS))
		call_decide(call, (struct weft_outcome){.status = -ENOSYS});
	else
		pause_channel(call, NO_SERVICE_PAUSE_MS);
}

/* Take a reply that is not the service's. */
static COLD void take_refusal(struct rpc_call *call, uint32_t status)
{
	if (status == REPLY_STALE)
		end_session(call);
	else if (status == REPLY_MOVED)
		call->channel->is_moving |= is_in_last_session(call);
	else if (status == REPLY_BUSY)
		client_note_progress(call->client);
	else if (status != REPLY_NO_SERVICE && status != REPLY_CLOSED && status != REPLY_TOO_BIG)
		call->may_have_run = true;
	if (call->state != CALL_OPEN)
		return;
	if (status == REPLY_TOO_BIG)
		call_decide(call, (struct weft_outcome){.status = -EFBIG});
	else if (status == REPLY_NO_SERVICE || status == REPLY_CLOSED)
		take_no_service(call, status == REPLY_CLOSED || call->channel->server_is_old);
	else
		pause_channel(call, RETRY_PAUSE_MS);
}

static void take_reply(struct rpc_call *call, const struct weft_event *event)
{
	const uint32_t status = event->status || call->push_failed
	                                ? REPLY_LOST
	                                : (uint32_t)(event->user_data >> 32);

	if (UNLIKELY(status != REPLY_OK) && !(status & REPLY_TOO_LONG)) {
		take_refusal(call, status);
		return;
	}
	client_note_progress(call->client);
	call->client->unknown_since_ns = NEVER;
	/* A reply that arrives while a cancel is in progress replaces the cancel's outcome. */
	call_decide(call, (struct weft_outcome){
				  .status = status ? -EMSGSIZE : 0,
				  .result = (int32_t)event->user_data,
				  .length = event->length ? event->offset + event->length : 0,
				  .full_length = status & ~REPLY_TOO_LONG});
}

/* Returns whether the PUT is the attempt's reply, which shows that the service is done with it. */
static bool take_put(struct rpc_call *call, const struct weft_event *event)
{
	const uint32_t status = (uint32_t)(event->user_data >> 32);

	if (UNLIKELY(status == REPLY_PUSH)) {
		call->push_failed |= event->status != 0;
		call->pushed = MAX_OF(call->pushed, event->offset + event->length);
		client_note_progress(call->client);
		return false;
	}
	if (UNLIKELY(!call->may_run))
		return false;
	if (LIKELY(call->state != CALL_ABANDONED)) {
		take_reply(call, event);
	} else if (status == REPLY_STALE) {
		/* The server has not looked for the attempt, so only a new session shows its end.
		 */
		end_session(call);
		return false;
	}
	call->may_run = false;
	return true;
}

/* Let an entry end after its transfers. Returns 1 if it has ended now, without a final event. */
static uint32_t close_entry(const struct rpc_call *call, struct weft_entry_id *id)
{
	const bool ended = id->value && entry_close(call->client->worker, *id);

	id->value = 0;
	return ended;
}

static void on_reply_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_reply);
	uint32_t ended = event->flags & WEFT_EVENT_FINAL ? 1 : 0;

	if (ended)
		call->reply_entry.value = 0;
	if (LIKELY(event->type == WEFT_EVENT_PUT_RECEIVED && take_put(call, event))) {
		/*
		 * Cancel nothing that the server has consumed. It completes by itself, and on RDMA
		 * a cancel could close the connection.
		 */
		call->op.value = 0;
		ended += close_entry(call, &call->reply_entry) +
		         close_entry(call, &call->data_entry);
	} else if (!ended) {
		return;
	}
	attempt_end(call);
	count_final_events(call, ended);
}

static void on_data_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_data);

	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	call->data_entry.value = 0;
	count_final_events(call, 1);
}

void attempt_init(struct rpc_call *call)
{
	call->on_sent.on_event = on_sent;
	call->on_reply.on_event = on_reply_event;
	call->on_data.on_event = on_data_event;
}

static int post_entry(struct rpc_call *call, const struct weft_entry *entry,
                      struct weft_entry_id *id)
{
	const int status = entry_post_untracked(call->client->worker, entry, id);

	call->pending += !status;
	return status;
}

static int post_entries(struct rpc_call *call)
{
	const struct weft_call *given = &call->given;
	struct weft_entry entry =
		client_entry(call->client, WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET, call->bits,
	                     &call->on_reply);
	int status;

	entry.addr = given->reply;
	entry.length = given->reply_iov ? 0 : given->reply_length;
	entry.iov = given->reply_iov;
	entry.iov_count = given->reply_iov_count;
	status = post_entry(call, &entry, &call->reply_entry);
	if (status || given->data_length <= WEFT_RPC_EAGER_DATA)
		return status;
	entry = client_entry(call->client, WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET, call->bits,
	                     &call->on_data);
	entry.addr = (void *)(uintptr_t)given->data;
	entry.length = given->data_iov ? 0 : given->data_length;
	entry.iov = given->data_iov;
	entry.iov_count = given->data_iov_count;
	return post_entry(call, &entry, &call->data_entry);
}

/* Add the session's name to the call's message, and send the first @p length bytes of that. */
static int put_message(struct rpc_call *call, struct weft_op *op, uint32_t length)
{
	int status;

	op->addr = call->message;
	op->length = length;
	memcpy(call->message + HEAD_AT_SESSION, call->channel->session, SESSION_BYTES);
	status = weft_put(call->client->worker, op, &call->op);
	call->pending += !status;
	return status;
}

static int put_request(struct rpc_call *call)
{
	const uint64_t now_ns = call->client->worker->reactor.now_ns;
	const uint64_t deadline_ns = MAX_OF(call_deadline_ns(call), now_ns + 1);
	struct weft_op op = client_op(call->client, call->bits, &call->on_sent);

	if (LIKELY(!call->channel->server_is_old))
		op.match_bits |= (deadline_ns - now_ns + NS_PER_MS - 1) / NS_PER_MS << 32;
	return put_message(call, &op,
	                   data_offset(call->given.request_length) +
	                           eager_length(call->given.data_length));
}

/* Returns false if the engine has refused the entries or the PUT, usually for lack of resources. */
static bool start_attempt(struct rpc_call *call)
{
	struct channel *channel = call->channel;
	int status;

	if (UNLIKELY(channel->server_is_old) &&
	    MAX_OF(call->given.data_length, call->given.reply_length) > WEFT_MAX_MESSAGE) {
		call_abort(call, -EOPNOTSUPP);
		return true;
	}
	call->bits = weft_unique_bits(call->client->worker);
	status = post_entries(call);
	if (!status)
		status = put_request(call);
	if (UNLIKELY(status)) {
		if (status == -ESHUTDOWN)
			call_abort(call, status);
		else if (call->pending)
			attempt_end(call);
		return false;
	}
	call->may_run = true;
	call->push_failed = false;
	call->pushed = 0;
	call->loss = 0;
	call->session = channel->sessions;
	call->is_counted = true;
	channel->attempts++;
	channel_await_reply(channel, call);
	return true;
}

void attempts_send(struct channel *channel)
{
	/* The server refuses more requests than this in one session, and a probe lists no more. */
	while (!list_empty(&channel->queued) && channel->attempts < WEFT_RPC_MAX_DEPTH) {
		if (!start_attempt(LIST_FIRST_OF(&channel->queued, struct rpc_call, link))) {
			channel_pause(channel, RETRY_PAUSE_MS);
			return;
		}
	}
}

static int put_abandon(struct rpc_call *call)
{
	uint8_t *const epoch = call->channel->session + SESSION_AT_EPOCH;
	struct weft_op op = client_op(call->client, call->bits, &call->on_sent);
	int status;

	if (call->channel->server_is_old)
		return -EOPNOTSUPP;
	if (call->client->stopped)
		op.timeout_ms = LAST_ABANDON_MS;
	store_le32(epoch, load_le32(epoch) + 1);
	store_head(call->message, MAGIC_ABANDON, 0, 0, 0);
	status = put_message(call, &op, HEAD_BYTES);
	/* Nothing cancels this message, so that the service hears of a closed client's calls too.
	 */
	if (call->client->stopped)
		call->op.value = 0;
	return status;
}

void attempt_abandon(struct rpc_call *call)
{
	/* This entry has no memory. It takes the reply, or the server's answer to the abandon. */
	const struct weft_entry entry = client_entry(
		call->client, WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET | WEFT_ENTRY_TRUNCATE,
		call->bits, &call->on_reply);
	int status;

	call->state = CALL_ABANDONED;
	if (call->client->stopped) {
		if (put_abandon(call) != 0)
			forget(call);
		return;
	}
	order_add_abandoned(call);
	channel_await_reply(call->channel, call);
	status = post_entry(call, &entry, &call->reply_entry);
	if (put_abandon(call) != 0 || status)
		end_session(call);
}
