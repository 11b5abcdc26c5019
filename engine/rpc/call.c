/*
 * An RPC call. Each attempt is a PUT of the request, an entry for the reply and, for long data, an
 * entry that the server GETs from. Attempts follow each other until the call has an outcome.
 */
#include "engine/abi/sized.h"
#include "engine/portals/entry.h"
#include "engine/rpc/client.h"

#define RETRY_PAUSE_MS      2U
#define NO_SERVICE_PAUSE_MS 100U

static void finish(struct rpc_call *call)
{
	struct weft_client *client = call->client;
	struct weft_outcome outcome = call->outcome;
	weft_call_fn *done = call->given.done;
	void *arg = call->given.arg;

	outcome.delivery = !outcome.status || outcome.status == -EMSGSIZE ? WEFT_DELIVERED
	                   : call->may_have_run                           ? WEFT_MAYBE_DELIVERED
	                                                                  : WEFT_NEVER_SENT;
	mem_ref_release(&client->worker->mem_refs, &call->mem_refs);
	call->open = false;
	call->id += ID_GENERATION;
	slab_give(&client->calls, call);
	client_free_if_done(client);
	done(&outcome, arg);
}

static void finish_from_msg(struct thread_msg *msg, struct reactor *here)
{
	worker_count_callback(worker_of(here));
	finish(CONTAINER_OF(msg, struct rpc_call, msg));
}

static void decide(struct rpc_call *call, struct weft_outcome outcome)
{
	call->decided = true;
	call->outcome = outcome;
	timer_stop(&call->deadline);
}

/* Cancel the attempt's PUT and unlink its entries. Each that is active gives a final event. */
static void end_attempt(struct rpc_call *call)
{
	struct weft_worker *worker = call->client->worker;

	list_remove(&call->link);
	if (call->op.value)
		(void)weft_cancel(worker, call->op);
	if (call->reply_entry.value)
		(void)weft_unlink(worker, call->reply_entry);
	if (call->data_entry.value)
		(void)weft_unlink(worker, call->data_entry);
}

/* End the session in which the call was sent, unless a newer one has replaced it. */
static void end_session(const struct rpc_call *call)
{
	if (call->session == call->client->sessions)
		client_end_session(call->client);
}

/* After an attempt's last final event, either finish the call or queue it for another attempt. */
static void count_final_event(struct rpc_call *call)
{
	struct weft_client *client = call->client;

	if (--call->pending)
		return;
	if (UNLIKELY(call->may_run)) {
		call->may_have_run = true;
		end_session(call);
	}
	if (!call->decided && call->may_have_run && !(call->given.flags & WEFT_CALL_RETRY))
		decide(call, (struct weft_outcome){.status = -ECONNRESET});
	if (LIKELY(call->decided)) {
		finish(call);
		return;
	}
	list_append(&client->queued, &call->link);
	client_advance(client);
}

static void on_request_sent(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_sent);

	call->op.value = 0;
	if (UNLIKELY(event->delivery == WEFT_NEVER_SENT)) {
		call->may_run = false;
		if (call->client->in_session)
			client_pause(call->client, RETRY_PAUSE_MS);
		end_attempt(call);
	} else if (UNLIKELY(event->status) && call->may_run) {
		end_session(call);
	}
	count_final_event(call);
}

static void take_reply(struct rpc_call *call, const struct weft_event *event)
{
	const uint32_t status = event->status ? REPLY_LOST : (uint32_t)(event->user_data >> 32);

	call->may_run = false;
	/* A reply that arrives while a cancel is in progress replaces the cancel's outcome. */
	if (LIKELY(status == REPLY_OK) || (status & REPLY_TOO_LONG)) {
		client_note_progress(call->client);
		decide(call, (struct weft_outcome){.status = status ? -EMSGSIZE : 0,
		                                   .result = (int32_t)event->user_data,
		                                   .length = event->length,
		                                   .full_length = status ? status & ~REPLY_TOO_LONG
		                                                         : event->length});
		return;
	}
	if (status == REPLY_STALE)
		end_session(call);
	else if (status == REPLY_BUSY)
		client_note_progress(call->client);
	else if (status != REPLY_NO_SERVICE)
		call->may_have_run = true;
	if (call->client->in_session)
		client_pause(call->client,
		             status == REPLY_NO_SERVICE ? NO_SERVICE_PAUSE_MS : RETRY_PAUSE_MS);
}

