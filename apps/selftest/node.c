/* Sets up a selftest node on each worker, passes it events, and drains it. */
#include "selftest/node.h"

#include "common/alarm.h"
#include "common/text.h"
#include "selftest/framework.h"
#include "selftest/pattern.h"
#include "selftest/responder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * The bulk buffers, of up to 1 MiB, that the client role and the server role may each hold.
 * Together they take at most half of the default pool.
 */
#define SINKS            64U
#define MIN_WORKER_SINKS 8U

#define DRAIN_BUDGET   256U
#define DRAIN_SLEEP_US 100U

/* The node's state on one worker. */
struct per_worker {
	struct st_counters counters;
	struct st_runner runner;
	struct st_responder responder;
};

struct st_node {
	struct st_framework framework;
	uint32_t worker_count;
	struct per_worker workers[];
};

bool st_node_handle(struct st_node *node, struct weft_worker *worker,
                    const struct weft_event *event)
{
	struct per_worker *const per_worker = &node->workers[weft_worker_index(worker)];

	if (st_dispatch(event)) {
		st_count_event(&per_worker->counters, event);
		return true;
	}
	if (event->type == WEFT_EVENT_CAN_SEND || event->type == WEFT_EVENT_CAN_ALLOC) {
		st_queue_resume(&per_worker->responder.queue);
		st_queue_resume(&per_worker->runner.queue);
	} else if (event->type == WEFT_EVENT_WAKE) {
		st_runner_on_wake(&per_worker->runner);
		if (worker == node->framework.worker)
			st_framework_reap(&node->framework);
	}
	return false;
}

static int init_worker(struct st_node *node, struct weft_worker *worker, uint8_t *pattern,
                       uint32_t sinks)
{
	struct per_worker *const per_worker = &node->workers[node->worker_count++];
	struct st_framework *const framework = &node->framework;

	st_runner_init(&per_worker->runner, worker, framework->worker, &per_worker->counters,
	               pattern, sinks);
	framework->runners[framework->runner_count++] = &per_worker->runner;
	return st_responder_init(&per_worker->responder, worker,
	                         worker == framework->worker ? framework : NULL,
	                         &per_worker->counters, pattern, sinks);
}

int st_node_create(struct weft_engine *engine, uint32_t timeout_s, struct st_node **created,
                   struct weft_error *error)
{
	struct weft_info info = {.size = sizeof(info)};
	void *pattern;

	weft_engine_info(engine, &info);
	const uint32_t share = SINKS / info.workers;
	struct st_node *const node =
		calloc(1, sizeof(*node) + info.workers * sizeof(*node->workers));

	*created = node;
	if (node == NULL)
		return explain(error, -ENOMEM, "no memory for the selftest service; free some");
	node->framework.worker = weft_engine_worker(engine, 0);
	node->framework.timeout_s = timeout_s;
	list_init(&node->framework.dead);
	int rc = weft_region_alloc(engine, WEFT_MAX_MESSAGE, &pattern, error);

	if (rc < 0)
		return rc;
	st_pattern_fill(pattern, WEFT_MAX_MESSAGE);
	weft_portal_set_lazy(engine, ST_TEST_PORTAL, 1);
	weft_portal_set_lazy(engine, ST_FRAMEWORK_PORTAL, 1);
	for (uint32_t i = 0; i < info.workers && rc == 0; i++)
		rc = init_worker(node, weft_engine_worker(engine, i), pattern,
		                 MAX_OF(share, MIN_WORKER_SINKS));
	if (rc < 0)
		explain(error, rc, "cannot start the selftest service: %s; free some memory",
		        weft_status_text(rc));
	return rc;
}

void st_node_drain(struct st_node *node, uint32_t grace_ms)
{
	const uint64_t deadline_ms = clock_ms() + grace_ms;
	bool busy = true;

	st_framework_end_session(&node->framework);
	for (uint32_t i = 0; i < node->worker_count; i++)
		node->workers[i].responder.closed = true;
	while (busy && clock_ms() < deadline_ms) {
		int events = 0;

		busy = !list_empty(&node->framework.dead);
		for (uint32_t i = 0; i < node->worker_count; i++) {
			events += weft_poll(node->workers[i].responder.worker, DRAIN_BUDGET);
			busy |= node->workers[i].responder.busy > 0;
		}
		if (busy && events == 0)
			usleep(DRAIN_SLEEP_US);
	}
}

void st_node_destroy(struct st_node *node)
{
	if (node == NULL)
		return;
	st_framework_fini(&node->framework);
	for (uint32_t i = 0; i < node->worker_count; i++)
		st_responder_fini(&node->workers[i].responder);
	free(node);
}
