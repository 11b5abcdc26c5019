/* The test service of service.h: building and checking messages, and both ends of a connection. */
#include "tests/rpcrdma/service.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "engine/rpcrdma/wire.h"
#include "tests/fabric/random.h"
#include "tests/fabric/sim.h"

static struct party parties[BED_ENGINES];
static struct test_call *test_calls;
static uint32_t xids_used;

/* ---- Messages ---- */

uint32_t form_length(struct form form)
{
	return form.head + xdr_padded(form.item) + form.tail;
}

static uint8_t *make_message(uint32_t xid, enum rpc_direction direction, struct form form)
{
	const uint32_t words = form_length(form) / XDR_UNIT;
	uint32_t *message = sim_allocate_raw(form_length(form));

	for (uint32_t i = 0; i < words; i++)
		message[i] = (i + 1) * 0x9e3779b1U ^ (2 * xid + direction) * 0x85ebca6bU;
	message[0] = htonl(xid);
	message[1] = htonl(direction);
	memset((uint8_t *)message + form.head + form.item, 0, xdr_padded(form.item) - form.item);
	return (uint8_t *)message;
}

static struct order with_defaults(struct order order)
{
	order.call.head = MAX_OF(order.call.head, MIN_HEAD);
	order.reply.head = MAX_OF(order.reply.head, PLAIN_REPLY);
	order.fragments = MAX_OF(order.fragments, 1U);
	return order;
}

uint8_t *service_call_bytes(uint32_t xid, struct order order)
{
	order = with_defaults(order);

	uint8_t *message = make_message(xid, RPC_CALL, order.call);

	memcpy(message + RPC_MIN_BYTES, (struct form[]){order.call, order.reply},
	       2 * sizeof(struct form));
	return message;
}

uint8_t *service_reply_bytes(uint32_t xid, struct form form)
{
	return make_message(xid, RPC_REPLY, form);
}

/* ---- Memory ---- */

/* Allocate from the worker's pool, or from the heap if @p worker is NULL or its pool is empty. */
static void *take_memory(struct weft_worker *worker, size_t length)
{
	void *memory;

	return worker && length && weft_buf_alloc(worker, length, &memory) == 0
	               ? memory
	               : sim_allocate_raw(length);
}

static void give_memory(struct weft_worker *worker, void *memory)
{
	if (!worker || weft_buf_free(worker, memory) != 0)
		free(memory);
}

/* Allocate @p count uneven fragments, and fill them from @p bytes unless that is NULL. */
static void scatter(struct weft_worker *worker, struct iovec *iov, uint32_t count,
                    const uint8_t *bytes, uint32_t length)
{
	for (uint32_t at = 0; count; count--, iov++) {
		iov->iov_len = count == 1 ? length - at : (length - at) / (count + 1);
		iov->iov_base = take_memory(worker, iov->iov_len);
		if (bytes)
			memcpy(iov->iov_base, bytes + at, iov->iov_len);
		at += (uint32_t)iov->iov_len;
	}
}

static uint8_t *gather(const struct iovec *iov, uint32_t length)
{
	const struct span span = span_of_iov(iov, length);
	uint8_t *bytes = sim_allocate_raw(length);

	span_read(bytes, &span);
	return bytes;
}

static void end_callback(struct party *party)
{
	if (party->meddle)
		party->meddle(party);
}

/* ---- Answering ---- */

struct lent_reply {
	struct party *party;
	struct weft_worker *worker;
	uint32_t count;
	struct iovec iov[WEFT_RPCRDMA_MAX_IOV];
};

static void on_sent(int status, void *arg)
{
	struct lent_reply *lent = arg;

	lent->party->replies_lent--;
	lent->party->last_sent = status;
	while (lent->count)
		give_memory(lent->worker, lent->iov[--lent->count].iov_base);
	end_callback(lent->party);
	free(lent);
}

static struct form check_request(const struct weft_rpcrdma_request *request)
{
	uint8_t *call = gather(request->iov, request->length);
	size_t length = 0;
	struct form forms[2];

	for (uint32_t i = 0; i < request->iov_count; i++)
		length += request->iov[i].iov_len;
	assert_int_equal(length, request->length);
	assert_true(length >= MIN_HEAD);
	memcpy(forms, call + RPC_MIN_BYTES, sizeof(forms));
	assert_int_equal(form_length(forms[0]), length);

	uint8_t *expected = service_call_bytes(request->xid,
	                                       (struct order){.call = forms[0], .reply = forms[1]});

	assert_true(memcmp(call, expected, length) == 0);
	free(expected);
	free(call);
	return forms[1];
}

