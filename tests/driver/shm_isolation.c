/* Whatever a peer writes into shared memory or its socket costs at most its own connection. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pmd/shm/shm.h"
#include "pmd/shm/state.h"
#include "tests/driver/shm_mock.h"
#include "tests/fabric/random.h"
#include "tests/sim/pattern.h"

#define READ_ONLY (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)
#define SINK      8192U
#define CANARY    1U

/* The middle third is exposed. */
static uint8_t memory[3][SINK];

static struct qp_window expose_middle(struct end *end)
{
	pattern_fill(span_of(memory, sizeof(memory)), CANARY, 0);
	return end_expose(end, span_of(memory[1], SINK), KEY_WRITE);
}

static void assert_outside_untouched(void)
{
	assert_true(pattern_holds(span_of(memory[0], SINK), CANARY, 0));
	assert_true(pattern_holds(span_of(memory[2], SINK), CANARY, 2 * SINK));
}

static void assert_broken(struct end *end)
{
	RIG_UNTIL(scene.rig, end->failure);
	assert_int_equal(end->failure, -EPROTO);
	assert_int_equal(end->received, 0);
	end_disconnect(end);
}

static void show_region(struct mock *mock, uint32_t slot, int fd)
{
	struct shm_cm_msg cm_msg = {
		.packet = {.type = SHM_REGION, .region_slot = slot, .region_generation = 1},
		.fds = {fd},
		.fd_count = 1};

	assert_int_equal(shm_send(mock->fd, &cm_msg), 0);
	close(fd);
	rig_settle(scene.rig);
}

static void a_malformed_slot_breaks_the_connection(void **state)
{
	static const struct {
		uint32_t kind;
		uint32_t length;
		uint32_t prefix;
		uint64_t sink_addr;
		uint32_t bytes;
		struct qp_window source;
	} slots[] = {
		{.kind = SHM_SEND_INLINE, .length = SHM_SLOT_BYTES + 1},
		{.kind = SHM_SEND_BUFFERED, .length = SHM_MAX_MESSAGE + 1},
		{.kind = SHM_SEND_BATCH + 1},
		{.kind = SHM_SEND_BATCH},
		{.kind = SHM_SEND_BATCH, .length = QP_BATCH_ALIGN + 1},
		{.kind = SHM_SEND_BATCH, .length = SHM_BATCH_BYTES + QP_BATCH_ALIGN},
		{.kind = SHM_SEND_BATCH, .length = 64, .prefix = 64 - QP_BATCH_ALIGN + 1},
		{.kind = SHM_SEND_BATCH, .length = 64, .prefix = UINT32_MAX},
		{.kind = SHM_WRITE_BUFFERED, .bytes = SHM_PIECE_BYTES + 1},
		{.kind = SHM_WRITE_BUFFERED, .bytes = SINK + 1},
		{.kind = SHM_WRITE_BUFFERED, .sink_addr = SINK, .bytes = 1},
		{.kind = SHM_WRITE_BUFFERED, .sink_addr = UINT64_MAX, .bytes = 2},
		{.kind = SHM_WRITE_BY_REF, .bytes = SHM_MAX_BY_REF + 1},
		{.kind = SHM_WRITE_BY_REF, .bytes = SMALL_PAGE + 1},
		{.kind = SHM_WRITE_BY_REF, .bytes = 2, .source.addr = UINT64_MAX},
		{.kind = SHM_WRITE_BY_REF,
	         .bytes = 1,
	         .source.key = UINT64_C(1) << SHM_KEY_REGION_SHIFT},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(slots); i++) {
		struct mock *mock = mock_connect();
		struct end *end = mock_join(mock);
		const struct shm_write write = {
			.sink = {.key = expose_middle(end).key, .addr = slots[i].sink_addr},
			.source = slots[i].source,
			.length = slots[i].bytes};

		show_region(mock, 0, make_file(SMALL_PAGE, READ_ONLY));
		assert_int_equal(end->failure, 0);
		memcpy(mock->half->data, &slots[i].prefix, sizeof(slots[i].prefix));
		mock_publish(mock, slots[i].kind, slots[i].length, &write);
		assert_broken(end);
		assert_true(pattern_holds(span_of(memory, sizeof(memory)), CANARY, 0));
	}
}

