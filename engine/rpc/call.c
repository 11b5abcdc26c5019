/* A call: one attempt at a time, each a PUT and an entry or two, until it has an outcome. */

#include "engine/abi/sized.h"
#include "engine/portals/entry.h"
#include "engine/rpc/client.h"

#define SHORT_PAUSE_MS 2U
#define LONG_PAUSE_MS  100U

struct call {
	struct thread_msg msg;
	struct weft_client *client;
	uint64_t id;
	struct weft_call given;
	struct weft_outcome outcome;
	struct mem_ref *mem_refs;
	struct list link;
	struct timer deadline;
	uint64_t started_ns;
	bool open;
	bool decided;
	bool may_have_run; /* in an attempt that is over */

	/* The attempt. */
	bool may_run;     /* the server has not said that it is done with it */
	uint32_t pending; /* final events */
	uint32_t session;
	uint64_t bits;
	uint64_t sent_ns;
	struct listener on_sent;
	struct listener on_reply;
	struct listener on_data;
	struct weft_op_id op;
	struct weft_entry_id reply_entry;
	struct weft_entry_id data_entry;
	struct iovec parts[2];
	uint8_t head[HEAD_BYTES + WEFT_RPC_MAX_REQUEST];
};

size_t call_size(void)
{
	return sizeof(struct call);
}

bool call_look_at(const struct weft_client *client, uint32_t index, struct call_view *view)
{
	const struct call *call = slab_at(&client->calls, index);

	*view = (struct call_view){.started_ns = call->started_ns,
	                           .deadline = &call->deadline,
	                           .length = call->given.request_length + call->given.data_length,
	                           .sent = call->pending};
	return call->open && !call->decided;
}

uint64_t calls_oldest_sent_ns(const struct weft_client *client)
{
	return LIST_FIRST_OF(&client->sent, struct call, link)->sent_ns;
}

uint32_t calls_list(const struct weft_client *client, uint8_t *to)
{
	uint32_t length = 0;

	list_for_each (node, &client->sent) {
		store_le64(to + length, CONTAINER_OF(node, struct call, link)->bits);
		length += sizeof(uint64_t);
	}
	return length;
}

void calls_refresh(struct weft_client *client, const uint8_t *bits, uint32_t length)
{
	for (uint32_t at = 0; at + sizeof(uint64_t) <= length; at += sizeof(uint64_t)) {
		list_for_each (node, &client->sent) {
			struct call *call = CONTAINER_OF(node, struct call, link);

			if (call->bits != load_le64(bits + at))
				continue;
			client_note_progress(client);
			call->sent_ns = client->worker->reactor.now_ns;
			list_remove(node);
			list_append(&client->sent, node);
			break;
		}
	}
}

static void finish(struct call *call)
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
	rpc_count_callback(worker_of(here));
	finish(CONTAINER_OF(msg, struct call, msg));
}

static void decide(struct call *call, struct weft_outcome outcome)
{
	call->decided = true;
	call->outcome = outcome;
	timer_stop(&call->deadline);
}

/* Each part that has not ended does so with an event. */
static void end_attempt(struct call *call)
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

static void doubt(const struct call *call)
{
	if (call->session == call->client->sessions)
		client_doubt(call->client);
}

