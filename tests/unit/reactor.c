#include "base/reactor.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define REACTORS   3U
#define MESSAGES   20000U /* many times what a ring holds */
#define TIMEOUT_NS (20 * NS_PER_SECOND)

struct test_msg {
	struct thread_msg msg;
	uint32_t sender;
	uint32_t number;
};

struct thread_state {
	struct reactor reactor;
	struct test_msg msgs[MESSAGES];
	uint32_t received[REACTORS];
	uint32_t total;
	bool out_of_order;
	bool overslept;
};

static struct thread_state states[REACTORS];

static int open_reactors(void **state)
{
	(void)state;
	memset(states, 0, sizeof(states));
	for (uint32_t i = 0; i < REACTORS; i++) {
		assert_int_equal(reactor_init(&states[i].reactor, i, NULL), 0);
		for (uint32_t j = 0; j < i; j++)
			assert_int_equal(reactor_join(&states[i].reactor, &states[j].reactor), 0);
	}
	return 0;
}

static int close_reactors(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < REACTORS; i++)
		reactor_fini(&states[i].reactor);
	return 0;
}

static void receive(struct thread_msg *msg, struct reactor *here)
{
	const struct test_msg *test_msg = CONTAINER_OF(msg, struct test_msg, msg);
	struct thread_state *thread_state = &states[here->index];

	thread_state->out_of_order |=
		test_msg->number != thread_state->received[test_msg->sender]++;
	thread_state->total++;
}

static void send_msg(struct thread_state *from, uint32_t to, uint32_t number, msg_fn *deliver)
{
	from->msgs[number] = (struct test_msg){.sender = from->reactor.index, .number = number};
	reactor_send(&from->reactor, to, &from->msgs[number].msg, deliver);
}

/* Sleep until woken. A lost wake-up shows as a sleep that lasts the whole timeout. */
static void sleep_once(struct thread_state *thread_state)
{
	const uint64_t limit_ns = reactor_tick(&thread_state->reactor) + TIMEOUT_NS;
	const uint64_t until_ns = reactor_arm(&thread_state->reactor);

	if (until_ns)
		reactor_sleep(&thread_state->reactor, MIN_OF(until_ns, limit_ns));
	thread_state->overslept |= thread_state->reactor.now_ns >= limit_ns;
}

static void a_backlog_keeps_its_order_and_the_budget(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < MESSAGES; i++)
		send_msg(&states[1], 0, i, receive);
	assert_in_range(reactor_arm(&states[1].reactor), 1, NEVER - 1);
	for (uint32_t i = 0; i < MESSAGES / 8; i++) {
		assert_int_equal(reactor_deliver(&states[0].reactor, 8), 8);
		assert_int_equal(reactor_deliver(&states[1].reactor, 8), 0);
	}
	assert_int_equal(states[0].received[1], MESSAGES);
	assert_false(states[0].out_of_order);
	assert_int_equal(reactor_arm(&states[1].reactor), NEVER);
}

static void whatever_is_waiting_prevents_sleep(void **state)
{
	struct reactor *reactor = &states[0].reactor;

	(void)state;
	for (uint32_t sender = 0; sender < 2; sender++) {
		send_msg(&states[sender], 0, 0, receive);
		assert_int_equal(states[0].total, sender);
		assert_int_equal(reactor_arm(reactor), 0);
		assert_int_equal(reactor_deliver(reactor, 8), 1);
	}
	reactor_signal(reactor, 1);
	reactor_signal(reactor, 4);
	assert_int_equal(reactor_arm(reactor), 0);
	assert_int_equal(reactor_take_signals(reactor), 5);
	assert_int_equal(reactor_take_signals(reactor), 0);
	assert_int_equal(reactor_arm(reactor), NEVER);
}

static void *send_to_first(void *arg)
{
	struct thread_state *thread_state = arg;

	for (uint32_t i = 0; i < MESSAGES; i++)
		send_msg(thread_state, 0, i, receive);
	for (; thread_state->reactor.backlogged; reactor_deliver(&thread_state->reactor, 1))
		sleep_once(thread_state);
	return NULL;
}

static void messages_from_each_thread_keep_their_order(void **state)
{
	struct thread_state *thread_state = &states[0];
	pthread_t threads[REACTORS];

	(void)state;
	for (uint32_t i = 1; i < REACTORS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, send_to_first, &states[i]), 0);
	while (thread_state->total < (REACTORS - 1) * MESSAGES && !thread_state->overslept)
		if (!reactor_deliver(&thread_state->reactor, 100))
			sleep_once(thread_state);
	assert_false(thread_state->overslept);
	for (uint32_t i = 1; i < REACTORS; i++)
		pthread_join(threads[i], NULL);
	assert_false(thread_state->out_of_order);
}

/* With only one message in flight, no other can make up for a lost wake-up. */
static void answer(struct thread_msg *msg, struct reactor *here)
{
	states[here->index].total++;
	if (here->index == 1 || states[0].total < MESSAGES)
		reactor_send(here, 1 - here->index, msg, answer);
}

static void *ping_pong(void *arg)
{
	struct thread_state *thread_state = arg;

	while (thread_state->total < MESSAGES && !thread_state->overslept)
		if (!reactor_deliver(&thread_state->reactor, 1))
			sleep_once(thread_state);
	return NULL;
}

static void no_wake_up_is_lost(void **state)
{
	pthread_t thread;

	(void)state;
	assert_int_equal(pthread_create(&thread, NULL, ping_pong, &states[1]), 0);
	send_msg(&states[0], 1, 0, answer);
	ping_pong(&states[0]);
	pthread_join(thread, NULL);
	assert_false(states[0].overslept || states[1].overslept);
}

struct rival {
	struct fd_handler handler;
	struct rival *other;
	int fd;
	uint32_t calls;
};

static void remove_other(struct fd_handler *handler)
{
	struct rival *rival = CONTAINER_OF(handler, struct rival, handler);

	rival->calls++;
	reactor_remove_fd(&states[0].reactor, rival->other->fd, &rival->other->handler);
}

static void a_removed_handler_is_not_called(void **state)
{
	struct rival rivals[2];

	(void)state;
	for (uint32_t i = 0; i < 2; i++) {
		rivals[i] = (struct rival){.other = &rivals[1 - i], .fd = eventfd(1, EFD_CLOEXEC)};
		assert_int_equal(reactor_add_fd(&states[0].reactor, rivals[i].fd,
		                                &rivals[i].handler, remove_other),
		                 0);
	}
	sleep_once(&states[0]);
	assert_int_equal(rivals[0].calls + rivals[1].calls, 1);
	close(rivals[0].fd);
	close(rivals[1].fd);
}

#define REACTOR_TEST(name) cmocka_unit_test_setup_teardown(name, open_reactors, close_reactors)

int main(void)
{
	const struct CMUnitTest tests[] = {
		REACTOR_TEST(a_backlog_keeps_its_order_and_the_budget),
		REACTOR_TEST(whatever_is_waiting_prevents_sleep),
		REACTOR_TEST(messages_from_each_thread_keep_their_order),
		REACTOR_TEST(no_wake_up_is_lost),
		REACTOR_TEST(a_removed_handler_is_not_called),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
