/*
 * Bad input on TCP. Each case may close only its own connection, must be counted, and must leave
 * the engine idle and able to serve others.
 */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "groups.h"

static const struct weft_engine_opts defaults;
static const struct weft_engine_opts short_timeout = {.peer_timeout_ms = SHORT_TIMEOUT_MS};
static const struct mock kernel;

static void assert_still_serves(const struct node *node)
{
	const struct wire *wire;

	assert_rests(node);
	wire = mock_dial((struct mock){.host = 200}, CONTROL);
	mock_exchange(node, wire, wire);
}

static struct bytes changed(struct bytes bytes, uint32_t at, uint32_t width, uint64_t value)
{
	set_number(&bytes, at, width, value);
	return bytes;
}

static uint32_t lines_logged(struct node *node)
{
	uint32_t lines = 0;

	pthread_mutex_lock(&node->log_lock);
	for (const char *c = node->log; *c; c++)
		lines += *c == '\n';
	pthread_mutex_unlock(&node->log_lock);
	return lines;
}

static void foreign_protocols_are_dropped_and_the_log_is_rate_limited(void **state)
{
	enum {
		CALLS = 200
	};
	static const char text[] = "GET / HTTP/1.1\r\n\r\n";
	struct node *node = quiet_node(defaults);
	const struct bytes good = handshake_of(kernel, CONTROL);
	struct bytes foreign[] = {
		{0},
		changed(good, 8, 8, process_of(WEFT_HOST + 1).nid.value),
		changed(good, REQUEST_BYTES, 4, 0xeebc0ded),
		changed(good, REQUEST_BYTES + AT_ADDRESS_COUNT, 4, 17),
		changed(good, REQUEST_BYTES + AT_ADDRESS_COUNT, 4, 0x40000000),
	};

	(void)state;
	append(&foreign[0], text, sizeof(text));
	for (uint32_t i = 0; i < CALLS; i++) {
		struct wire *wire = wire_connect(kernel);

		wire_write(wire, foreign[i % COUNT_OF(foreign)]);
		assert_int_equal(wire_await_end(wire), 0);
		assert_int_equal(info_of(node).callers_dropped, i + 1);
	}
	assert_true(node_logged(node, "does not speak LNet") && node_logged(node, "another NID"));
	assert_in_range(lines_logged(node), COUNT_OF(foreign), CALLS / 2);
	assert_still_serves(node);
}

static void a_hello_that_names_nobody_is_refused(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct bytes good = hello_of(kernel, CONTROL);
	const struct bytes hellos[] = {
		changed(good, AT_SENDER, 8, UINT64_MAX),
		changed(good, AT_SENDER, 8, 0),
		changed(good, AT_SENDER, 8, node->self.nid.value),
		changed(good, AT_SENDER + 6, 2, 5),
		changed(good, AT_PID, 4, 0),
		changed(good, AT_INCARNATION, 8, 0),
		hello_of(kernel, 4),
		hello_of(kernel, REFUSED),
	};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(hellos); i++) {
		struct wire *wire = wire_connect(kernel);

		wire_write(wire, request_of(kernel));
		wire_write(wire, hellos[i]);
		wire->hello = wire_read(wire, HELLO_BYTES);
		assert_int_equal(type_in_weft_hello(wire), REFUSED);
		assert_int_equal(wire_await_end(wire), 0);
	}
	assert_int_equal(stats_of(node->worker).rejects_sent, COUNT_OF(hellos));
	assert_string_equal(node->history, "");
	assert_still_serves(node);
}

static void a_wrong_frame_closes_its_link(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct bytes good = header_of(kernel, (struct message){.type = PUT});
	const struct bytes frames[] = {
		changed(good, 0, 4, 0xc2),
		changed(good, 0, 4, 0xc1000000),
		changed(good, AT_TYPE, 4, 4),
		changed(good, AT_LENGTH, 4, MIB + 1),
		changed(good, AT_LENGTH, 4, UINT32_MAX),
		changed(good, AT_DESTINATION, 8, process_of(9).nid.value),
		changed(header_of(kernel, (struct message){.type = GET}), AT_LENGTH, 4, 1),
		changed(header_of(kernel, (struct message){.type = ACK}), AT_LENGTH, 4, 1),
	};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(frames); i++) {
		const struct wires wires = mock_dial_all(kernel);

		wire_write(i % 2 ? wires.control : wires.out, frames[i]);
		wire_await_end(wires.control);
		wire_await_end(wires.in);
		wire_await_end(wires.out);
		AWAIT(node->seen[WEFT_EVENT_PEER_DOWN] == i + 1);
		assert_int_equal(node->last[WEFT_EVENT_PEER_DOWN].status, -EPROTO);
		assert_int_equal(stats_of(node->worker).protocol_errors, i + 1);
	}
	assert_true(node_logged(node, "more than 1 MiB"));
	assert_still_serves(node);
}

