/* An RPC call as the application sees it: its start, its deadline and its outcome. */
#include "engine/abi/iov.h"
#include "engine/abi/sized.h"
#include "engine/peer/process_table.h"
#include "engine/rpc/client.h"

void call_free(struct rpc_call *call)
{
	call->state = CALL_FREE;
	if (UNLIKELY(list_linked(&call->order_link)))
		order_remove_abandoned(call);
	slab_give(&call->client->calls, call);
	client_free_if_done(call->client);
}

void call_finish(struct rpc_call *call)
{
	struct weft_client *client = call->client;
	struct weft_outcome outcome = call->outcome;
	weft_call_fn *done = call->given.done;
	void *arg = call->given.arg;

	outcome.delivery = !outcome.status || outcome.status == -EMSGSIZE ? WEFT_DELIVERED
	                   : call->may_have_run                           ? WEFT_MAYBE_DELIVERED
	                                                                  : WEFT_NEVER_SENT;
	/* A push that came through another worker may have had its event after the reply. */
	if (outcome.delivery == WEFT_DELIVERED)
		outcome.length = MAX_OF(outcome.length, call->pushed);
	if (!outcome.status)
		outcome.full_length = MIN_OF(outcome.length, INT32_MAX);
	mem_ref_release(&client->worker->mem_refs, &call->mem_refs);
	call->id += ID_GENERATION;
	client->open_calls--;
	if (UNLIKELY(call->may_run))
		attempt_abandon(call);
	else
		call_free(call);
	done(&outcome, arg);
}

static void finish_from_msg(struct thread_msg *msg, struct reactor *here)
{
	worker_count_callback(worker_of(here));
	call_finish(CONTAINER_OF(msg, struct rpc_call, msg));
}

void call_decide(struct rpc_call *call, struct weft_outcome outcome)
{
	call->state = CALL_DECIDED;
	call->outcome = outcome;
	timer_stop(&call->deadline);
}

void call_abort(struct rpc_call *call, int status)
{
	struct weft_client *client = call->client;
	struct weft_outcome outcome = {.status = status};

	if (call->state != CALL_OPEN)
		return;
	if (status == -ETIMEDOUT || status == -ECANCELED)
		outcome.cause =
			!client->cause && list_linked(&call->order_link) ? -EBUSY : client->cause;
	call_decide(call, outcome);
	list_remove(&call->order_link);
	/* The caller may start a conflicting call before this one's callback has run. */
	if (call->may_run)
		order_add_abandoned(call);
	attempt_end(call);
	if (!call->pending)
		reactor_defer(&client->worker->reactor, &call->msg, finish_from_msg);
}

static void on_deadline(struct timer *timer)
{
	struct rpc_call *call = CONTAINER_OF(timer, struct rpc_call, deadline);
	struct weft_worker *worker = call->client->worker;

	if (worker->reactor.now_ns >= call_deadline_ns(call)) {
		worker->stats.timeouts++;
		call_abort(call, -ETIMEDOUT);
	} else if (channel_is_silent(call->channel)) {
		call_abort(call, -EHOSTDOWN);
	} else {
		timer_start(&worker->reactor.wheel, timer, call_deadline_ns(call));
	}
}

/*
 * A call that is to fail fast on a silent server does so only after the next poll. The application
 * may not have polled for a while, and the server's answer may be waiting.
 */
static void start_deadline(struct rpc_call *call)
{
	const bool will_fail =
		(call->given.flags & WEFT_CALL_FAIL_FAST) && channel_is_silent(call->channel);

	timer_start(&call->client->worker->reactor.wheel, &call->deadline,
	            UNLIKELY(will_fail) ? call->started_ns : call_deadline_ns(call));
}

/* The memory of a call. */
struct parts {
	struct span request;
	struct span data;
	struct span reply;
};