static void a_tx_batch_shows_a_peer_nothing_of_another(void **state)
{
	struct mock *mock = mock_connect();
	struct qp *qp = mock_join(mock)->qp;
	struct end *other = scene.bystander_peer;
	const struct shm_conn *conn = conn_of(qp);

	(void)state;
	for (size_t i = 0; i < 10; i++)
		assert_true(end_try_send(other, 300));
	assert_non_null(other->qp->batch_end);
	for (size_t i = 0; i < 10; i++) {
		memset(shm_driver.data.reserve(qp, 65), 0, 65);
		shm_driver.data.commit(qp, 65);
	}
	rig_settle(scene.rig);
	assert_in_range(conn->tx_slot, 1, SHM_SENT_ALONE + 1);
	for (size_t i = 0; i < conn->tx_data; i++)
		assert_true(conn->ours->data[i] == 0 || conn->ours->data[i] == 65);
}

/* Messages that fit in a slot do not advance the data ring, so only a batch can wrap it. */
static void short_messages_are_still_batched_at_the_end_of_the_data_ring(void **state)
{
	struct end *writer = scene.bystander;
	const struct shm_conn *conn = conn_of(writer->qp);

	(void)state;
	for (uint32_t length = 8; length <= SHM_SLOT_BYTES; length += 4) {
		for (const uint32_t from = conn->tx_data; conn->tx_data - from < SHM_DATA_BYTES;) {
			const uint32_t first_slot = conn->tx_slot;

			for (uint32_t i = 0; i < 30; i++)
				assert_true(end_try_send(writer, length));
			RIG_UNTIL(scene.rig, scene.bystander_peer->received == writer->sent);
			assert_in_range(conn->tx_slot - first_slot, 1, 8);
		}
	}
}

static void a_message_that_names_a_window_does_not_wait_for_the_flush(void **state)
{
	struct end *writer = scene.bystander;
	const struct shm_conn *conn = conn_of(writer->qp);
	uint32_t published;

	(void)state;
	for (uint32_t i = 0; i <= SHM_SENT_ALONE; i++)
		assert_true(end_try_send(writer, 8));
	published = conn->tx_slot;
	assert_non_null(writer->qp->batch_end);
	(void)expose_middle(writer);
	assert_true(end_try_send(writer, 8));
	assert_int_equal(conn->tx_slot, published + 2);
}

static void a_message_to_another_peer_publishes_the_open_batch(void **state)
{
	struct end *first = mock_join(mock_connect());
	struct end *second = scene.bystander_peer;

	(void)state;
	for (uint32_t i = 0; i <= SHM_SENT_ALONE; i++)
		assert_true(end_try_send(first, 8));
	assert_int_equal(conn_of(first->qp)->tx_slot, SHM_SENT_ALONE);
	assert_true(end_try_send(second, 8));
	assert_int_equal(conn_of(first->qp)->tx_slot, SHM_SENT_ALONE + 1);
	RIG_UNTIL(scene.rig, scene.bystander->received == second->sent);
}

static void exposing_memory_to_another_peer_leaves_the_open_batch_whole(void **state)
{
	struct end *other = mock_join(mock_connect());
	struct end *writer = scene.bystander_peer;

	(void)state;
	for (uint32_t i = 0; i <= SHM_SENT_ALONE; i++)
		assert_true(end_try_send(writer, 100));
	(void)expose_middle(other);
	assert_true(end_try_send(writer, 100));
	RIG_UNTIL(scene.rig, scene.bystander->received == writer->sent);
}

static void claiming_to_have_consumed_too_much_breaks_the_connection(void **state)
{
	struct mock *mock = mock_connect();
	struct end *end = mock_join(mock);

	(void)state;
	mock->half->consumed = 100000;
	while (end_try_send(end, 8))
		assert_true(end->sent <= SHM_SLOTS + SHM_DATA_BYTES / qp_batch_bytes(8));
	assert_broken(end);
}

static void garbage_or_an_unsafe_region_on_the_socket_breaks_the_connection(void **state)
{
	struct mock *mock = mock_connect();
	struct end *end = mock_join(mock);

	(void)state;
	assert_int_equal(send(mock->fd, "garbage", 7, 0), 7);
	assert_broken(end);

	mock = mock_connect();
	end = mock_join(mock);
	mock_send_hello(mock);
	assert_broken(end);

	mock = mock_connect();
	end = mock_join(mock);
	show_region(mock, 0, make_file(SMALL_PAGE, 0));
	assert_broken(end);

	mock = mock_connect();
	end = mock_join(mock);
	show_region(mock, REGION_SLOTS, make_file(SMALL_PAGE, READ_ONLY));
	assert_broken(end);
}

