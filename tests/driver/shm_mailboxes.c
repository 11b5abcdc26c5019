/* Mailboxes on shared memory: spares, the memory limit and purgatory. */
#include <errno.h>

#include "pmd/shm/shm.h"
#include "tests/driver/shm_mock.h"

#define PURGATORY_MS       15000U
#define PURGATORY_PER_PEER 5U

#define ASSERT_USAGE(in_use, spare, held)                                                          \
	do {                                                                                       \
		const struct qp_device_usage usage = scene_usage();                                \
		assert_int_equal(usage.mailboxes, in_use);                                         \
		assert_int_equal(usage.spare_mailboxes, spare);                                    \
		assert_int_equal(usage.purgatory_mailboxes, held);                                 \
	} while (0)

static void open_host(uint32_t spares, uint32_t limit)
{
	struct qp_device_config config = rig_config(scene.rig, 1);

	config.spare_mailboxes = spares;
	config.mailbox_max_bytes = (limit + 1) * sizeof(struct shm_mailbox) - 1;
	scene.host = rig_open(scene.rig, config);
}

static struct mock *connect_as(uint32_t number)
{
	struct mock *mock = mock_connect();

	mock->hello.packet.source_nid = rig_nid(number).value;
	return mock;
}

static void close_end(struct end *end)
{
	end_disconnect(end);
	RIG_UNTIL(scene.rig, !end->qp);
}

static void assert_no_room(uint32_t number)
{
	struct mock *mock = connect_as(number);
	struct end *end;

	mock_send_hello(mock);
	end = end_accept(scene.host, host_await_request(scene.host), "");
	RIG_UNTIL(scene.rig, end->failure);
	assert_int_equal(end->failure, -ENOBUFS);
	close_end(end);
	mock_expect_nak(mock, -ENOBUFS);
}

static void spares_are_refilled_up_to_the_limit(void **state)
{
	struct mock *first;
	struct end *end;

	(void)state;
	open_host(2, 3);
	ASSERT_USAGE(0, 2, 0);
	first = connect_as(10);
	end = mock_join(first);
	ASSERT_USAGE(1, 2, 0);
	(void)mock_join(connect_as(11));
	ASSERT_USAGE(2, 1, 0);
	(void)mock_join(connect_as(12));
	ASSERT_USAGE(3, 0, 0);
	assert_no_room(13);

	mock_hang_up(first);
	RIG_UNTIL(scene.rig, end->failure);
	close_end(end);
	ASSERT_USAGE(2, 1, 0);
	(void)mock_join(connect_as(13));
}

static void without_spares_mailboxes_are_made_on_demand(void **state)
{
	(void)state;
	open_host(0, 2);
	ASSERT_USAGE(0, 0, 0);
	(void)mock_join(connect_as(10));
	(void)mock_join(connect_as(11));
	ASSERT_USAGE(2, 0, 0);
	assert_no_room(12);
}

static void a_dialled_mailbox_counts_against_the_limit(void **state)
{
	struct end *initiator;

	(void)state;
	open_host(1, 1);
	mock_send_hello(mock_listen(&initiator));
	ASSERT_USAGE(1, 0, 0);
	assert_true(initiator->established);
	mock_send_hello(mock_listen(&initiator));
	ASSERT_USAGE(1, 0, 0);
	assert_int_equal(initiator->failure, -ENOBUFS);
}

/* The last peer hangs up, but keeps its mapping and goes on writing. */
static void a_fresh_mailbox_is_zero_and_out_of_the_last_peers_reach(void **state)
{
	static const struct shm_mailbox zeros;
	struct mock *last;
	struct mock *next;
	struct end *end;

	(void)state;
	open_host(1, 1);
	last = connect_as(10);
	end = mock_join(last);
	end_send(end, 3000);
	mock_hang_up(last);
	RIG_UNTIL(scene.rig, end->failure);
	close_end(end);

	next = connect_as(11);
	end = mock_join(next);
	memset(last->mailbox.base, 1, last->mailbox.length);
	rig_settle(scene.rig);
	assert_memory_equal(next->mailbox.base, &zeros, sizeof(zeros));
	assert_int_equal(end->events, 1);
}

/* The host closes, and the peer does not. */
static struct mock *enter_purgatory(uint32_t number)
{
	struct mock *mock = connect_as(number);

	close_end(mock_join(mock));
	return mock;
}

static void purgatory_holds_a_mailbox_until_the_peer_closes(void **state)
{
	struct mock *mock;

	(void)state;
	open_host(0, 1);
	mock = enter_purgatory(10);
	mock_expect_end(mock);
	rig_pass_ms(scene.rig, 10 * PURGATORY_MS);
	ASSERT_USAGE(0, 0, 1);
	assert_no_room(11);
	mock_hang_up(mock);
	ASSERT_USAGE(0, 0, 0);
	(void)mock_join(connect_as(11));
}