static void answer(struct party *party, struct weft_rpcrdma_request *request)
{
	const struct form form = check_request(request);
	uint8_t *bytes = service_reply_bytes(request->xid, form);
	struct lent_reply *lent = sim_allocate_raw(sizeof(*lent));
	const struct weft_rpcrdma_item result = {form.head, form.item};

	*lent = (struct lent_reply){.party = party,
	                            .worker = party->pooled ? party->conn_worker : NULL,
	                            .count = 1 + request->xid % WEFT_RPCRDMA_MAX_IOV};
	scatter(lent->worker, lent->iov, lent->count, bytes, form_length(form));
	free(bytes);

	const struct weft_rpcrdma_reply reply = {.size = sizeof(reply),
	                                         .iov = lent->iov,
	                                         .iov_count = lent->count,
	                                         .results = &result,
	                                         .result_count = 1,
	                                         .done = on_sent,
	                                         .arg = lent};

	party->replies_lent++;
	assert_int_equal(weft_rpcrdma_answer(request, &reply), 0);
}

static void on_request(struct weft_rpcrdma_request *request, void *arg)
{
	struct party *party = arg;

	party->requests++;
	assert_true(party->held_count < MAX_HELD);
	if (party->holds)
		party->held[party->held_count++] = request;
	else
		answer(party, request);
	end_callback(party);
}

struct weft_rpcrdma_request *party_take(struct party *party)
{
	WAIT_FOR(party->held_count);

	struct weft_rpcrdma_request *oldest = party->held[0];

	party->held_count--;
	for (uint32_t i = 0; i < party->held_count; i++)
		party->held[i] = party->held[i + 1];
	return oldest;
}

void party_answer(struct party *party)
{
	party->holds = false;
	while (party->held_count)
		answer(party, party->held[--party->held_count]);
}

/* ---- Calling ---- */

static void check_reply(const struct test_call *test_call)
{
	const struct form form = test_call->order.reply;
	const uint32_t placed = test_call->order.result_room ? form.item : 0;
	const uint32_t after = form.head + xdr_padded(placed);
	uint8_t *expected = service_reply_bytes(test_call->order.xid, form);

	assert_int_equal(test_call->outcome.delivery, WEFT_DELIVERED);
	assert_int_equal(test_call->outcome.result_length, placed);
	assert_int_equal(test_call->outcome.reply_length, form_length(form) - xdr_padded(placed));

	uint8_t *reply = gather(test_call->reply_iov, test_call->outcome.reply_length);

	assert_true(memcmp(reply, expected, form.head) == 0);
	assert_true(memcmp(test_call->result, expected + form.head, placed) == 0);
	assert_true(memcmp(reply + form.head, expected + after, form_length(form) - after) == 0);
	free(reply);
	free(expected);
}

static void free_memory(struct test_call *test_call)
{
	for (uint32_t i = 0; i < test_call->order.fragments; i++) {
		give_memory(test_call->worker, test_call->iov[i].iov_base);
		give_memory(test_call->worker, test_call->reply_iov[i].iov_base);
	}
	give_memory(test_call->worker, test_call->result);
}

static void on_outcome(const struct weft_rpcrdma_outcome *outcome, void *arg)
{
	struct test_call *test_call = arg;

	assert_false(test_call->ended || test_call->refusal);
	assert_int_equal(outcome->xid, test_call->order.xid);
	test_call->ended = true;
	test_call->outcome = *outcome;
	test_call->party->calls_open--;
	if (outcome->status == 0)
		check_reply(test_call);
	else
		test_call->party->calls_failed++;
	free_memory(test_call);
	end_callback(test_call->party);
}

struct test_call *test_call_start(struct party *party, struct order order)
{
	struct test_call *test_call = sim_allocate_raw(sizeof(*test_call));

	order = with_defaults(order);
	order.xid = order.xid ? order.xid : ++xids_used;
	*test_call = (struct test_call){.next = test_calls,
	                                .party = party,
	                                .worker = order.pooled ? party->conn_worker : NULL,
	                                .order = order,
	                                .refusal = -EINPROGRESS};
	test_calls = test_call;

	uint8_t *bytes = service_call_bytes(order.xid, order);
	const uint32_t room = form_length(order.reply) + (uint32_t)order.spare_room -
	                      (order.result_room ? xdr_padded(order.reply.item) : 0);

	scatter(test_call->worker, test_call->iov, order.fragments, bytes, form_length(order.call));
	scatter(test_call->worker, test_call->reply_iov, order.fragments, NULL, room);
	test_call->result = take_memory(test_call->worker, order.result_room);
	free(bytes);

	const struct weft_rpcrdma_call call = {.size = sizeof(call),
	                                       .flags = order.retry ? WEFT_RPCRDMA_RETRY : 0,
	                                       .iov = test_call->iov,
	                                       .reply_iov = test_call->reply_iov,
	                                       .iov_count = order.fragments,
	                                       .reply_iov_count = order.fragments,
	                                       .argument = {order.call.head, order.call.item},
	                                       .result = test_call->result,
	                                       .result_room = order.result_room,
	                                       .timeout_ms = order.timeout_ms,
	                                       .done = on_outcome,
	                                       .arg = test_call};

	test_call->refusal = weft_rpcrdma_call_start(party->conn, &call);
	party->calls_open += !test_call->refusal;
	if (test_call->refusal)
		free_memory(test_call);
	return test_call;
}

