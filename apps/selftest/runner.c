/* Runs the RPC loops of selftest's client role. */
#include "selftest/runner.h"

#include "common/alarm.h"
#include "selftest/call.h"

#include <errno.h>
#include <stdlib.h>

/* The delay after an unanswered RPC, so that a loop to an unreachable server does not spin. */
#define PAUSE_MS 100U
/*
 * How long a forced stop lets RPCs finish before it cancels them. Cancelling a transfer can close
 * its connection, which the console may be using.
 */
#define GRACE_MS 500U

enum test_state {
	TEST_RUNNING,
	TEST_STOPPING,
	TEST_ABORTING,
};

/* A sequence of RPCs to one server, with one in flight at a time. */
struct loop {
	struct st_call call;
	struct st_waiter waiter;
	struct st_handler pause;
	struct st_share *share;
	uint32_t left; /* RPCs still to send; unused if the test is endless */
	uint8_t *sink;
};

/* The loops of one test on one worker. */
struct st_share {
	struct list link;
	struct st_test *test;
	struct st_runner *runner;
	struct loop *loops;
	uint32_t loop_count;
	/* loops that have not ended yet */
	uint32_t active;
};

struct st_test {
	struct st_test_spec spec;
	_Atomic uint32_t *errors;
	_Atomic uint32_t state; /* enum test_state; written by the controller */
	_Atomic uint32_t active;
	struct loop *loops;
	uint32_t loop_count;
	uint32_t share_count;
	struct st_share shares[];
};

static bool is_stopping(const struct st_test *test)
{
	return atomic_load_explicit(&test->state, memory_order_relaxed) != TEST_RUNNING;
}

/* End a loop. Once `active` reaches zero, the controller may free the test at any moment. */
static void end_loop(struct loop *loop)
{
	struct st_share *const share = loop->share;
	struct weft_worker *const controller = share->runner->controller;

	if (--share->active == 0)
		list_remove(&share->link);
	if (atomic_fetch_sub(&share->test->active, 1) == 1)
		weft_wake(controller);
}

/* Count a finished RPC. Returns whether the loop sends another. */
static bool count_rpc(struct loop *loop, bool failed)
{
	struct st_test *const test = loop->share->test;
	const bool endless = test->spec.loops > INT32_MAX;

	if (failed)
		atomic_fetch_add_explicit(test->errors, 1, memory_order_relaxed);
	return (endless || --loop->left > 0) && !(failed && test->spec.stop_on_error) &&
	       !is_stopping(test);
}

static void on_rpc_failed(struct loop *loop, int status)
{
	struct st_runner *const runner = loop->share->runner;

	if (status == -ESHUTDOWN || (status == -ECANCELED && is_stopping(loop->share->test))) {
		end_loop(loop);
		return;
	}
	st_count(runner->counters, status == -ETIMEDOUT ? ST_RPCS_EXPIRED : ST_RPC_ERRORS, 1);
	if (!count_rpc(loop, true) || alarm_set(runner->worker, ST_ANSWER_PORTAL,
	                                        st_cookie(&loop->pause), PAUSE_MS, NULL) < 0)
		end_loop(loop);
}

static bool attempt(struct st_waiter *waiter)
{
	struct loop *const loop = CONTAINER_OF(waiter, struct loop, waiter);
	struct st_runner *const runner = loop->share->runner;

	if (is_stopping(loop->share->test)) {
		end_loop(loop);
		return true;
	}
	if (st_call_reads(&loop->call)) {
		loop->sink = st_sink_alloc(&runner->queue, waiter->bucket,
		                           loop->call.request.brw.length);
		if (loop->sink == NULL)
			return false;
		loop->call.bulk = loop->sink;
	}
	const int rc = st_call_start(&loop->call);

	if (rc == 0) {
		st_count(runner->counters, ST_RPCS_SENT, 1);
		return true;
	}
	st_sink_free(&runner->queue, waiter->bucket, &loop->sink);
	if (rc != -EAGAIN)
		on_rpc_failed(loop, rc);
	return rc != -EAGAIN;
}

static void on_pause_end(struct st_handler *handler, const struct weft_event *event)
{
	struct loop *const loop = CONTAINER_OF(handler, struct loop, pause);

	(void)event;
	st_queue_submit(&loop->share->runner->queue, &loop->waiter);
}

static void on_rpc_done(struct st_call *call)
{
	struct loop *const loop = CONTAINER_OF(call, struct loop, call);
	struct st_queue *const queue = &loop->share->runner->queue;

	/* Let waiting RPCs have the freed sink before this loop asks for one again. */
	st_sink_free(queue, loop->waiter.bucket, &loop->sink);
	st_queue_resume(queue);
	if (call->status != 0)
		on_rpc_failed(loop, call->status);
	else if (count_rpc(loop, call->reply_status != 0))
		st_queue_submit(queue, &loop->waiter);
	else
		end_loop(loop);
}

static bool must_abort(const struct st_share *share)
{
	return atomic_load(&share->test->state) == TEST_ABORTING;
}