static void on_reply_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_reply);

	if (LIKELY(event->type == WEFT_EVENT_PUT_RECEIVED))
		take_reply(call, event);
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	call->reply_entry.value = 0;
	/*
	 * Do not cancel a PUT or a data entry that the server has consumed. Each completes by
	 * itself, and on RDMA a cancel could close the connection.
	 */
	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		call->op.value = 0;
		if (entry_is_used_up(call->client->worker, call->data_entry))
			call->data_entry.value = 0;
	}
	end_attempt(call);
	count_final_event(call);
}

static void on_data_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_call *call = CONTAINER_OF(handler, struct rpc_call, on_data);

	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	call->data_entry.value = 0;
	count_final_event(call);
}

static int post_entry(struct rpc_call *call, struct weft_entry entry, struct weft_entry_id *id)
{
	const int status = entry_post_untracked(call->client->worker, &entry, id);

	call->pending += !status;
	return status;
}

static int put_request(struct rpc_call *call, uint64_t bits)
{
	const struct weft_client *client = call->client;
	struct weft_op op = client_op(client, bits, &call->on_sent);
	int status;

	if (call->iov[1].iov_len) {
		op.iov = call->iov;
		op.iov_count = ARRAY_SIZE(call->iov);
	} else {
		op.addr = call->head;
		op.length = call->iov[0].iov_len;
	}
	memcpy(call->head + HEAD_AT_SESSION, client->session, SESSION_BYTES);
	status = weft_put(client->worker, &op, &call->op);
	call->pending += !status;
	return status;
}

static void abort_call(struct rpc_call *call, int status)
{
	if (!call->open || call->decided)
		return;
	decide(call, (struct weft_outcome){.status = status});
	end_attempt(call);
	if (!call->pending)
		reactor_defer(&call->client->worker->reactor, &call->msg, finish_from_msg);
}

/* Returns false if the engine has refused the entries or the PUT, usually for lack of resources. */
static bool start_attempt(struct rpc_call *call)
{
	struct weft_client *client = call->client;
	struct reactor *reactor = &client->worker->reactor;
	const uint64_t bits = weft_unique_bits(client->worker);
	const struct weft_call *given = &call->given;
	int status = post_entry(call,
	                        client_entry(client, WEFT_ENTRY_PUT, bits, &call->on_reply,
	                                     given->reply, given->reply_length),
	                        &call->reply_entry);

	if (!status && given->data_length > WEFT_RPC_EAGER_DATA)
		status = post_entry(call,
		                    client_entry(client, WEFT_ENTRY_GET, bits, &call->on_data,
		                                 given->data, given->data_length),
		                    &call->data_entry);
	if (!status)
		status = put_request(call, bits);
	call->may_run = !status;
	if (UNLIKELY(status)) {
		if (status == -ESHUTDOWN)
			abort_call(call, status);
		else if (call->pending)
			end_attempt(call);
		return false;
	}
	call->bits = bits;
	call->session = client->sessions;
	call->sent_ns = reactor_tick(reactor);
	list_remove(&call->link);
	list_append(&client->sent, &call->link);
	if (!timer_running(&client->probe_timer))
		reactor_start_timer(reactor, &client->probe_timer, client->opts.patience_ms / 2);
	return true;
}

void calls_send(struct weft_client *client)
{
	while (!list_empty(&client->queued)) {
		if (!start_attempt(LIST_FIRST_OF(&client->queued, struct rpc_call, link))) {
			client_pause(client, RETRY_PAUSE_MS);
			return;
		}
	}
}

void calls_end_attempts(struct weft_client *client)
{
	while (!list_empty(&client->sent))
		end_attempt(LIST_FIRST_OF(&client->sent, struct rpc_call, link));
}

void calls_cancel(struct weft_client *client, int status)
{
	for (uint32_t i = 0; i < client->calls.touched; i++)
		abort_call(slab_at(&client->calls, i), status);
}