static void half_a_header_and_then_the_end(void **state)
{
	struct node *node = quiet_node(defaults);
	struct wire *caller = wire_connect(kernel);
	struct wire *peer = mock_dial(kernel, CONTROL);
	const struct bytes handshake = handshake_of(kernel, CONTROL);
	const struct bytes header = header_of(kernel, (struct message){.type = PUT});

	(void)state;
	wire_send(caller, handshake.at, handshake.length / 2);
	wire_close(caller);
	AWAIT(info_of(node).callers_dropped == 1);
	wire_send(peer, header.at, header.length / 2);
	wire_close(peer);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	assert_int_equal(stats_of(node->worker).dropped, 1);
	assert_still_serves(node);
}

static void silence_before_a_hello_or_within_a_frame(void **state)
{
	struct node *node = quiet_node(short_timeout);
	const struct work *entry = post_window(node->worker, 0, plain(MIB), MIB);
	const struct bytes request = request_of(kernel);
	const struct bytes header = header_of(kernel, (struct message){PUT, .length = MIB});
	struct wire *wires[] = {wire_connect(kernel), wire_connect(kernel),
	                        mock_dial(kernel, CONTROL),
	                        mock_dial((struct mock){.host = 3}, CONTROL)};

	(void)state;
	wire_try_send(wires[1], request.at, request.length);
	wire_send(wires[2], header.at, header.length / 2);
	wire_write(wires[3], header_of(wires[3]->mock, (struct message){PUT, .length = MIB}));
	for (uint32_t i = 0; i < COUNT_OF(wires); i++)
		wire_await_end(wires[i]);
	assert_int_equal(info_of(node).callers_dropped, 2);
	assert_int_equal(stats_of(node->worker).protocol_errors, 2);
	AWAIT(entry->events);
	assert_int_equal(entry->last.status, -EPROTO);
	assert_still_serves(node);
}

static void the_oldest_connections_without_a_hello_are_dropped(void **state)
{
	enum {
		ROOM = 256,
		CALLERS = ROOM + 20
	};
	const struct node *node = quiet_node(defaults);
	struct wire *oldest = wire_connect(kernel);

	(void)state;
	for (uint32_t i = 1; i < CALLERS; i++)
		wire_connect(kernel);
	AWAIT(info_of(node).callers_dropped >= CALLERS - ROOM);
	assert_rests(node);
	assert_int_equal(info_of(node).callers_dropped, CALLERS - ROOM);
	assert_false(wire_is_quiet(oldest));
	assert_still_serves(node);
}

/*
 * The mock poses as a weft node and sends keepalives, so that only the limit on held messages can
 * close the link.
 */
static void a_peer_that_asks_and_never_reads_is_cut_off(void **state)
{
	const struct mock mock = {.incarnation = WEFT_START};
	struct node *node = quiet_node(short_timeout);
	const struct bytes get = header_of(mock, (struct message){GET, MIB, .handle = {1, 2}});
	const struct bytes keepalive = header_of(mock, (struct message){NOOP, .cookie = 1});
	const uint32_t length = 5000 * HEADER_BYTES;
	uint8_t *gets = plain(length);
	struct wires wires;
	uint32_t sent = 0;

	(void)state;
	for (uint32_t at = 0; at < length; at += HEADER_BYTES)
		memcpy(gets + at, get.at, HEADER_BYTES);
	post_window(node->worker, 0, plain(MIB), MIB);
	wires = mock_dial_all(mock);
	for (uint32_t i = 0; i < WAIT_LIMIT_MS / 10 && !node->seen[WEFT_EVENT_PEER_DOWN]; i++) {
		sent += wire_try_send(wires.control, gets + sent, length - sent);
		wire_try_send(wires.in, keepalive.at, keepalive.length);
		poll_for(10);
	}
	assert_true(node_logged(node, "does not read the answers"));
	assert_in_range(stats_of(node->worker).messages_received, 1, length / HEADER_BYTES - 1);
	assert_still_serves(node);
}