void test_call_ends(const struct test_call *test_call, int status, enum weft_delivery delivery)
{
	assert_int_equal(test_call->refusal, 0);
	WAIT_FOR(test_call->ended);
	assert_int_equal(test_call->outcome.status, status);
	assert_int_equal(test_call->outcome.delivery, delivery);
}

void test_call_succeeds(const struct test_call *test_call)
{
	test_call_ends(test_call, 0, WEFT_DELIVERED);
}

/* A length that is mostly short, often near an inline threshold, and sometimes long. */
static uint32_t random_length(struct sim_random *random, uint32_t longest)
{
	if (sim_chance(random, 50))
		return sim_below(random, 3) * sim_below(random, 64);
	return sim_below(random, sim_chance(random, 70) ? 5000 : longest + 1);
}

static struct form random_form(struct sim_random *random, uint32_t longest)
{
	const uint32_t most_besides = sim_chance(random, 75) ? 20 : 2000;

	return (struct form){.head = XDR_UNIT * sim_below(random, most_besides),
	                     .item = random_length(random, longest),
	                     .tail = XDR_UNIT * sim_below(random, most_besides)};
}

struct order order_random(struct sim_random *random, uint32_t longest)
{
	struct order order = {.call = random_form(random, longest)};

	order.reply = random_form(random, longest);
	if (sim_chance(random, 60))
		order.result_room = order.reply.item + random_length(random, 5000);
	order.result_room = MIN_OF(order.result_room, MIB);
	order.spare_room = (int32_t)random_length(random, 5000);
	order.fragments = 1 + sim_below(random, WEFT_RPCRDMA_MAX_IOV);
	order.pooled = sim_chance(random, 50);
	return order;
}

/* ---- Parties ---- */

static int on_accept(struct weft_worker *worker, struct weft_rpcrdma_conn *conn, void **arg)
{
	struct party *party = *arg;

	if (party->rejects)
		return -EACCES;
	party->conn = conn;
	party->conn_worker = worker;
	return 0;
}

static void on_state(struct weft_rpcrdma_conn *conn, int status, void *arg)
{
	struct party *party = arg;

	if (conn == party->conn)
		party->is_open = status == 0;
	if (status == 0) {
		party->openings++;
	} else {
		party->closings++;
		party->last_closing = status;
	}
	if (status && party->listens) {
		weft_rpcrdma_close(conn);
		if (conn == party->conn)
			party->conn = NULL;
	}
	end_callback(party);
}

static struct party *party_start(uint32_t number, uint32_t listener, struct party_config config)
{
	struct party *party = &parties[number];

	assert_null(party->engine);
	*party = (struct party){.number = number,
	                        .engine = bed_start(number, config.engine),
	                        .opts = config.rpc,
	                        .listens = number == listener};
	party->worker = party->conn_worker = weft_engine_worker(party->engine, 0);
	party->opts.size = sizeof(party->opts);
	party->opts.nid = bed_nid(listener);
	party->opts.on_accept = on_accept;
	party->opts.on_state = on_state;
	party->opts.on_request = on_request;
	party->opts.arg = party;
	return party;
}

struct party *party_listen(uint32_t number, struct party_config config)
{
	struct party *party = party_start(number, number, config);
	struct weft_error error;

	if (weft_rpcrdma_listen(party->engine, &party->opts, &error) != 0)
		fail_msg("%s", error.text);
	return party;
}

struct party *party_connect(uint32_t number, uint32_t to, struct party_config config)
{
	struct party *party = party_start(number, to, config);
	struct weft_error error;

	if (weft_rpcrdma_connect(party->worker, &party->opts, &party->conn, &error) != 0)
		fail_msg("%s", error.text);
	return party;
}

void party_stop(struct party *party, uint32_t grace_ms)
{
	bed_stop(party->number, grace_ms);
	party->engine = NULL;
	party->held_count = 0;
	assert_int_equal(party->calls_open, 0);
	assert_int_equal(party->replies_lent, 0);
}

void party_hang_up(struct party *party)
{
	weft_rpcrdma_close(party->conn);
	party->conn = NULL;
	party->is_open = false;
}

struct weft_rpcrdma_info party_info(const struct party *party)
{
	struct weft_rpcrdma_info info = {.size = sizeof(info)};

	assert_int_equal(weft_rpcrdma_conn_info(party->conn, &info), 0);
	return info;
}

struct weft_stats party_stats(const struct party *party)
{
	struct weft_stats stats = {.size = sizeof(stats)};

	assert_int_equal(weft_worker_stats(party->conn_worker, &stats), 0);
	return stats;
}

void party_settles(const struct party *party)
{
	WAIT_FOR(!party->calls_open && !party->replies_lent && !party_stats(party).buffers);
}

int service_open(void **state)
{
	(void)state;
	xids_used = 0;
	bed_open();
	return 0;
}

int service_close(void **state)
{
	(void)state;
	for (struct party *party = parties; party < parties + BED_ENGINES; party++)
		if (party->engine)
			party_stop(party, 0);
	while (test_calls) {
		struct test_call *next = test_calls->next;

		free(test_calls);
		test_calls = next;
	}
	bed_close();
	return 0;
}
