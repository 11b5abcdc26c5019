#include "tests/mlx5/engines.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/driver/mock/mock.h"
#include "tests/mlx5/model/card.h"

#define NAP_NS    500000U
#define MOST_NAPS 30000U

void require(bool condition, const char *problem)
{
	if (condition)
		return;
	(void)fprintf(stderr, "%s\n", problem);
	exit(1);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	require(event->status == 0, "a PUT or its connection failed");
	*(uint64_t *)arg += event->type <= WEFT_EVENT_PUT_RECEIVED;
}

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	require(level > WEFT_LOG_WARNING, line);
}

static void open_side(struct side *side, const char *nid)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .nids = &side->nid,
	                                      .nid_count = 1,
	                                      .workers = 1,
	                                      .on_event = on_event,
	                                      .event_arg = &side->events,
	                                      .on_log = on_log,
	                                      .hugepages = WEFT_HUGEPAGES_NEVER,
	                                      .rdma_driver = WEFT_RDMA_MLX5};
	struct weft_error error;

	require(weft_nid_parse(nid, &side->nid, &error) == 0, error.text);
	require(weft_engine_create(&opts, &side->engine, &error) == 0, error.text);
	side->worker = weft_engine_worker(side->engine, 0);
}

static void greet(const struct side *from, const struct side *to)
{
	const struct weft_entry entry = {
		.size = sizeof(entry), .flags = WEFT_ENTRY_PUT, .portal = WEFT_PORTALS - 1};
	const struct weft_op put = {
		.size = sizeof(put), .target.nid = to->nid, .portal = entry.portal};
	const uint64_t goal = from->events + 1;

	require(weft_post(to->worker, &entry, NULL) == 0, "cannot post an entry");
	require(weft_put(from->worker, &put, NULL) == 0, "cannot start a PUT");
	for (uint32_t naps = 0; from->events < goal || to->events < goal; naps++) {
		require(naps < MOST_NAPS, "the engines did not connect");
		weft_wait(from->worker, 1, NAP_NS);
		weft_wait(to->worker, 1, NAP_NS);
	}
}

void engines_open(struct side *sender, struct side *receiver)
{
	mock_reset();
	open_side(sender, "127.0.0.1@o2ib");
	open_side(receiver, "127.0.0.2@o2ib");
	greet(sender, receiver);
	greet(receiver, sender);
	card_configure(&(struct card_settings){.stepped = true});
}

static void ignore(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

void engines_close(const struct side *sender, const struct side *receiver)
{
	card_configure(&(struct card_settings){0});
	weft_worker_set_handler(sender->worker, ignore, NULL);
	weft_worker_set_handler(receiver->worker, ignore, NULL);
	weft_engine_destroy(sender->engine, 0);
	weft_engine_destroy(receiver->engine, 0);
}
