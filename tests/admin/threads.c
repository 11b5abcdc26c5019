/*
 * Live changes and admin requests on real drivers, while each worker runs traffic on its own
 * thread.
 */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmocka.h>
#include <weft/weft.h>

#include "tests/tcp/loopback.h"

#define WORKERS 2U
#define SLOTS   3U
#define WORDS   3000U
#define PORTAL  4U
#define ROUNDS  2U

struct worker_state {
	struct weft_worker *worker;
	pthread_t thread;
	struct weft_nid target;
	_Atomic uint64_t verified;
	uint64_t sinks[SLOTS][WORDS];
};

struct side {
	struct weft_engine *engine;
	struct worker_state workers[WORKERS];
};

static char folder[] = "/tmp/weft-admin-XXXXXX";
static struct side sides[2];
static uint64_t source[WORDS];
static _Atomic bool ending;
static _Atomic int failure;

static struct weft_nid nid_of(const char *text)
{
	struct weft_nid nid;

	assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
	return nid;
}

/* Start the GET of a slot. The slots are short, just above the rendezvous threshold, and long. */
static void fetch(struct worker_state *worker_state, uint64_t slot)
{
	static const uint32_t lengths[SLOTS] = {8, 5000, sizeof(source)};
	const struct weft_op op = {.size = sizeof(op),
	                           .target.nid = worker_state->target,
	                           .portal = PORTAL,
	                           .cookie = slot,
	                           .addr = worker_state->sinks[slot],
	                           .length = lengths[slot]};
	int status;

	memset(op.addr, 0, op.length);
	status = weft_get(worker_state->worker, &op, NULL);
	if (status && !ending)
		failure = status;
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct worker_state *worker_state =
		&((struct side *)arg)->workers[weft_worker_index(worker)];

	if (event->type != WEFT_EVENT_GET_DONE || ending)
		return;
	if (event->status ||
	    memcmp(worker_state->sinks[event->cookie], source, event->requested) != 0)
		failure = event->status ? event->status : -EBADMSG;
	worker_state->verified++;
	fetch(worker_state, event->cookie);
}

static void *work(void *arg)
{
	struct worker_state *worker_state = arg;

	for (uint32_t slot = 0; slot < SLOTS; slot++)
		fetch(worker_state, slot);
	while (weft_wait(worker_state->worker, 16, WEFT_FOREVER) >= 0)
		continue;
	return NULL;
}

static void create(struct side *side, const struct weft_nid *nids, uint32_t count, uint32_t port)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .flags = WEFT_ENGINE_CONTROL,
	                                      .nids = nids,
	                                      .nid_count = count,
	                                      .workers = WORKERS,
	                                      .on_event = on_event,
	                                      .event_arg = side,
	                                      .runtime_dir = folder,
	                                      .wait_mode = WEFT_WAIT_SLEEP,
	                                      .hugepages = WEFT_HUGEPAGES_NEVER,
	                                      .port = port};
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET,
	                                 .portal = PORTAL,
	                                 .addr = source,
	                                 .length = sizeof(source)};
	struct weft_error error;

	if (weft_engine_create(&opts, &side->engine, &error) != 0)
		fail_msg("%s", error.text);
	for (uint32_t i = 0; i < WORKERS; i++)
		side->workers[i].worker = weft_engine_worker(side->engine, i);
	assert_int_equal(weft_post(side->workers[0].worker, &entry, NULL), 0);
}

static void launch(struct side *side, struct weft_nid target)
{
	for (struct worker_state *worker_state = side->workers;
	     worker_state < side->workers + WORKERS; worker_state++) {
		worker_state->target = target;
		assert_int_equal(pthread_create(&worker_state->thread, NULL, work, worker_state),
		                 0);
	}
}

static void await_traffic(void)
{
	for (uint32_t i = 0; i < 2 * WORKERS; i++) {
		const struct worker_state *worker_state = &sides[i / WORKERS].workers[i % WORKERS];

		for (const uint64_t enough = worker_state->verified + 30;
		     worker_state->verified < enough && !failure;)
			usleep(500);
	}
	assert_int_equal(failure, 0);
}

/*
 * Send @p request to the first engine's control socket, and check that the answer has @p expected.
 */
static void inspect(const char *request, const char *expected)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	char answer[1 << 16] = {0};

	(void)snprintf(address.sun_path, sizeof(address.sun_path), "%s/%d.0.control", folder,
	               getpid());
	assert_int_equal(connect(fd, (const struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(send(fd, request, strlen(request), 0), strlen(request));
	assert_int_equal(shutdown(fd, SHUT_WR), 0);
	assert_true(recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL) > 0);
	close(fd);
	if (!strstr(answer, expected))
		fail_msg("no %s in %s", expected, answer);
}

static void change(struct weft_change asked, uint32_t flags)
{
	struct weft_info info = {.size = sizeof(info)};
	struct weft_error error;

	asked.size = sizeof(asked);
	asked.flags = flags;
	if (weft_engine_change(sides[0].engine, &asked, &error) != 0)
		fail_msg("%s", error.text);
	do {
		inspect("{\"ask\": \"ops\"}", "pending");
		inspect("{\"ask\": \"metrics\"}", "weft_peer_up");
		usleep(2000);
		assert_int_equal(weft_engine_info(sides[0].engine, &info), 0);
	} while (info.changing);
	await_traffic();
}

static void nets_routes_and_peers_come_and_go_under_traffic(void **state)
{
	const struct weft_nid own = nid_of("127.0.0.1@tcp");
	const struct weft_nid extras[] = {nid_of("127.0.1.1@tcp1"), nid_of("1@shm")};
	const struct weft_nid theirs[] = {nid_of("127.0.0.2@tcp"), nid_of("127.0.1.2@tcp1"),
	                                  nid_of("2@shm")};
	const struct weft_peer peer = {.nids = {theirs[0]}};
	struct weft_route route;
	const struct weft_change changes[] = {
		{.nids = &extras[0], .nid_count = 1},
		{.nids = &extras[1], .nid_count = 1},
		{.routes = &route, .route_count = 1, .peers = &peer, .peer_count = 1}};
	const uint32_t port = reserve_port();

	(void)state;
	assert_non_null(mkdtemp(folder));
	assert_int_equal(weft_route_parse("tcp9=127.0.0.2@tcp", &route, NULL), 0);
	for (uint32_t i = 0; i < WORDS; i++)
		source[i] = (i + 1) * UINT64_C(0x9e3779b97f4a7c15);
	create(&sides[0], &own, 1, port);
	create(&sides[1], theirs, 3, port);
	launch(&sides[0], theirs[0]);
	launch(&sides[1], own);
	await_traffic();
	for (uint32_t round = 0; round < ROUNDS; round++) {
		change(changes[0], 0);
		change(changes[1], 0);
		inspect("{\"ask\": \"peers\"}", "2@shm");
		change(changes[1], WEFT_CHANGE_DELETE);
		change(changes[0], WEFT_CHANGE_DELETE);
	}
	change(changes[2], 0);
	change(changes[2], WEFT_CHANGE_DELETE);
	inspect("{\"ask\": \"add fault\", \"rule\": {\"action\": \"delay\", \"latency_ms\": 1, \"rate\": 9}}",
	        "\"answer\":1");
	await_traffic();
	ending = true;
	for (struct side *side = sides; side < sides + 2; side++) {
		weft_engine_stop(side->engine);
		for (uint32_t i = 0; i < WORKERS; i++)
			pthread_join(side->workers[i].thread, NULL);
		weft_engine_destroy(side->engine, 0);
	}
	assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(nets_routes_and_peers_come_and_go_under_traffic)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
