/* Tests with each worker on its own thread. */
#include <stdatomic.h>
#include <unistd.h>

#include "support/buffers.h"
#include "support/stress.h"

#define ROUNDS 2000U

static void stress_loses_nothing_in_any_wait_mode(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++)
		stress_run(&(struct stress_plan){.opts = {.workers = 2, .wait_mode = mode},
		                                 .successes = mode == WEFT_WAIT_SPIN ? 50 : 400,
		                                 .threaded = true});
}

static void stress_with_resets_loses_nothing(void **state)
{
	(void)state;
	stress_run(&(struct stress_plan){
		.opts = {.workers = 3, .queue_depth = 4, .wait_mode = WEFT_WAIT_SLEEP},
		.successes = 300,
		.resets = true,
		.threaded = true});
}

/*
 * One of two ping-pong threads. Each sleeps until the other wakes it, by weft_wake() or by a PUT.
 */
struct player {
	struct node *node;
	struct weft_worker *worker;
	struct player *other;
	bool by_message;
	bool failed;
	uint32_t rounds;
	pthread_t thread;
};

static void wake_other(struct player *player)
{
	const struct weft_op op = {.size = sizeof(op), .target = player->other->node->self};

	if (player->by_message)
		player->failed |= weft_put(player->worker, &op, NULL) != 0;
	else
		weft_wake(player->other->worker);
}

static void on_turn(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct player *player = arg;

	(void)worker;
	if (event->type == WEFT_EVENT_WAKE || event->type == WEFT_EVENT_PUT_RECEIVED) {
		player->rounds++;
		wake_other(player);
	}
}

static void *play(void *arg)
{
	struct player *player = arg;

	while (player->rounds < ROUNDS && !player->failed) {
		const uint64_t start_ns = now_ns();

		weft_wait(player->worker, 1, WAIT_LIMIT_MS * MS);
		player->failed |= now_ns() - start_ns >= WAIT_LIMIT_MS * MS;
	}
	return NULL;
}

/* The peer timeout is long, so that no keepalive hides a lost wake-up. */
static void take_turns(bool by_message)
{
	const struct weft_engine_opts opts = {.wait_mode = WEFT_WAIT_SLEEP,
	                                      .peer_timeout_ms = LONGEST_TIMEOUT_MS};
	const struct weft_entry entry = {.size = sizeof(entry), .flags = WEFT_ENTRY_PUT};
	struct player players[2];

	for (uint32_t i = 0; i < 2; i++) {
		struct node *node = node_start(i + 1, &opts);

		players[i] = (struct player){.node = node,
		                             .worker = node->worker,
		                             .other = &players[!i],
		                             .by_message = by_message};
	}
	round_trip(players[0].worker, players[1].node);
	for (uint32_t i = 0; i < 2; i++) {
		weft_worker_set_handler(players[i].worker, on_turn, &players[i]);
		assert_int_equal(weft_post(players[i].worker, &entry, NULL), 0);
	}
	wake_other(&players[0]);
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(pthread_create(&players[i].thread, NULL, play, &players[i]), 0);
	for (uint32_t i = 0; i < 2; i++) {
		pthread_join(players[i].thread, NULL);
		weft_worker_set_handler(players[i].worker, NULL, NULL);
	}
	assert_false(players[0].failed || players[1].failed);
}

static void no_wake_up_is_lost(void **state)
{
	(void)state;
	take_turns(false);
}

static void no_message_leaves_its_receiver_asleep(void **state)
{
	(void)state;
	take_turns(true);
}

static void *stop_soon(void *engine)
{
	usleep(20000);
	weft_engine_stop(engine);
	return NULL;
}

static void stopping_ends_every_wait(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		struct node *node = node_start(0, &(struct weft_engine_opts){.wait_mode = mode});
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, stop_soon, node->engine), 0);
		assert_int_equal(weft_wait(node->worker, 1, WEFT_FOREVER), -ESHUTDOWN);
		pthread_join(thread, NULL);
		assert_int_equal(weft_wait(node->worker, 1, WEFT_FOREVER), -ESHUTDOWN);
		assert_int_equal(stats_of(node->worker).sleeps > 0 && mode == WEFT_WAIT_SPIN,
		                 false);
	}
}

struct side_thread {
	struct node *node;
	_Atomic bool done;
	_Atomic uint32_t rounds;
	bool failed;
};

static void *call_control_functions(void *arg)
{
	struct side_thread *side_thread = arg;
	struct weft_engine *engine = side_thread->node->engine;

	for (; !side_thread->done; side_thread->rounds++) {
		struct weft_info info = {.size = sizeof(info)};
		void *region;

		side_thread->failed |=
			weft_region_alloc(engine, 4096, &region, NULL) ||
			weft_engine_info(engine, &info) ||
			weft_net_quiesce(engine, info.self.nid) ||
			weft_portal_set_lazy(engine, 0, side_thread->rounds % 2 == 0) ||
			weft_net_resume(engine, info.self.nid) ||
			weft_region_release(engine, region);
		weft_wake(side_thread->node->worker);
		usleep(100);
	}
	return NULL;
}

static void calls_for_any_thread_do_not_disturb_traffic(void **state)
{
	struct side_thread *side_thread = rig_keep(calloc(1, sizeof(*side_thread)), free);
	struct node *node = side_thread->node = node_start(1, NULL);
	struct node *peer = node_start(2, NULL);
	uint8_t *sink = plain(64 * KIB);
	bool intact = true;
	pthread_t thread;

	(void)state;
	post_window(peer->worker, 0, sink, 64 * KIB);
	assert_int_equal(pthread_create(&thread, NULL, call_control_functions, side_thread), 0);
	for (uint32_t i = 0; i < 100 || side_thread->rounds < 100; i++) {
		uint8_t *source = memory_of(node, REGION, 64 * KIB);

		for (uint32_t seed = 3 * i; seed < 3 * i + 3; seed++) {
			ASSERT_ENDS(put(node->worker,
			                op_to(peer->self, 0, pattern_fill(source, 64 * KIB, seed),
			                      64 * KIB)),
			            0);
			intact &= pattern_holds(sink, 64 * KIB, seed);
		}
		intact &= weft_region_release(node->engine, source) == 0;
	}
	side_thread->done = true;
	pthread_join(thread, NULL);
	assert_true(intact && !side_thread->failed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(stress_loses_nothing_in_any_wait_mode),
		RIG_TEST(stress_with_resets_loses_nothing),
		RIG_TEST(no_wake_up_is_lost),
		RIG_TEST(no_message_leaves_its_receiver_asleep),
		RIG_TEST(stopping_ends_every_wait),
		RIG_TEST(calls_for_any_thread_do_not_disturb_traffic),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