static void on_grace_end(struct st_handler *handler, const struct weft_event *event)
{
	struct st_runner *const runner = CONTAINER_OF(handler, struct st_runner, grace);

	(void)event;
	runner->in_grace = false;
	list_for_each (node, &runner->running) {
		struct st_share *const share = CONTAINER_OF(node, struct st_share, link);

		for (uint32_t i = 0; i < share->loop_count && must_abort(share); i++)
			st_call_abort(&share->loops[i].call, -ECANCELED);
	}
}

static void start_share(struct st_runner *runner, struct st_share *share)
{
	/* Read this first: the controller may free the share once its last loop is submitted. */
	struct loop *const end = share->loops + share->loop_count;

	share->active = share->loop_count;
	list_append(&runner->running, &share->link);
	for (struct loop *loop = share->loops; loop < end; loop++) {
		loop->left = share->test->spec.loops;
		st_queue_submit(&runner->queue, &loop->waiter);
	}
}

void st_runner_on_wake(struct st_runner *runner)
{
	struct list starting;

	pthread_mutex_lock(&runner->lock);
	list_take_all(&starting, &runner->starting);
	pthread_mutex_unlock(&runner->lock);
	while (!list_empty(&starting))
		start_share(runner, LIST_POP_OF(&starting, struct st_share, link));
	st_queue_resume(&runner->queue);
	list_for_each (node, &runner->running) {
		if (!runner->in_grace && must_abort(CONTAINER_OF(node, struct st_share, link)))
			runner->in_grace =
				alarm_set(runner->worker, ST_ANSWER_PORTAL,
			                  st_cookie(&runner->grace), GRACE_MS, NULL) == 0;
	}
}

void st_runner_init(struct st_runner *runner, struct weft_worker *worker,
                    struct weft_worker *controller, struct st_counters *counters, uint8_t *pattern,
                    uint32_t max_sinks)
{
	*runner = (struct st_runner){
		.worker = worker,
		.controller = controller,
		.counters = counters,
		.pattern = pattern,
		.grace.on_event = on_grace_end,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	st_queue_init(&runner->queue, worker, max_sinks);
	list_init(&runner->running);
	list_init(&runner->starting);
}

static void set_up_loop(struct loop *loop, struct st_share *share, const struct st_message *request,
                        struct weft_process server)
{
	struct st_runner *const runner = share->runner;

	loop->call = (struct st_call){
		.worker = runner->worker,
		.server = server,
		.timeout_ms = ST_RPC_TIMEOUT_MS,
		.request = {.type = request->test.service == ST_SERVICE_BRW ? ST_BRW : ST_PING,
	                    .features = request->features,
	                    .brw = st_test_brw(request)},
		.bulk = runner->pattern,
		.done = on_rpc_done,
	};
	loop->waiter.bucket = st_queue_bucket(&runner->queue, server);
	loop->waiter.attempt = attempt;
	loop->pause.on_event = on_pause_end;
	loop->share = share;
}

struct st_test *st_test_create(const struct st_message *request, const uint8_t *list,
                               _Atomic uint32_t *errors, struct st_runner *const *runners,
                               uint32_t runner_count)
{
	const uint32_t loop_count = request->test.destinations * request->test.concurrency;
	const uint32_t share_count = MIN_OF(loop_count, runner_count);
	struct st_test *const test = calloc(1, sizeof(*test) + share_count * sizeof(*test->shares));
	struct loop *next = calloc(loop_count, sizeof(*next));

	if (test == NULL || next == NULL) {
		free(test);
		free(next);
		return NULL;
	}
	test->spec = request->test;
	test->errors = errors;
	test->loops = next;
	test->loop_count = loop_count;
	test->share_count = share_count;
	for (uint32_t index = 0; index < share_count; index++) {
		struct st_share *const share = &test->shares[index];

		*share = (struct st_share){.test = test, .runner = runners[index], .loops = next};
		for (uint32_t i = index; i < loop_count; i += share_count, share->loop_count++) {
			struct weft_process server = {0};

			st_list_read(request, list, i / test->spec.concurrency, &server);
			set_up_loop(next++, share, request, server);
		}
	}
	return test;
}

void st_test_destroy(struct st_test *test)
{
	if (test != NULL)
		free(test->loops);
	free(test);
}

void st_test_run(struct st_test *test)
{
	atomic_store(&test->state, TEST_RUNNING);
	atomic_store(&test->active, test->loop_count);
	for (struct st_share *share = test->shares; share < test->shares + test->share_count;
	     share++) {
		pthread_mutex_lock(&share->runner->lock);
		list_append(&share->runner->starting, &share->link);
		pthread_mutex_unlock(&share->runner->lock);
		weft_wake(share->runner->worker);
	}
}

void st_test_stop(struct st_test *test, bool force)
{
	if (force || !is_stopping(test))
		atomic_store(&test->state, force ? TEST_ABORTING : TEST_STOPPING);
	for (uint32_t i = 0; i < test->share_count; i++)
		weft_wake(test->shares[i].runner->worker);
}

uint32_t st_test_active(const struct st_test *test)
{
	return atomic_load(&test->active);
}