static void read_every_byte(struct end *end, const struct qp_event *event)
{
	static uint8_t copy[SHM_MAX_MESSAGE];

	assert_in_range(event->length, 0, SHM_MAX_MESSAGE);
	end->arg = memcpy(copy, event->data, event->length);
}

static void scribble(struct sim_random *random, const struct mapping *mapping, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		mapping->base[sim_below(random, (uint32_t)mapping->length)] =
			(uint8_t)sim_next(random);
}

/* Close enough to valid that most of them get past the first check. */
static void publish_nonsense(struct sim_random *random, struct mock *mock, uint64_t key)
{
	const uint32_t kind = sim_below(random, 4);
	const struct shm_write write = {
		.sink = {.key = key + sim_below(random, 2), .addr = sim_below(random, SINK / 2)},
		.source = {.key = sim_below(random, 2), .addr = sim_below(random, SINK)},
		.length = sim_below(random, SINK / 2 + 500)};

	mock_publish(mock, kind, sim_below(random, kind ? SHM_MAX_MESSAGE + 9 : SHM_SLOT_BYTES + 2),
	             &write);
}

static void a_peer_that_scribbles_on_its_mailbox_harms_nobody_else(void **state)
{
	struct sim_random random = {1};
	uint8_t *const source = host_memory(scene.host, SINK);

	(void)state;
	for (uint32_t round = 0; round < 40; round++) {
		struct mock *mock = mock_connect();
		struct end *end = mock_join(mock);
		const struct qp_window window = expose_middle(end);
		const struct span lent = span_of(source, SINK);
		struct outcome outcome = {0};

		end->on_receive = read_every_byte;
		show_region(mock, 0, make_file(2 * SINK, READ_ONLY));
		for (uint32_t i = 0; i < 300 && !end->failure; i++) {
			scribble(&random, &mock->mailbox, round * round);
			publish_nonsense(&random, mock, window.key);
			(void)end_try_send(end, 1 + sim_below(&random, SHM_MAX_MESSAGE));
			outcome.pending +=
				shm_driver.data.write(end->qp, &lent, window, &outcome).pending;
			rig_step(scene.rig);
		}
		end_disconnect(end);
		RIG_UNTIL(scene.rig, !end->qp);
		assert_int_equal(outcome.pending, 0);
		assert_outside_untouched();
	}
}

/* The host does not look at a parked connection until it is told to. */
static void park_everyone(void)
{
	rig_settle(scene.rig);
	RIG_UNTIL(scene.rig, shm_driver.control.arm(scene.host->cq));
}

static void send_and_lose_the_hint(struct mock *thief)
{
	end_send(scene.bystander, 8);
	shm_driver.data.flush(scene.bystander->host->cq);
	memset(thief->host_hints.base, 0, thief->host_hints.length);
}

static void a_stolen_hint_only_delays_a_message(void **state)
{
	struct mock *thief = mock_connect();

	(void)state;
	(void)mock_join(thief);
	park_everyone();
	rig_step(scene.rig);
	send_and_lose_the_hint(thief);
	rig_settle(scene.rig);
	assert_int_equal(scene.bystander_peer->received, 0);
	rig_pass_ms(scene.rig, 1000);
	assert_int_equal(scene.bystander_peer->received, 1);
}

static void a_stolen_hint_does_not_keep_a_sleeper_asleep(void **state)
{
	struct mock *thief = mock_connect();
	struct pollfd wake = {.fd = scene.host->worker.epoll_fd, .events = POLLIN};

	(void)state;
	(void)mock_join(thief);
	park_everyone();
	send_and_lose_the_hint(thief);
	assert_int_equal(poll(&wake, 1, 0), 1);
	rig_settle(scene.rig);
	assert_int_equal(scene.bystander_peer->received, 1);
}