static void count_ended(struct call *call)
{
	struct weft_client *client = call->client;

	if (--call->pending)
		return;
	if (UNLIKELY(call->may_run)) {
		call->may_have_run = true;
		doubt(call);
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

static void request_sent(struct listener *listener, const struct weft_event *event)
{
	struct call *call = CONTAINER_OF(listener, struct call, on_sent);

	call->op.value = 0;
	if (UNLIKELY(event->delivery == WEFT_NEVER_SENT)) {
		call->may_run = false;
		if (call->client->in_session)
			client_pause(call->client, SHORT_PAUSE_MS);
		end_attempt(call);
	} else if (UNLIKELY(event->status) && call->may_run) {
		doubt(call);
	}
	count_ended(call);
}

static void take_reply(struct call *call, const struct weft_event *event)
{
	const uint32_t verdict = (uint32_t)(event->user_data >> 32);

	decide(call, (struct weft_outcome){.status = verdict ? -EMSGSIZE : 0,
	                                   .result = (int32_t)event->user_data,
	                                   .length = event->length,
	                                   .full_length = verdict ? verdict & ~VERDICT_TOO_LONG
	                                                          : event->length});
}

static void take_verdict(struct call *call, const struct weft_event *event)
{
	const uint64_t verdict = event->status ? VERDICT_LOST : event->user_data >> 32;

	call->may_run = false;
	/* A reply that has beaten a cancel stands. */
	if (LIKELY(verdict == VERDICT_REPLY) || (verdict & VERDICT_TOO_LONG)) {
		client_note_progress(call->client);
		take_reply(call, event);
		return;
	}
	if (verdict == VERDICT_STALE)
		doubt(call);
	else if (verdict == VERDICT_BUSY)
		client_note_progress(call->client);
	else if (verdict != VERDICT_NO_SERVICE)
		call->may_have_run = true;
	if (call->client->in_session)
		client_pause(call->client,
		             verdict == VERDICT_NO_SERVICE ? LONG_PAUSE_MS : SHORT_PAUSE_MS);
}

static void reply_came(struct listener *listener, const struct weft_event *event)
{
	struct call *call = CONTAINER_OF(listener, struct call, on_reply);

	if (LIKELY(event->type == WEFT_EVENT_PUT_RECEIVED))
		take_verdict(call, event);
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	call->reply_entry.value = 0;
	/* What the server has taken ends by itself, and on RDMA a cancel could close the link. */
	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		call->op.value = 0;
		if (entry_is_used_up(call->client->worker, call->data_entry))
			call->data_entry.value = 0;
	}
	end_attempt(call);
	count_ended(call);
}

static void data_read(struct listener *listener, const struct weft_event *event)
{
	struct call *call = CONTAINER_OF(listener, struct call, on_data);

	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	call->data_entry.value = 0;
	count_ended(call);
}

static int post(struct call *call, uint64_t bits, bool for_reply)
{
	const struct weft_call *given = &call->given;
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = (for_reply ? WEFT_ENTRY_PUT : WEFT_ENTRY_GET) | WEFT_ENTRY_AUTO_UNLINK,
		.source = call->client->opts.server,
		.portal = WEFT_RPC_REPLY_PORTAL,
		.threshold = 1,
		.match_bits = bits,
		.cookie = cookie_of(for_reply ? &call->on_reply : &call->on_data),
		.addr = for_reply ? given->reply : (void *)(uintptr_t)given->data,
		.length = for_reply ? given->reply_length : given->data_length};
	const int status = entry_post_untracked(call->client->worker, &entry,
	                                        for_reply ? &call->reply_entry : &call->data_entry);

	call->pending += !status;
	return status;
}

static int put_request(struct call *call, uint64_t bits)
{
	const struct weft_client *client = call->client;
	const bool with_data = call->parts[1].iov_len;
	const struct weft_op op = {.size = sizeof(op),
	                           .target = client->opts.server,
	                           .portal = WEFT_RPC_REQUEST_PORTAL,
	                           .match_bits = client->opts.service,
	                           .user_data = bits,
	                           .cookie = cookie_of(&call->on_sent),
	                           .addr = with_data ? NULL : call->head,
	                           .length = with_data ? 0 : call->parts[0].iov_len,
	                           .iov = with_data ? call->parts : NULL,
	                           .iov_count = with_data ? ARRAY_SIZE(call->parts) : 0};
	int status;

	session_name_store(call->head + HEAD_AT_SESSION, client->session);
	status = weft_put(client->worker, &op, &call->op);
	call->pending += !status;
	return status;
}

static void abort_call(struct call *call, int status)
{
	if (!call->open || call->decided)
		return;
	decide(call, (struct weft_outcome){.status = status});
	end_attempt(call);
	if (!call->pending)
		reactor_defer(&call->client->worker->reactor, &call->msg, finish_from_msg);
}