static void a_close_by_the_peer_or_an_unfinished_setup_needs_no_purgatory(void **state)
{
	const struct qp_private why = {0};
	struct mock *mock;
	struct end *end;

	(void)state;
	open_host(0, 4);
	mock = connect_as(10);
	end = mock_join(mock);
	mock_hang_up(mock);
	RIG_UNTIL(scene.rig, end->failure);
	close_end(end);
	mock_send_hello(connect_as(11));
	shm_driver.control.reject(scene.host->cq, host_await_request(scene.host), &why);
	(void)mock_listen(&end);
	close_end(end);
	ASSERT_USAGE(0, 0, 0);
}

static void a_real_peer_empties_purgatory_by_closing_its_end(void **state)
{
	struct end *near;
	struct end *far;

	(void)state;
	open_host(0, 4);
	end_join(rig_open(scene.rig, rig_config(scene.rig, 2)), scene.host, &near, &far);
	close_end(far);
	ASSERT_USAGE(0, 0, 1);
	close_end(near);
	ASSERT_USAGE(0, 0, 0);
}

static void purgatory_ends_a_while_after_a_newer_connection_opens(void **state)
{
	(void)state;
	open_host(0, 4);
	(void)enter_purgatory(10);
	(void)enter_purgatory(11);
	rig_pass_ms(scene.rig, PURGATORY_MS);
	(void)mock_join(connect_as(10));
	rig_pass_ms(scene.rig, PURGATORY_MS - 100);
	ASSERT_USAGE(1, 0, 2);
	rig_pass_ms(scene.rig, 200);
	ASSERT_USAGE(1, 0, 1);
}

static void a_replaced_connection_passes_through_purgatory(void **state)
{
	struct end *replaced;

	(void)state;
	open_host(0, 4);
	replaced = mock_join(connect_as(10));
	(void)mock_join(connect_as(10));
	close_end(replaced);
	ASSERT_USAGE(1, 0, 1);
	rig_pass_ms(scene.rig, PURGATORY_MS + 100);
	ASSERT_USAGE(1, 0, 0);
}

static void one_peer_holds_at_most_five(void **state)
{
	(void)state;
	open_host(0, 20);
	(void)enter_purgatory(11);
	for (uint32_t held = 1; held <= PURGATORY_PER_PEER + 2; held++) {
		(void)enter_purgatory(10);
		ASSERT_USAGE(0, 0, 1 + MIN_OF(held, PURGATORY_PER_PEER));
	}
}

static void a_reset_clears_purgatory_and_goes_on_listening(void **state)
{
	(void)state;
	open_host(1, 2);
	(void)enter_purgatory(10);
	(void)enter_purgatory(11);
	ASSERT_USAGE(0, 0, 2);
	shm_driver.control.reset(scene.host->device);
	ASSERT_USAGE(0, 1, 0);
	(void)mock_join(connect_as(10));
}

static void a_limit_below_one_mailbox_is_refused(void **state)
{
	struct qp_device_config config = rig_config(scene.rig, 1);
	struct qp_device *device;
	struct weft_error error;

	(void)state;
	config.mailbox_max_bytes = sizeof(struct shm_mailbox) - 1;
	assert_int_equal(shm_driver.control.open(&config, &device, &error), -EINVAL);
	assert_non_null(strstr(error.text, "mailbox_max_bytes"));
}

int main(void)
{
	const struct CMUnitTest mailboxes[] = {
		EMPTY_SCENE(spares_are_refilled_up_to_the_limit),
		EMPTY_SCENE(without_spares_mailboxes_are_made_on_demand),
		EMPTY_SCENE(a_dialled_mailbox_counts_against_the_limit),
		EMPTY_SCENE(a_fresh_mailbox_is_zero_and_out_of_the_last_peers_reach),
		EMPTY_SCENE(purgatory_holds_a_mailbox_until_the_peer_closes),
		EMPTY_SCENE(a_close_by_the_peer_or_an_unfinished_setup_needs_no_purgatory),
		EMPTY_SCENE(a_real_peer_empties_purgatory_by_closing_its_end),
		EMPTY_SCENE(purgatory_ends_a_while_after_a_newer_connection_opens),
		EMPTY_SCENE(a_replaced_connection_passes_through_purgatory),
		EMPTY_SCENE(one_peer_holds_at_most_five),
		EMPTY_SCENE(a_reset_clears_purgatory_and_goes_on_listening),
		EMPTY_SCENE(a_limit_below_one_mailbox_is_refused),
	};

	return cmocka_run_group_tests(mailboxes, NULL, NULL);
}