static void false_hints_and_doorbells_cause_no_events(void **state)
{
	struct mock *liar = mock_connect();
	const struct end *end = mock_join(liar);

	(void)state;
	for (uint32_t i = 0; i < 10; i++) {
		park_everyone();
		memset(liar->host_hints.base, 0xff, liar->host_hints.length);
		assert_int_equal(send(liar->doorbell[0], "ring", 4, 0), 4);
	}
	assert_int_equal(shutdown(liar->doorbell[0], SHUT_RDWR), 0);
	park_everyone();
	assert_int_equal(poll(&(struct pollfd){scene.host->worker.epoll_fd, POLLIN, 0}, 1, 0), 0);
	assert_int_equal(end->events, 1);
	assert_int_equal(scene.bystander_peer->events, 1);
}

static void a_peer_that_never_consumes_or_reads_its_doorbell_stalls_nobody(void **state)
{
	struct mock *mock = mock_connect();
	struct end *end = mock_join(mock);

	(void)state;
	((struct shm_status *)(void *)mock->status.mapping.base)->asleep = 1;
	for (uint32_t i = 1; i <= 2 * SHM_SLOTS; i++) {
		mock->half->parked = i * SHM_PARK_COUNT_UNIT | SHM_WANTS_SLOTS;
		(void)end_try_send(end, 8);
		rig_step(scene.rig);
	}
	assert_int_equal(end->sent, SHM_SLOTS);
}

static void a_released_region_is_retired_and_its_slot_serves_the_next(void **state)
{
	struct end *writer = scene.bystander;
	const struct qp_window window = expose_middle(scene.bystander_peer);

	(void)state;
	for (uint32_t tag = 2; tag < 6; tag++) {
		const struct span source = span_of(end_shared_memory(writer, SINK), SINK);
		struct outcome outcome = {0};

		pattern_fill(source, tag, 0);
		end_move(writer, KEY_WRITE, source, window, &outcome);
		assert_int_equal(outcome.pending, 1);
		RIG_UNTIL(scene.rig, outcome.pending == 0);
		assert_true(pattern_holds(span_of(memory[1], SINK), tag, 0));
		assert_int_equal(region_release(&writer->host->regions, source.base), 0);
		shm_driver.control.regions_changed(writer->host->device);
		rig_settle(scene.rig);
		assert_null(conn_of(scene.bystander_peer->qp)->peer_regions[0]);
	}
}

/* A quiesced link goes on sending keepalives, however full its ring was at the time. */
static void a_sender_that_was_blocked_finds_room_during_a_pause(void **state)
{
	struct end *writer = scene.bystander;
	uint32_t events;

	(void)state;
	while (end_try_send(writer, 8))
		continue;
	shm_driver.control.pause(writer->host->cq, true);
	for (uint32_t i = 0; i < 2 * SHM_SLOTS; i++) {
		RIG_UNTIL(scene.rig, scene.bystander_peer->received == writer->sent);
		assert_true(end_try_send(writer, 8));
	}
	events = writer->events;
	shm_driver.control.pause(writer->host->cq, false);
	RIG_UNTIL(scene.rig, writer->events > events);
}

int main(void)
{
	const struct CMUnitTest isolation[] = {
		SCENE(a_malformed_slot_breaks_the_connection),
		SCENE(a_tx_batch_shows_a_peer_nothing_of_another),
		SCENE(a_message_to_another_peer_publishes_the_open_batch),
		SCENE(exposing_memory_to_another_peer_leaves_the_open_batch_whole),
		SCENE(short_messages_are_still_batched_at_the_end_of_the_data_ring),
		SCENE(a_message_that_names_a_window_does_not_wait_for_the_flush),
		SCENE(claiming_to_have_consumed_too_much_breaks_the_connection),
		SCENE(garbage_or_an_unsafe_region_on_the_socket_breaks_the_connection),
		SCENE(a_peer_that_scribbles_on_its_mailbox_harms_nobody_else),
		SCENE(a_stolen_hint_only_delays_a_message),
		SCENE(a_stolen_hint_does_not_keep_a_sleeper_asleep),
		SCENE(false_hints_and_doorbells_cause_no_events),
		SCENE(a_peer_that_never_consumes_or_reads_its_doorbell_stalls_nobody),
		SCENE(a_released_region_is_retired_and_its_slot_serves_the_next),
		SCENE(a_sender_that_was_blocked_finds_room_during_a_pause),
	};

	return cmocka_run_group_tests(isolation, NULL, NULL);
}
