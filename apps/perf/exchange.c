/* The sending loop that times each message: for the lat test, --rate, calls and --selftest. */
#include "common/alarm.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <endian.h>
#include <errno.h>

/* A sleep can end this late, so poll for this long before a paced message is due. */
#define OVERSLEEP_NS  200000.0
#define ECHO_CHECK_NS 250000000U /* how often a wait for echoes checks for a timeout */

/* The state of one message in flight. There are `depth` slots. */
struct slot {
	struct exchange *exchange;
	uint64_t started; /* in ticks; with --rate, the time at which the message was due */
	uint32_t length;
	uint32_t missing; /* bytes of the echo that have not arrived yet */
	bool busy;
};

struct exchange {
	struct batch batch;
	struct totals done;
	uint64_t start;
	uint64_t sent;
	uint32_t next_buf;
	/* PATTERN_NEW: each slot has its own buffer; other patterns take the buffers in turn */
	bool new_bytes;
	/* a message is answered by an echo, not by its own completion */
	bool echoed;
	bool blocked;           /* a send returned -EAGAIN; cleared by WEFT_EVENT_CAN_SEND */
	bool had_other_event;   /* an event other than an answer arrived during the wait */
	uint64_t seen_messages; /* done.messages at the last check for a timeout */
	/* when done.messages was last seen to change */
	uint64_t seen_ms;
	uint32_t idle_count;
	/* a stack of the indices of the idle slots */
	uint32_t idle[BENCH_MAX_DEPTH];
	struct slot slots[BENCH_MAX_DEPTH];
};

static void on_answer(struct exchange *exchange, uint32_t index);

static void on_call_done(const struct weft_outcome *outcome, void *arg)
{
	const struct slot *const slot = arg;
	struct exchange *const exchange = slot->exchange;
	struct client *const client = exchange->batch.client;
	const uint32_t index = (uint32_t)(slot - exchange->slots);

	client->ops--;
	if (outcome->status != 0 || outcome->result != 0) {
		client_message_lost(client, outcome->status != 0 ? outcome->status : -EPROTO);
		client->maybe_delivered +=
			!client->failed && outcome->delivery == WEFT_MAYBE_DELIVERED;
		return;
	}
	if (exchange->new_bytes && outcome->length > 0)
		msg_bufs_consume(exchange->batch.bufs, index);
	on_answer(exchange, index);
}

/* Start a call whose data or reply, or both, are the memory of @p op. */
static int start_call(struct exchange *exchange, uint32_t index, const struct weft_op *op)
{
	const struct options *const options = exchange->batch.options;
	const uint64_t offset = htole64(op->offset);
	struct weft_call call = {.size = sizeof(call),
	                         .flags = WEFT_CALL_FAIL_FAST,
	                         .conflicts = WEFT_CONFLICTS_NONE,
	                         .request = &offset,
	                         .request_length = offset != 0 ? sizeof(offset) : 0,
	                         .done = on_call_done,
	                         .arg = &exchange->slots[index]};

	if (options->op == OP_CALL) {
		call.data = op->addr;
		call.data_length = (uint32_t)op->length;
		call.data_iov = op->iov;
		call.data_iov_count = op->iov_count;
	}
	if (options->op == OP_FETCH || options->test == TEST_LAT) {
		call.reply = op->addr;
		call.reply_length = (uint32_t)op->length;
		call.reply_iov = op->iov;
		call.reply_iov_count = op->iov_count;
	}
	exchange->slots[index].exchange = exchange;
	return weft_call_start(exchange->batch.client->caller, &call, NULL);
}

