/* Tests of how weft_wait() treats the application's signals. */
#include <signal.h>
#include <time.h>

#include "support/rig.h"

#define SIGNAL_EVERY_NS (5 * MS)

static volatile sig_atomic_t handled;

static void on_signal(int number)
{
	(void)number;
	handled = 1;
}

/* Send signal @p number to this process after SIGNAL_EVERY_NS, and again at that interval. */
static timer_t keep_signalling(int number)
{
	const struct itimerspec when = {.it_value.tv_nsec = SIGNAL_EVERY_NS,
	                                .it_interval.tv_nsec = SIGNAL_EVERY_NS};
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = number};
	const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
	timer_t timer;

	handled = 0;
	assert_int_equal(sigaction(number, &action, NULL), 0);
	assert_int_equal(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
	assert_int_equal(timer_settime(timer, 0, &when, NULL), 0);
	return timer;
}

static bool is_blocked(int number)
{
	sigset_t mask;

	pthread_sigmask(SIG_SETMASK, NULL, &mask);
	return sigismember(&mask, number);
}

static struct node *node_in_mode(uint32_t mode)
{
	return node_start(0, &(struct weft_engine_opts){.wait_mode = mode});
}

static void a_signal_ends_a_wait_without_an_error(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		const struct node *node = node_in_mode(mode);
		const uint64_t start_ns = now_ns();
		const timer_t timer = keep_signalling(SIGUSR1);

		assert_int_equal(weft_wait(node->worker, 8, WAIT_LIMIT_MS * MS), 0);
		assert_true(handled);
		timer_delete(timer);
		assert_true(now_ns() - start_ns < WAIT_LIMIT_MS * MS);
		assert_false(is_blocked(SIGUSR1));
	}
}

static void a_signal_that_the_thread_blocks_stays_blocked(void **state)
{
	sigset_t usr2;

	(void)state;
	sigemptyset(&usr2);
	sigaddset(&usr2, SIGUSR2);
	pthread_sigmask(SIG_BLOCK, &usr2, NULL);
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		const struct node *node = node_in_mode(mode);
		const uint64_t start_ns = now_ns();
		const timer_t timer = keep_signalling(SIGUSR2);

		assert_int_equal(weft_wait(node->worker, 8, 20 * MS), 0);
		timer_delete(timer);
		assert_true(now_ns() - start_ns >= 19 * MS);
		assert_false(handled);
		assert_true(is_blocked(SIGUSR2));
	}
	pthread_sigmask(SIG_UNBLOCK, &usr2, NULL);
}

static void check_mask_in_handler(struct weft_worker *worker, const struct weft_event *event,
                                  void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
	assert_false(is_blocked(SIGUSR1));
}

static void check_mask_in_timer(struct weft_worker *worker, struct weft_timer *timer, void *arg)
{
	(void)timer;
	check_mask_in_handler(worker, NULL, arg);
}

/* A thread or a program that a callback starts would inherit any other mask. */
static void callbacks_run_with_the_callers_mask(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		struct node *node = node_in_mode(mode);
		struct weft_timer *timer;

		node->on_event = check_mask_in_handler;
		post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT, .timeout_ms = 10});
		assert_int_equal(weft_wait(node->worker, 8, WEFT_FOREVER), 1);
		assert_int_equal(weft_timer_open(node->worker, check_mask_in_timer, NULL, &timer),
		                 0);
		weft_timer_start(timer, 10, 0);
		assert_int_equal(weft_wait(node->worker, 8, WEFT_FOREVER), 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_signal_ends_a_wait_without_an_error),
		RIG_TEST(a_signal_that_the_thread_blocks_stays_blocked),
		RIG_TEST(callbacks_run_with_the_callers_mask),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