/* ---- Running out of descriptors ---- */

#define LOW_LIMIT 128U

static struct {
	struct rlimit usual;
	int fds[LOW_LIMIT];
	uint32_t count;
} taken;

static void limit_descriptors(rlim_t most)
{
	if (!taken.usual.rlim_max)
		assert_int_equal(getrlimit(RLIMIT_NOFILE, &taken.usual), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, taken.usual.rlim_max}), 0);
}

/*
 * Open descriptors up to the limit. Wait for the control thread first, because a failing accept()
 * holds one for a moment.
 */
static void use_up_descriptors(const struct node *node)
{
	assert_rests(node);
	limit_descriptors(LOW_LIMIT);
	for (int fd; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
		taken.fds[taken.count++] = fd;
}

static void give_descriptors_back(void)
{
	while (taken.count)
		close(taken.fds[--taken.count]);
	if (taken.usual.rlim_max)
		limit_descriptors(taken.usual.rlim_cur);
}

static int end_shortage(void **state)
{
	give_descriptors_back();
	return rig_teardown(state);
}

#define SHORTAGE_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, end_shortage)

static void without_descriptors_callers_are_turned_away(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *served = mock_dial(kernel, CONTROL);
	struct wire *callers[] = {wire_new(kernel), wire_new(kernel), wire_new(kernel)};
	struct work *work;

	(void)state;
	use_up_descriptors(node);
	for (uint32_t i = 0; i < COUNT_OF(callers); i++) {
		assert_int_equal(wire_try_connect(callers[i]), 0);
		AWAIT(!wire_is_quiet(callers[i]));
		assert_int_equal(info_of(node).callers_dropped, i + 1);
	}
	assert_true(node_logged(node, "out of descriptors"));
	assert_rests(node);
	work = put(node->worker, op_to(process_of(9), 0, NULL, 0));
	assert_int_equal(ASSERT_ENDS(work, -ENOBUFS)->last.delivery, WEFT_NEVER_SENT);
	mock_exchange(node, served, served);
	give_descriptors_back();
	assert_still_serves(node);
}

static void a_silent_caller_gives_up_its_descriptor(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wire *silent = wire_connect(kernel);
	struct wire *caller = wire_new(kernel);

	(void)state;
	use_up_descriptors(node);
	assert_int_equal(wire_try_connect(caller), 0);
	wire_write(caller, handshake_of(kernel, CONTROL));
	wire_read(caller, HELLO_BYTES);
	mock_exchange(node, caller, caller);
	assert_false(wire_is_quiet(silent));
}

/* With a limit of 3, closing the acceptor's spare descriptor does not make accept() succeed. */
static void a_caller_that_cannot_be_turned_away_waits(void **state)
{
	const struct node *node = quiet_node(defaults);
	struct wire *caller = wire_new(kernel);

	(void)state;
	limit_descriptors(3);
	assert_int_equal(wire_try_connect(caller), 0);
	wire_write(caller, handshake_of(kernel, CONTROL));
	assert_rests(node);
	give_descriptors_back();
	wire_read(caller, HELLO_BYTES);
	mock_exchange(node, caller, caller);
}

int test_bad_input(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(foreign_protocols_are_dropped_and_the_log_is_rate_limited),
		RIG_TEST(a_hello_that_names_nobody_is_refused),
		RIG_TEST(a_wrong_frame_closes_its_link),
		RIG_TEST(half_a_header_and_then_the_end),
		RIG_TEST(silence_before_a_hello_or_within_a_frame),
		RIG_TEST(the_oldest_connections_without_a_hello_are_dropped),
		RIG_TEST(a_peer_that_asks_and_never_reads_is_cut_off),
		SHORTAGE_TEST(without_descriptors_callers_are_turned_away),
		SHORTAGE_TEST(a_silent_caller_gives_up_its_descriptor),
		SHORTAGE_TEST(a_caller_that_cannot_be_turned_away_waits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