static int start_operation(struct exchange *exchange, uint32_t index, uint32_t *length)
{
	const struct batch *const batch = &exchange->batch;
	struct weft_worker *const worker = batch->client->worker;
	struct msg_buf *const buf =
		&batch->bufs->at[exchange->new_bytes ? index : exchange->next_buf];

	/* The slot's last message has been answered, so the server has all of its bytes. */
	if (exchange->new_bytes && (batch->options->op == OP_PUT || batch->options->op == OP_CALL))
		msg_bufs_rewrite(batch->bufs, index);
	buf->op.cookie = index;
	buf->op.user_data = bench_ping(index, buf->length);
	const int rc = batch->options->op == OP_PUT   ? weft_put(worker, &buf->op, NULL)
	               : batch->options->op == OP_GET ? weft_get(worker, &buf->op, NULL)
	                                              : start_call(exchange, index, &buf->op);

	*length = buf->length;
	if (rc == 0 && ++exchange->next_buf == batch->bufs->count)
		exchange->next_buf = 0;
	return rc;
}

/* Send the next message from slot @p index. Returns false if nothing was sent. */
static bool send_message(struct exchange *exchange, uint32_t index)
{
	struct calls *const calls = exchange->batch.calls;
	struct client *const client = exchange->batch.client;
	uint32_t length = calls != NULL ? calls->size : 0;
	const int rc = calls != NULL ? calls_start(calls, index)
	                             : start_operation(exchange, index, &length);

	if (rc < 0) {
		if (rc == -EAGAIN)
			exchange->blocked = true;
		else
			client_fail_operation(client, rc);
		return false;
	}
	weft_flush(client->worker);
	client->ops++;
	exchange->sent++;
	exchange->slots[index].length = length;
	exchange->slots[index].missing = length;
	exchange->slots[index].busy = true;
	return true;
}

static bool may_send(const struct exchange *exchange)
{
	return exchange->sent < exchange->batch.limit && !exchange->blocked &&
	       client_is_ok(exchange->batch.client);
}

/*
 * Record an answered message, and reuse its slot. Without --rate, the next message is sent before
 * the clock is read, which keeps the clock off the critical path. That one reading ends a sample
 * and starts the next, so no time goes uncounted.
 */
static void on_answer(struct exchange *exchange, uint32_t index)
{
	struct slot *const slot = &exchange->slots[index];
	const uint32_t length = slot->length;

	if (exchange->batch.interval != 0 || !may_send(exchange) ||
	    !send_message(exchange, index)) {
		slot->busy = false;
		exchange->idle[exchange->idle_count++] = index;
	}
	const uint64_t now = ticks_now();

	if (exchange->batch.samples != NULL)
		samples_add(exchange->batch.samples, now > slot->started ? now - slot->started : 0);
	slot->started = now;
	exchange->done.messages++;
	exchange->done.bytes += length;
	if (now >= exchange->batch.deadline)
		exchange->batch.limit = exchange->sent;
}

static void on_echo(struct exchange *exchange, const struct weft_event *event)
{
	const uint32_t index = bench_ping_slot(event->user_data);
	struct slot *const slot = &exchange->slots[index];

	if (!slot->busy || event->length > slot->missing) {
		client_fail_operation(exchange->batch.client, -EPROTO);
		return;
	}
	if (exchange->new_bytes)
		payload_read(exchange->batch.client->echo_sink + event->offset, event->length);
	slot->missing -= event->length;
	if (slot->missing == 0)
		on_answer(exchange, index);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct exchange *const exchange = arg;
	struct client *const client = exchange->batch.client;
	const bool succeeded = event->status == 0;

	if (succeeded && event->type == WEFT_EVENT_PUT_RECEIVED && event->cookie == ENTRY_ECHO) {
		on_echo(exchange, event);
	} else if (succeeded && event->type <= WEFT_EVENT_GET_DONE) {
		client->ops--;
		if (exchange->new_bytes && event->type == WEFT_EVENT_GET_DONE)
			msg_bufs_consume(exchange->batch.bufs, (uint32_t)event->cookie);
		if (!exchange->echoed)
			on_answer(exchange, (uint32_t)event->cookie);
	} else if (event->type == WEFT_EVENT_CAN_SEND) {
		exchange->blocked = false;
	} else {
		exchange->had_other_event = true;
		client_on_event(worker, event, client);
	}
}

static void on_reply(void *arg, uint32_t index)
{
	on_answer(arg, index);
}

