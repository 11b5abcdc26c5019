#include "base/reactor.h"

#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define REACTORS    3U
#define LETTERS     20000U /* many times what a ring holds */
#define PATIENCE_NS (20 * NS_PER_SECOND)

struct letter {
	struct thread_msg msg;
	uint32_t sender;
	uint32_t number;
};

struct office {
	struct reactor reactor;
	struct letter letters[LETTERS];
	uint32_t received[REACTORS];
	uint32_t total;
	bool out_of_order;
	bool overslept;
};

static struct office offices[REACTORS];

static int open_offices(void **state)
{
	(void)state;
	memset(offices, 0, sizeof(offices));
	for (uint32_t i = 0; i < REACTORS; i++) {
		assert_int_equal(reactor_init(&offices[i].reactor, i, NULL), 0);
		for (uint32_t j = 0; j < i; j++)
			assert_int_equal(reactor_join(&offices[i].reactor, &offices[j].reactor), 0);
	}
	return 0;
}

static int close_offices(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < REACTORS; i++)
		reactor_fini(&offices[i].reactor);
	return 0;
}

static void receive(struct thread_msg *msg, struct reactor *here)
{
	const struct letter *letter = CONTAINER_OF(msg, struct letter, msg);
	struct office *office = &offices[here->index];

	office->out_of_order |= letter->number != office->received[letter->sender]++;
	office->total++;
}

static void send_letter(struct office *from, uint32_t to, uint32_t number, msg_fn *deliver)
{
	from->letters[number] = (struct letter){.sender = from->reactor.index, .number = number};
	reactor_send(&from->reactor, to, &from->letters[number].msg, deliver);
}

/* A lost wake-up shows as a sleep that lasts the whole of our patience. */
static void doze(struct office *office)
{
	const uint64_t limit_ns = reactor_tick(&office->reactor) + PATIENCE_NS;
	const uint64_t until_ns = reactor_arm(&office->reactor);

	if (until_ns)
		reactor_sleep(&office->reactor, MIN_OF(until_ns, limit_ns));
	office->overslept |= office->reactor.now_ns >= limit_ns;
}

static void a_backlog_keeps_its_order_and_the_budget(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < LETTERS; i++)
		send_letter(&offices[1], 0, i, receive);
	assert_in_range(reactor_arm(&offices[1].reactor), 1, NEVER - 1);
	for (uint32_t i = 0; i < LETTERS / 8; i++) {
		assert_int_equal(reactor_deliver(&offices[0].reactor, 8), 8);
		assert_int_equal(reactor_deliver(&offices[1].reactor, 8), 0);
	}
	assert_int_equal(offices[0].received[1], LETTERS);
	assert_false(offices[0].out_of_order);
	assert_int_equal(reactor_arm(&offices[1].reactor), NEVER);
}

static void whatever_is_waiting_prevents_sleep(void **state)
{
	struct reactor *reactor = &offices[0].reactor;

	(void)state;
	for (uint32_t sender = 0; sender < 2; sender++) {
		send_letter(&offices[sender], 0, 0, receive);
		assert_int_equal(offices[0].total, sender);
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

static void *write_to_first(void *arg)
{
	struct office *office = arg;

	for (uint32_t i = 0; i < LETTERS; i++)
		send_letter(office, 0, i, receive);
	for (; office->reactor.backlogged; reactor_deliver(&office->reactor, 1))
		doze(office);
	return NULL;
}

static void msg_from_each_thread_keeps_its_order(void **state)
{
	struct office *office = &offices[0];
	pthread_t threads[REACTORS];

	(void)state;
	for (uint32_t i = 1; i < REACTORS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, write_to_first, &offices[i]), 0);
	while (office->total < (REACTORS - 1) * LETTERS && !office->overslept)
		if (!reactor_deliver(&office->reactor, 100))
			doze(office);
	assert_false(office->overslept);
	for (uint32_t i = 1; i < REACTORS; i++)
		pthread_join(threads[i], NULL);
	assert_false(office->out_of_order);
}

/* With one letter in flight, nothing else can make up for a lost wake-up. */
static void answer(struct thread_msg *msg, struct reactor *here)
{
	offices[here->index].total++;
	if (here->index == 1 || offices[0].total < LETTERS)
		reactor_send(here, 1 - here->index, msg, answer);
}

static void *rally(void *arg)
{
	struct office *office = arg;

	while (office->total < LETTERS && !office->overslept)
		if (!reactor_deliver(&office->reactor, 1))
			doze(office);
	return NULL;
}

static void no_wake_up_is_lost(void **state)
{
	pthread_t thread;

	(void)state;
	assert_int_equal(pthread_create(&thread, NULL, rally, &offices[1]), 0);
	send_letter(&offices[0], 1, 0, answer);
	rally(&offices[0]);
	pthread_join(thread, NULL);
	assert_false(offices[0].overslept || offices[1].overslept);
}

struct rival {
	struct watch watch;
	struct rival *other;
	int fd;
	uint32_t calls;
};

static void remove_other(struct watch *watch)
{
	struct rival *rival = CONTAINER_OF(watch, struct rival, watch);

	rival->calls++;
	reactor_unwatch(&offices[0].reactor, rival->other->fd, &rival->other->watch);
}

static void a_removed_watch_is_not_called(void **state)
{
	struct rival rivals[2];

	(void)state;
	for (uint32_t i = 0; i < 2; i++) {
		rivals[i] = (struct rival){.other = &rivals[1 - i], .fd = eventfd(1, EFD_CLOEXEC)};
		assert_int_equal(reactor_watch(&offices[0].reactor, rivals[i].fd, &rivals[i].watch,
		                               remove_other),
		                 0);
	}
	doze(&offices[0]);
	assert_int_equal(rivals[0].calls + rivals[1].calls, 1);
	close(rivals[0].fd);
	close(rivals[1].fd);
}

#define OFFICE_TEST(name) cmocka_unit_test_setup_teardown(name, open_offices, close_offices)

int main(void)
{
	const struct CMUnitTest tests[] = {
		OFFICE_TEST(a_backlog_keeps_its_order_and_the_budget),
		OFFICE_TEST(whatever_is_waiting_prevents_sleep),
		OFFICE_TEST(msg_from_each_thread_keeps_its_order),
		OFFICE_TEST(no_wake_up_is_lost),
		OFFICE_TEST(a_removed_watch_is_not_called),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
