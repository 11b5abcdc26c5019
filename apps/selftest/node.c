#include "selftest/node.h"

#include "common/alarm.h"
#include "common/text.h"
#include "selftest/framework.h"
#include "selftest/pattern.h"
#include "selftest/services.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of up to 1 MiB, for each role: together they leave half of the default pool to others. */
#define SINKS            64U
#define MIN_WORKER_SINKS 8U

#define DRAIN_BUDGET 256U
#define DRAIN_NAP_US 100U

/* The node's part on one worker. */
struct station {
	struct st_counters counters;
	struct st_runner runner;
	struct st_responder responder;
};

struct st_node {
	struct st_framework framework;
	uint32_t station_count;
	struct station stations[];
};

bool st_node_handle(struct st_node *node, struct weft_worker *worker,
                    const struct weft_event *event)
{
	struct station *const station = &node->stations[weft_worker_index(worker)];

	if (st_dispatch(event)) {
		st_count_event(&station->counters, event);
		return true;
	}
	if (event->type == WEFT_EVENT_CAN_SEND || event->type == WEFT_EVENT_CAN_ALLOC) {
		st_queue_resume(&station->responder.queue);
		st_queue_resume(&station->runner.queue);
	} else if (event->type == WEFT_EVENT_WAKE) {
		st_runner_follow_orders(&station->runner);
		if (worker == node->framework.worker)
			st_framework_reap(&node->framework);
	}
	return false;
}

static int open_station(struct st_node *node, struct weft_worker *worker, uint8_t *pattern,
                        uint32_t sinks)
{
	struct station *const station = &node->stations[node->station_count++];
	struct st_framework *const framework = &node->framework;

	st_runner_init(&station->runner, worker, framework->worker, &station->counters, pattern,
	               sinks);
	framework->runners[framework->runner_count++] = &station->runner;
	int rc = st_responder_init(&station->responder, worker, &station->counters, pattern, sinks);

	if (rc == 0)
		rc = st_responder_listen(&station->responder, ST_TEST_PORTAL, &st_test_services,
		                         NULL);
	if (rc == 0 && worker == framework->worker)
		rc = st_responder_listen(&station->responder, ST_FRAMEWORK_PORTAL,
		                         &st_framework_services, framework);
	return rc;
}

int st_node_create(struct weft_engine *engine, uint32_t timeout_s, struct st_node **created,
                   struct weft_error *error)
{
	struct weft_info info = {.size = sizeof(info)};
	void *pattern;

	weft_engine_info(engine, &info);
	const uint32_t share = SINKS / info.workers;
	struct st_node *const node =
		calloc(1, sizeof(*node) + info.workers * sizeof(*node->stations));

	*created = node;
	if (node == NULL)
		return explain(error, -ENOMEM, "no memory for the selftest service; free some");
	node->framework.worker = weft_engine_worker(engine, 0);
	node->framework.timeout_s = timeout_s;
	int rc = weft_region_alloc(engine, WEFT_MAX_MESSAGE, &pattern, error);

	if (rc < 0)
		return rc;
	st_pattern_fill(pattern, WEFT_MAX_MESSAGE);
	weft_portal_set_lazy(engine, ST_TEST_PORTAL, 1);
	weft_portal_set_lazy(engine, ST_FRAMEWORK_PORTAL, 1);
	for (uint32_t i = 0; i < info.workers && rc == 0; i++)
		rc = open_station(node, weft_engine_worker(engine, i), pattern,
		                  share > MIN_WORKER_SINKS ? share : MIN_WORKER_SINKS);
	if (rc < 0)
		explain(error, rc, "cannot start the selftest service: %s; free some memory",
		        strerror(-rc));
	return rc;
}

void st_node_drain(struct st_node *node, uint32_t grace_ms)
{
	const uint64_t deadline_ms = clock_ms() + grace_ms;
	bool busy = true;

	st_framework_end_session(&node->framework);
	for (uint32_t i = 0; i < node->station_count; i++)
		node->stations[i].responder.closed = true;
	while (busy && clock_ms() < deadline_ms) {
		int events = 0;

		busy = node->framework.dead != NULL;
		for (uint32_t i = 0; i < node->station_count; i++) {
			events += weft_poll(node->stations[i].responder.worker, DRAIN_BUDGET);
			busy |= node->stations[i].responder.busy > 0;
		}
		if (busy && events == 0)
			usleep(DRAIN_NAP_US);
	}
}

void st_node_destroy(struct st_node *node)
{
	if (node == NULL)
		return;
	st_framework_fini(&node->framework);
	for (uint32_t i = 0; i < node->station_count; i++) {
		st_runner_fini(&node->stations[i].runner);
		st_responder_fini(&node->stations[i].responder);
	}
	free(node);
}