static void on_rpc_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct exchange *const exchange = arg;

	if (event->type == WEFT_EVENT_CAN_SEND)
		exchange->blocked = false;
	else
		client_on_event(worker, event, exchange->batch.client);
}

/* Wait for events. Operations and RPCs time out by themselves, but an echo needs a timeout here. */
static void await_answers(struct exchange *exchange)
{
	struct client *const client = exchange->batch.client;

	if ((client_wait_for(client, ECHO_CHECK_NS) && !exchange->had_other_event) ||
	    !exchange->echoed)
		return;
	exchange->had_other_event = false;
	if (exchange->seen_ms == 0 || exchange->seen_messages != exchange->done.messages) {
		exchange->seen_messages = exchange->done.messages;
		exchange->seen_ms = clock_ms();
	} else if (clock_ms() - exchange->seen_ms > client_timeout_ms(client)) {
		client_message_lost(client, -ETIMEDOUT);
	}
}

static void finish_pass(struct exchange *exchange, uint64_t maybe_delivered_before)
{
	struct client *const client = exchange->batch.client;

	if (exchange->batch.calls != NULL) {
		calls_drain(exchange->batch.calls);
		exchange->batch.calls->on_answer = NULL;
	}
	client_drain(client);
	if (exchange->echoed && !client->failed)
		client->maybe_delivered =
			maybe_delivered_before + exchange->sent - exchange->done.messages;
}

static uint64_t next_due(const struct exchange *exchange)
{
	return exchange->start + (uint64_t)((double)exchange->sent * exchange->batch.interval);
}

static void wait_toward(struct client *client, uint64_t now, uint64_t then)
{
	const double ns = (double)(then - now) / ticks_per_ns();

	client_wait_for(client, ns > OVERSLEEP_NS ? (uint64_t)(ns - OVERSLEEP_NS) : 0);
}

/* Send the next message from an idle slot if it is due; otherwise wait for part of the time. */
static void use_idle_slot(struct exchange *exchange)
{
	const uint64_t now = ticks_now();
	const uint64_t due = exchange->batch.interval != 0 ? next_due(exchange) : now;
	const uint32_t index = exchange->idle[exchange->idle_count - 1];

	if (exchange->sent > 0 && due >= exchange->batch.deadline) {
		exchange->batch.limit = exchange->sent;
	} else if (now < due) {
		wait_toward(exchange->batch.client, now, due);
	} else if (send_message(exchange, index)) {
		exchange->slots[index].started = due;
		exchange->idle_count--;
	}
}

/*
 * With --rate, wait for the end of the last message's interval, so that N messages take N
 * intervals.
 */
static void wait_last_interval(const struct exchange *exchange)
{
	const uint64_t due = next_due(exchange);
	const uint64_t end = due < exchange->batch.deadline ? due : exchange->batch.deadline;
	uint64_t now;

	while ((now = ticks_now()) < end && client_is_ok(exchange->batch.client))
		wait_toward(exchange->batch.client, now, end);
}

struct totals exchange_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct exchange exchange = {
		.batch = *batch,
		.new_bytes = batch->options->pattern == PATTERN_NEW,
		.echoed = wants_echo(batch->options),
	};
	const uint64_t maybe_delivered_before = client->maybe_delivered;

	for (uint32_t index = batch->depth; index > 0; index--)
		exchange.idle[exchange.idle_count++] = index - 1;
	if (batch->calls != NULL) {
		batch->calls->on_answer = on_reply;
		batch->calls->arg = &exchange;
	}
	weft_worker_set_handler(client->worker, batch->calls != NULL ? on_rpc_event : on_event,
	                        &exchange);
	exchange.start = ticks_now();
	while (exchange.done.messages < exchange.batch.limit && client_is_ok(client)) {
		if (exchange.idle_count > 0 && may_send(&exchange))
			use_idle_slot(&exchange);
		else
			await_answers(&exchange);
	}
	wait_last_interval(&exchange);
	finish_pass(&exchange, maybe_delivered_before);
	exchange.done.ticks = ticks_now() - exchange.start;
	weft_worker_set_handler(client->worker, client_on_event, client);
	return exchange.done;
}