/* False if the engine has no room now. */
static bool attempt(struct call *call)
{
	struct weft_client *client = call->client;
	struct reactor *reactor = &client->worker->reactor;
	const uint64_t bits = weft_unique_bits(client->worker);
	int status = post(call, bits, true);

	if (!status && call->given.data_length > WEFT_RPC_EAGER_DATA)
		status = post(call, bits, false);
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
	if (!timer_running(&client->patience))
		reactor_start_timer(reactor, &client->patience, client->opts.patience_ms / 2);
	return true;
}

void calls_send(struct weft_client *client)
{
	while (!list_empty(&client->queued)) {
		if (!attempt(LIST_FIRST_OF(&client->queued, struct call, link))) {
			client_pause(client, SHORT_PAUSE_MS);
			return;
		}
	}
}

void calls_take_back(struct weft_client *client)
{
	while (!list_empty(&client->sent))
		end_attempt(LIST_FIRST_OF(&client->sent, struct call, link));
}

void calls_cancel(struct weft_client *client, int status)
{
	for (uint32_t i = 0; i < client->calls.touched; i++)
		abort_call(slab_at(&client->calls, i), status);
}

static void time_out(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, deadline);

	call->client->worker->stats.timeouts++;
	abort_call(call, -ETIMEDOUT);
}

static int check(const struct weft_call *given)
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

static COLD void init(struct weft_client *client, struct call *call)
{
	call->client = client;
	call->id = ID_GENERATION | slab_index(&client->calls, call);
	call->on_sent.hear = request_sent;
	call->on_reply.hear = reply_came;
	call->on_data.hear = data_read;
	timer_init(&call->deadline, time_out);
}

static void write_head(struct call *call)
{
	const struct weft_call *given = &call->given;
	const uint32_t length = data_offset(given->request_length);

	store_le64(call->head + length - sizeof(uint64_t), 0);
	store_le32(call->head + HEAD_AT_MAGIC, MAGIC_CALL);
	store_le32(call->head + HEAD_AT_REQUEST_LENGTH, given->request_length);
	store_le32(call->head + HEAD_AT_DATA_LENGTH, given->data_length);
	store_le32(call->head + HEAD_AT_REPLY_ROOM, given->reply_length);
	copy_bytes(call->head + HEAD_BYTES, given->request, given->request_length);
	call->parts[0] = (struct iovec){call->head, length};
	call->parts[1] =
		(struct iovec){(void *)(uintptr_t)given->data, eager_length(given->data_length)};
}

/* For the whole call, since its entries last only for one attempt. */
static void lend_memory(struct call *call)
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
	struct call *call;
	int status = SIZED_READ(&given, theirs);

	if (!status)
		status = client->stopped || worker->shutting_down ? -ESHUTDOWN : check(&given);
	if (status)
		return status;
	call = slab_take(&client->calls);
	if (!call)
		return -EAGAIN;
	if (UNLIKELY(!call->client))
		init(client, call);
	call->given = given;
	call->open = true;
	call->decided = false;
	call->may_have_run = false;
	write_head(call);
	if (id)
		id->value = call->id;
	list_append(&client->queued, &call->link);
	client_advance(client);
	lend_memory(call);
	reactor_start_timer(&worker->reactor, &call->deadline,
	                    given.timeout_ms ? given.timeout_ms
	                                     : worker->engine->opts.op_timeout_ms);
	call->started_ns = worker->reactor.now_ns;
	/* The time in which the server had nothing to answer is no silence. */
	if (!client->is_unanswered && client->calls.in_use == 1)
		client->progress_ns = call->started_ns;
	client->is_unanswered = true;
	return 0;
}

int weft_call_cancel(struct weft_client *client, struct weft_call_id id)
{
	struct call *call = slab_find(&client->calls, id_index(id.value));

	if (!call || call->id != id.value || !call->open)
		return -ENOENT;
	abort_call(call, -ECANCELED);
	return 0;
}
