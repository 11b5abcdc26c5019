/* Tests of the application's timers. */
#include <poll.h>
#include <unistd.h>

#include "support/rig.h"

struct probe {
	struct weft_timer *timer;
	uint32_t calls;
	uint64_t called_ns;
	void (*action)(struct probe *probe); /* optional; runs in the callback */
	struct probe *other;
};

static void on_timer(struct weft_worker *worker, struct weft_timer *timer, void *arg)
{
	struct probe *probe = arg;

	assert_ptr_equal(timer, probe->timer);
	assert_int_equal(weft_poll(worker, 1), -EDEADLK);
	probe->calls++;
	probe->called_ns = now_ns();
	if (probe->action)
		probe->action(probe);
}

/* The probe outlives the engine, which closes any timer that the test leaves open. */
static struct probe *start_probe(const struct node *node, uint32_t delay_ms, uint32_t period_ms)
{
	struct probe *probe = rig_keep(calloc(1, sizeof(*probe)), free);

	assert_int_equal(weft_timer_open(node->worker, on_timer, probe, &probe->timer), 0);
	weft_timer_start(probe->timer, delay_ms, period_ms);
	return probe;
}

static void a_timer_ends_a_wait_once_and_never_early(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		struct node *node = node_start(0, &(struct weft_engine_opts){.wait_mode = mode});
		const uint64_t start_ns = now_ns();
		const struct probe *probe = start_probe(node, 10, 0);

		assert_int_equal(weft_wait(node->worker, 8, WAIT_LIMIT_MS * MS), 1);
		assert_true(probe->called_ns - start_ns >= 10 * MS);
		assert_int_equal(weft_wait(node->worker, 8, 25 * MS), 0);
		assert_int_equal(probe->calls, 1);
	}
}

static void a_timer_signals_the_descriptor(void **state)
{
	struct node *node = node_start(0, NULL);
	const struct probe *probe = start_probe(node, 10, 0);
	struct pollfd fd = {.fd = weft_worker_fd(node->worker), .events = POLLIN};

	(void)state;
	while (!probe->calls) {
		if (weft_arm(node->worker) == 0)
			assert_int_equal(poll(&fd, 1, WAIT_LIMIT_MS), 1);
		weft_poll(node->worker, 8);
	}
}

static void callbacks_keep_to_the_budget_and_to_their_order(void **state)
{
	struct node *node = node_start(0, NULL);
	const struct probe *probes[100];

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(probes); i++)
		probes[i] = start_probe(node, i / 50, 0);
	usleep(4000);
	for (uint32_t i = 0; i < COUNT_OF(probes); i++) {
		assert_int_equal(probes[i]->calls, 0);
		assert_int_equal(weft_wait(node->worker, 1, WAIT_LIMIT_MS * MS), 1);
		assert_int_equal(probes[i]->calls, 1);
	}
}

static void stop_other(struct probe *probe)
{
	weft_timer_stop(probe->other->timer);
}

static void postpone_other(struct probe *probe)
{
	weft_timer_start(probe->other->timer, UINT32_MAX, 0);
}

static void close_both(struct probe *probe)
{
	weft_timer_close(probe->other->timer);
	weft_timer_close(probe->timer);
}

static void a_timer_that_is_already_due_can_be_stopped_restarted_or_closed(void **state)
{
	void (*const actions[])(struct probe *) = {stop_other, postpone_other, close_both};
	struct node *node = node_start(0, NULL);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(actions); i++) {
		struct probe *first = start_probe(node, 0, actions[i] == close_both);

		first->other = start_probe(node, 0, 1);
		first->action = actions[i];
		usleep(3000);
		poll_for(5);
		assert_int_equal(first->calls, 1);
		assert_int_equal(first->other->calls, 0);
	}
}

static void a_periodic_timer_repeats_and_skips_the_periods_that_it_missed(void **state)
{
	struct node *node = node_start(0, NULL);
	const uint64_t start_ns = now_ns();
	const struct probe *probe = start_probe(node, 0, 5);

	(void)state;
	AWAIT(probe->calls == 4);
	assert_true(probe->called_ns - start_ns >= 15 * MS);
	usleep(100000);
	const uint64_t resumed_ns = now_ns();

	/* One call is overdue. The next may follow soon, and each later one takes a period. */
	AWAIT(probe->calls == 8);
	assert_true(probe->called_ns - resumed_ns >= 9 * MS);
}

static void open_another(struct weft_worker *worker, struct weft_timer *timer, void *arg)
{
	*(int *)arg = weft_timer_open(worker, open_another, arg, &timer);
}

static void timers_run_in_the_grace_period_and_do_not_prolong_it(void **state)
{
	struct node *node = node_start(1, NULL);
	struct node *idle = node_start(2, NULL);
	struct weft_timer *timer;
	int status = 0;

	(void)state;
	idle->frozen = ALL_WORKERS;
	put(node->worker, op_to(idle->self, 0, NULL, 0));
	assert_int_equal(weft_timer_open(node->worker, open_another, &status, &timer), 0);
	weft_timer_start(timer, 0, 1);
	usleep(2000);
	node_stop(node, 200);
	assert_int_equal(status, -ESHUTDOWN);

	node = node_start(3, NULL);
	start_probe(node, 0, 1);
	node_stop(node, LONGEST_TIMEOUT_MS);
}

static void a_timer_needs_a_callback(void **state)
{
	struct weft_timer *timer = NULL;

	(void)state;
	assert_int_equal(weft_timer_open(node_start(0, NULL)->worker, NULL, NULL, &timer), -EINVAL);
	weft_timer_close(timer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_timer_ends_a_wait_once_and_never_early),
		RIG_TEST(a_timer_signals_the_descriptor),
		RIG_TEST(callbacks_keep_to_the_budget_and_to_their_order),
		RIG_TEST(a_timer_that_is_already_due_can_be_stopped_restarted_or_closed),
		RIG_TEST(a_periodic_timer_repeats_and_skips_the_periods_that_it_missed),
		RIG_TEST(timers_run_in_the_grace_period_and_do_not_prolong_it),
		RIG_TEST(a_timer_needs_a_callback),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