static void on_deadline(struct timer *timer)
{
	struct rpc_call *call = CONTAINER_OF(timer, struct rpc_call, deadline);

	call->client->worker->stats.timeouts++;
	abort_call(call, -ETIMEDOUT);
}

static int check_call(const struct weft_call *given)
{
	if (given->request_length > WEFT_RPC_MAX_REQUEST || given->data_length > WEFT_MAX_MESSAGE ||
	    given->reply_length > WEFT_MAX_MESSAGE)
		return -EMSGSIZE;
	return (given->flags & ~WEFT_CALL_RETRY) || !given->done ||
	                       (given->request_length && !given->request) ||
	                       (given->data_length && !given->data) ||
	                       (given->reply_length && !given->reply)
	               ? -EINVAL
	               : 0;
}

static COLD void init_call(struct weft_client *client, struct rpc_call *call)
{
	call->client = client;
	call->id = ID_GENERATION | slab_index(&client->calls, call);
	call->on_sent.on_event = on_request_sent;
	call->on_reply.on_event = on_reply_event;
	call->on_data.on_event = on_data_event;
	timer_init(&call->deadline, on_deadline);
}

static void write_head(struct rpc_call *call)
{
	const struct weft_call *given = &call->given;
	const uint32_t length = data_offset(given->request_length);

	store_le64(call->head + length - sizeof(uint64_t), 0);
	store_le32(call->head + HEAD_AT_MAGIC, MAGIC_CALL);
	store_le32(call->head + HEAD_AT_REQUEST_LENGTH, given->request_length);
	store_le32(call->head + HEAD_AT_DATA_LENGTH, given->data_length);
	store_le32(call->head + HEAD_AT_REPLY_ROOM, given->reply_length);
	copy_bytes(call->head + HEAD_BYTES, given->request, given->request_length);
	call->iov[0] = (struct iovec){call->head, length};
	call->iov[1] =
		(struct iovec){(void *)(uintptr_t)given->data, eager_length(given->data_length)};
}

/* Mark the caller's buffers as in use for the whole call. The entries last for one attempt only. */
static void track_memory(struct rpc_call *call)
{
	const struct weft_call *given = &call->given;
	const struct span data = span_of((void *)(uintptr_t)given->data, given->data_length);
	const struct span reply = span_of(given->reply, given->reply_length);

	mem_ref_add(&call->client->worker->mem_refs, &call->mem_refs, &data);
	mem_ref_add(&call->client->worker->mem_refs, &call->mem_refs, &reply);
}

int weft_call_start(struct weft_client *client, const struct weft_call *theirs,
                    struct weft_call_id *id)
{
	struct weft_worker *worker = client->worker;
	struct weft_call given;
	struct rpc_call *call;
	int status = SIZED_READ(&given, theirs);

	if (!status)
		status = client->stopped || worker->shutting_down ? -ESHUTDOWN : check_call(&given);
	if (status)
		return status;
	call = slab_take(&client->calls);
	if (!call)
		return -EAGAIN;
	if (UNLIKELY(!call->client))
		init_call(client, call);
	call->given = given;
	call->open = true;
	call->decided = false;
	call->may_have_run = false;
	write_head(call);
	if (id)
		id->value = call->id;
	list_append(&client->queued, &call->link);
	client_advance(client);
	track_memory(call);
	reactor_start_timer(&worker->reactor, &call->deadline,
	                    given.timeout_ms ? given.timeout_ms
	                                     : worker->engine->opts.op_timeout_ms);
	call->started_ns = worker->reactor.now_ns;
	/* Time during which the client had no call open does not count as silence. */
	if (!client->awaits_reply && client->calls.in_use == 1)
		client->progress_ns = call->started_ns;
	client->awaits_reply = true;
	return 0;
}

int weft_call_cancel(struct weft_client *client, struct weft_call_id id)
{
	struct rpc_call *call = slab_find(&client->calls, id_index(id.value));

	if (!call || call->id != id.value || !call->open)
		return -ENOENT;
	abort_call(call, -ECANCELED);
	return 0;
}
