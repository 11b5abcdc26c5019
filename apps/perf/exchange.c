#include "common/alarm.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <errno.h>

/* Sleep ends late by up to this, so the rest of the time to a message's turn is spent polling. */
#define OVERSLEEP_NS 200000.0
#define LOOK_UP_NS   250000000U /* from a wait for answers */

struct slot {
	uint64_t started; /* or was due to */
	uint32_t length;
	uint32_t missing; /* bytes of its echo */
	bool busy;
};

struct exchange {
	struct batch batch;
	struct tally done;
	uint64_t start;
	uint64_t sent;
	uint32_t next_place;
	bool echoed;
	bool blocked;           /* until WEFT_EVENT_CAN_SEND */
	bool stirred;           /* by an event that is no answer */
	uint64_t seen_messages; /* when last checked for progress */
	uint64_t seen_ms;
	uint32_t idle_count;
	uint32_t idle[BENCH_MAX_DEPTH];
	struct slot slots[BENCH_MAX_DEPTH];
};

static int start_operation(struct exchange *exchange, uint32_t index, uint32_t *length)
{
	const struct batch *const batch = &exchange->batch;
	struct weft_worker *const worker = batch->client->worker;
	struct place *const place =
		&batch->places->at[batch->options->rewrite ? index : exchange->next_place];

	if (batch->options->rewrite)
		places_fill(batch->places, index, (uint8_t)exchange->sent);
	place->op.cookie = index;
	place->op.user_data = bench_ping(index, place->length);
	const int rc = batch->options->op == OP_PUT ? weft_put(worker, &place->op, NULL)
	                                            : weft_get(worker, &place->op, NULL);

	*length = place->length;
	if (rc == 0 && ++exchange->next_place == batch->places->count)
		exchange->next_place = 0;
	return rc;
}

/* Returns false if the slot stays idle. */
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
	       client_is_well(exchange->batch.client);
}

/*
 * Without pacing, the next message leaves before the clock is read. That keeps the reading off the
 * critical path, and since it both ends one sample and starts the next, no time goes uncounted.
 */
static void take_answer(struct exchange *exchange, uint32_t index)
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

static void take_echo(struct exchange *exchange, const struct weft_event *event)
{
	const uint32_t index = bench_ping_slot(event->user_data);
	struct slot *const slot = &exchange->slots[index];

	if (!slot->busy || event->length > slot->missing) {
		client_fail_operation(exchange->batch.client, -EPROTO);
		return;
	}
	slot->missing -= event->length;
	if (slot->missing == 0)
		take_answer(exchange, index);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct exchange *const exchange = arg;
	struct client *const client = exchange->batch.client;
	const bool succeeded = event->status == 0;

	if (succeeded && event->type == WEFT_EVENT_PUT_RECEIVED && event->cookie == ENTRY_ECHO) {
		take_echo(exchange, event);
	} else if (succeeded && event->type <= WEFT_EVENT_GET_DONE) {
		client->ops--;
		if (!exchange->echoed)
			take_answer(exchange, (uint32_t)event->cookie);
	} else if (event->type == WEFT_EVENT_CAN_SEND) {
		exchange->blocked = false;
	} else {
		exchange->stirred = true;
		client_on_event(worker, event, client);
	}
}

static void on_reply(void *arg, uint32_t index)
{
	take_answer(arg, index);
}

static void on_rpc_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct exchange *const exchange = arg;

	if (event->type == WEFT_EVENT_CAN_SEND)
		exchange->blocked = false;
	else
		client_on_event(worker, event, exchange->batch.client);
}

/* Operations and RPCs have deadlines, but an echo can be lost in silence. */
static void await_answers(struct exchange *exchange)
{
	struct client *const client = exchange->batch.client;

	if ((client_wait_for(client, LOOK_UP_NS) && !exchange->stirred) || !exchange->echoed)
		return;
	exchange->stirred = false;
	if (exchange->seen_ms == 0 || exchange->seen_messages != exchange->done.messages) {
		exchange->seen_messages = exchange->done.messages;
		exchange->seen_ms = clock_ms();
	} else if (clock_ms() - exchange->seen_ms > client_patience_ms(client)) {
		client_suffer(client, -ETIMEDOUT);
	}
}

static void settle(struct exchange *exchange, uint64_t doubts_before)
{
	struct client *const client = exchange->batch.client;

	if (exchange->batch.calls != NULL) {
		calls_settle(exchange->batch.calls);
		exchange->batch.calls->on_answer = NULL;
	}
	client_settle(client);
	if (exchange->echoed && !client->failed)
		client->maybe_delivered = doubts_before + exchange->sent - exchange->done.messages;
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

/* Start one message on an idle slot, or wait some of the time until it is due. */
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

/* N messages at a fixed rate take N intervals, the last one's included. */
static void wait_out_interval(const struct exchange *exchange)
{
	const uint64_t due = next_due(exchange);
	const uint64_t end = due < exchange->batch.deadline ? due : exchange->batch.deadline;
	uint64_t now;

	while ((now = ticks_now()) < end && client_is_well(exchange->batch.client))
		wait_toward(exchange->batch.client, now, end);
}

struct tally exchange_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct exchange exchange = {.batch = *batch, .echoed = wants_echo(batch->options)};
	const uint64_t doubts_before = client->maybe_delivered;

	for (uint32_t index = batch->options->depth; index > 0; index--)
		exchange.idle[exchange.idle_count++] = index - 1;
	if (batch->calls != NULL) {
		batch->calls->on_answer = on_reply;
		batch->calls->arg = &exchange;
	}
	weft_worker_set_handler(client->worker, batch->calls != NULL ? on_rpc_event : on_event,
	                        &exchange);
	exchange.start = ticks_now();
	while (exchange.done.messages < exchange.batch.limit && client_is_well(client)) {
		if (exchange.idle_count > 0 && may_send(&exchange))
			use_idle_slot(&exchange);
		else
			await_answers(&exchange);
	}
	wait_out_interval(&exchange);
	settle(&exchange, doubts_before);
	exchange.done.ticks = ticks_now() - exchange.start;
	weft_worker_set_handler(client->worker, client_on_event, client);
	return exchange.done;
}
