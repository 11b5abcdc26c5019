#include "tests/sim/cells.h"

#include <stdlib.h>

struct fixture fixture;

static void free_server_job(int status, void *arg)
{
	struct server_job *server_job = arg;

	(void)status;
	fixture.server_jobs--;
	free(server_job->memory);
	free(server_job);
}

/*
 * Calls for one cell are made one at a time, so a serial lower than the stored one is a late write.
 */
static void execute(struct server_job *server_job)
{
	const uint32_t room = server_job->request->reply_room;

	if (server_job->whole) {
		fixture.records[server_job->order.serial].runs++;
		if (server_job->order.cell < CELLS) {
			assert_true(fixture.cells[server_job->order.cell] <=
			            server_job->order.serial);
			fixture.cells[server_job->order.cell] = server_job->order.serial;
		}
	}
	pattern_fill(span_of(server_job->memory, room), server_job->order.serial, 0);
	assert_int_equal(weft_request_reply(server_job->request, -(int32_t)server_job->order.serial,
	                                    server_job->memory, room, free_server_job, server_job),
	                 0);
}

static void pulled(int status, void *arg)
{
	struct server_job *server_job = arg;

	server_job->whole = status == 0;
	assert_true(status ||
	            pattern_holds(span_of(server_job->memory, server_job->request->data_length),
	                          server_job->order.serial, 0));
	if (fixture.holds && fixture.held_count < MAX_HELD)
		fixture.held[fixture.held_count++] = server_job;
	else
		execute(server_job);
}

static void misuse_before_pull(struct server_job *server_job)
{
	struct weft_request *request = server_job->request;
	const uint32_t length = request->data_length;

	assert_int_equal(
		weft_request_pull(request, server_job->memory, length - 1, pulled, server_job),
		-EMSGSIZE);
	assert_int_equal(weft_request_pull(request, NULL, length, pulled, server_job), -EINVAL);
	assert_int_equal(weft_request_pull(request, server_job->memory, length, NULL, NULL),
	                 -EINVAL);
	assert_int_equal(weft_request_reply(request, 0, NULL, 1, free_server_job, server_job),
	                 -EINVAL);
}

static void misuse_during_pull(struct server_job *server_job)
{
	struct weft_request *request = server_job->request;

	assert_int_equal(weft_request_pull(request, server_job->memory, request->data_length,
	                                   pulled, server_job),
	                 -EALREADY);
	assert_int_equal(weft_request_reply(request, 0, NULL, 0, free_server_job, server_job),
	                 -EBUSY);
}

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	struct server_job *server_job = malloc(sizeof(*server_job));

	(void)arg;
	assert_int_equal(request->length, sizeof(struct order));
	assert_int_equal(request->data == NULL, request->data_length > WEFT_RPC_EAGER_DATA);
	*server_job = (struct server_job){
		.request = request,
		.order = *(const struct order *)request->bytes,
		.memory = malloc(MAX_OF(request->data_length, request->reply_room) + 1)};
	request->context = server_job;
	fixture.server_jobs++;
	fixture.records[server_job->order.serial].worker = weft_worker_index(worker);
	fixture.runs_on[weft_worker_index(worker)]++;
	if (fixture.misuses)
		misuse_before_pull(server_job);
	assert_int_equal(weft_request_pull(request, server_job->memory, request->data_length,
	                                   pulled, server_job),
	                 0);
	if (fixture.misuses)
		misuse_during_pull(server_job);
}

void release(uint32_t index)
{
	struct server_job *server_job = fixture.held[index];

	fixture.held[index] = fixture.held[--fixture.held_count];
	execute(server_job);
}

void release_all(void)
{
	fixture.holds = false;
	while (fixture.held_count)
		release(0);
}

static void on_abandon(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const struct server_job *server_job = request->context;

	(void)worker;
	(void)arg;
	assert_true(request->abandoned && server_job->request == request);
	fixture.abandons++;
}

void serve_on(const struct node *node, uint32_t worker)
{
	const struct weft_service_opts opts = {.size = sizeof(opts),
	                                       .service = SERVICE,
	                                       .on_request = on_request,
	                                       .on_abandon = on_abandon};

	assert_int_equal(weft_service_open(node_worker(node, worker), &opts), 0);
}

struct node *serving(struct node *node)
{
	for (uint32_t i = 0; i < node->config.opts.workers; i++)
		serve_on(node, i);
	return node;
}

struct weft_client *client_of(const struct node *node, struct weft_nid server,
                              struct weft_client_opts opts)
{
	struct weft_client *client;

	opts.size = sizeof(opts);
	opts.service = SERVICE;
	opts.server.nid = server;
	assert_int_equal(weft_client_open(node_worker(node, 0), &opts, &client), 0);
	return client;
}

void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct record *record = arg;

	assert_int_equal(record->callbacks++, 0);
	record->outcome = *outcome;
	fixture.open--;
	if (!outcome->status) {
		assert_int_equal(outcome->result, -(int32_t)record->order.serial);
		assert_int_equal(outcome->length, record->reply.length);
		assert_true(record->runs && pattern_holds(record->reply, record->order.serial, 0));
	}
	/* Overwrite the buffers, so that any later access by the library shows. */
	pattern_fill(record->data, CANARY, 0);
	pattern_fill(record->reply, CANARY, 0);
}

struct record *start_call(struct weft_client *client, uint32_t cell, struct weft_call call)
{
	struct record *record = &fixture.records[++fixture.count];

	assert_in_range(fixture.count, 1, MAX_CALLS - 1);
	*record = (struct record){.order = {fixture.count, cell},
	                          .data = world_keep(memory_plain(call.data_length, 0)),
	                          .reply = world_keep(memory_plain(call.reply_length, 0))};
	pattern_fill(record->data, fixture.count, 0);
	call.size = sizeof(call);
	call.request = &record->order;
	call.request_length = sizeof(record->order);
	call.data = record->data.base;
	call.reply = record->reply.base;
	call.done = on_outcome;
	call.arg = record;
	assert_int_equal(weft_call_start(client, &call, &record->id), 0);
	assert_int_equal(record->callbacks, 0);
	fixture.open++;
	return record;
}

void assert_outcome(const struct record *record, int status, enum weft_delivery delivery,
                    uint32_t runs)
{
	UNTIL(record->callbacks);
	assert_int_equal(record->outcome.status, status);
	assert_int_equal(record->outcome.delivery, delivery);
	assert_int_equal(record->runs, runs);
}

void succeeds(const struct record *record)
{
	assert_outcome(record, 0, WEFT_DELIVERED, 1);
}

int open_fixture(void **state)
{
	memset(&fixture, 0, sizeof(fixture));
	return scenario_open(state);
}

int close_fixture(void **state)
{
	release_all();
	world_settle();
	for (const struct record *record = fixture.records + 1;
	     record <= fixture.records + fixture.count; record++) {
		assert_true(!record->callbacks || pattern_holds(record->reply, CANARY, 0));
		assert_true(record->outcome.delivery != WEFT_NEVER_SENT || !record->runs);
	}
	scenario_close(state);
	assert_int_equal(fixture.open + fixture.server_jobs, 0);
	return 0;
}