static int check_call(const struct weft_call *given, struct parts *parts)
{
	int status = span_from_args((void *)(uintptr_t)given->request, given->request_length,
	                            given->request_iov, given->request_iov_count,
	                            WEFT_RPC_MAX_REQUEST, &parts->request);

	if (!status)
		status = span_from_args((void *)(uintptr_t)given->data, given->data_length,
		                        given->data_iov, given->data_iov_count, UINT32_MAX,
		                        &parts->data);
	if (!status)
		status = span_from_args(given->reply, given->reply_length, given->reply_iov,
		                        given->reply_iov_count, UINT32_MAX, &parts->reply);
	if (status)
		return status;
	/* A key that is ignored would leave the caller to believe that other calls do not wait. */
	return (given->flags & ~(WEFT_CALL_RETRY | WEFT_CALL_FAIL_FAST)) || !given->done ||
	                       given->conflicts > WEFT_CONFLICTS_NONE ||
	                       (given->key && given->conflicts != WEFT_CONFLICTS_KEY)
	               ? -EINVAL
	               : 0;
}

static COLD void init_call(struct weft_client *client, struct rpc_call *call)
{
	call->client = client;
	call->id = ID_GENERATION | slab_index(&client->calls, call);
	list_init(&call->link);
	list_init(&call->order_link);
	timer_init(&call->deadline, on_deadline);
	attempt_init(call);
}

/* Write all of the request message except the session's name. */
static void write_message(struct rpc_call *call, const struct parts *parts)
{
	uint8_t *const data = call->message + data_offset(parts->request.length);

	call->given.request_length = parts->request.length;
	call->given.data_length = parts->data.length;
	call->given.reply_length = parts->reply.length;
	store_le64(data - sizeof(uint64_t), 0);
	store_head(call->message, MAGIC_CALL, parts->request.length, parts->data.length,
	           parts->reply.length);
	span_read(call->message + HEAD_BYTES, &parts->request);
	if (eager_length(parts->data.length))
		span_read(data, &parts->data);
}

static struct channel *choose_channel(struct weft_client *client, const struct weft_call *given)
{
	const uint32_t count = client->opts.server_workers;

	if (LIKELY(count == 1))
		return client->channels;
	return &client->channels[(given->conflicts == WEFT_CONFLICTS_KEY
	                                  ? given->key * HASH_MULTIPLIER >> 32
	                                  : client->next_channel++) %
	                         count];
}

int weft_call_start(struct weft_client *client, const struct weft_call *given,
                    struct weft_call_id *id)
{
	struct weft_worker *worker = client->worker;
	struct weft_call resized;
	struct rpc_call *call;
	struct parts parts;
	int status;

	if (UNLIKELY(!given || given->size != sizeof(*given))) {
		status = SIZED_READ(&resized, given);
		if (status)
			return status;
		given = &resized;
	}
	status = client->stopped || worker->shutting_down ? -ESHUTDOWN : check_call(given, &parts);
	if (status)
		return status;
	if (client->open_calls == client->opts.depth)
		return -EAGAIN;
	call = slab_take(&client->calls);
	if (UNLIKELY(!call->client))
		init_call(client, call);
	call->given = *given;
	if (!given->timeout_ms)
		call->given.timeout_ms = worker->engine->opts.op_timeout_ms;
	call->channel = choose_channel(client, given);
	call->state = CALL_OPEN;
	call->may_have_run = false;
	call->started_ns = reactor_tick(&worker->reactor);
	/* Time during which the client had no call open does not count as silence. */
	if (!client->open_calls++ && !client->awaits_reply)
		client->progress_ns = call->started_ns;
	client->awaits_reply = true;
	write_message(call, &parts);
	if (id)
		id->value = call->id;
	order_admit(call);
	/* The rest comes after the request has been sent, so as not to delay it. */
	mem_ref_add(&worker->mem_refs, &call->mem_refs, &parts.data);
	mem_ref_add(&worker->mem_refs, &call->mem_refs, &parts.reply);
	if (LIKELY(call->state == CALL_OPEN))
		start_deadline(call);
	return 0;
}

int weft_call_cancel(struct weft_client *client, struct weft_call_id id)
{
	struct rpc_call *call = slab_find(&client->calls, id_index(id.value));

	if (!call || call->id != id.value ||
	    (call->state != CALL_OPEN && call->state != CALL_DECIDED))
		return -ENOENT;
	call_abort(call, -ECANCELED);
	return 0;
}
