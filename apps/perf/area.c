/* The client side of the benchmark protocol: hello, commands and receipts. */
#include "perf/area.h"

#include "common/alarm.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define NS_PER_MS        UINT64_C(1000000)
#define RECEIPT_RETRY_MS 250U /* how often an overdue receipt is requested again */
#define HELLO_TRIES      3U   /* the first hello of a run is sent only once */

/* Start one operation and wait for its final event. */
static bool run_op(struct client *client, enum operation kind, const struct weft_op *op)
{
	while (!client->failed) {
		const int rc = (kind == OP_PUT ? weft_put : weft_get)(client->worker, op, NULL);

		if (rc == 0) {
			client->ops++;
			break;
		}
		if (rc == -EAGAIN)
			client_wait(client);
		else
			client_fail_operation(client, rc);
	}
	client_drain(client);
	return client_is_ok(client);
}

/*
 * Poll until there are events or @p deadline_ms. Returns false if the deadline had already passed.
 */
static bool wait_until(struct client *client, uint64_t deadline_ms)
{
	const uint64_t now = clock_ms();

	if (now < deadline_ms)
		client_wait_for(client, (deadline_ms - now) * NS_PER_MS);
	return now < deadline_ms;
}

/* Post one of the client's entries, and return its match bits. */
static uint64_t post(struct client *client, enum client_entry which, void *sink, uint64_t length)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
		.portal = BENCH_SESSION_PORTAL,
		.match_bits = weft_unique_bits(client->worker),
		.cookie = which,
		.addr = sink,
		.length = length,
	};
	const int rc = weft_post(client->worker, &entry, &client->entries[which]);

	if (rc < 0)
		client_fail(client, "cannot post an entry: %s", weft_status_text(rc));
	return entry.match_bits;
}

static void unlink_entry(struct client *client, enum client_entry which)
{
	if (client->entries[which].value != 0)
		weft_unlink(client->worker, client->entries[which]);
	while (client->entries[which].value != 0)
		client_wait(client);
}

static void unlink_session_entries(struct client *client)
{
	client->in_session = false;
	weft_client_close(client->caller);
	client->caller = NULL;
	unlink_entry(client, ENTRY_RECEIPT);
	unlink_entry(client, ENTRY_ECHO);
}

static void check_welcome(struct client *client)
{
	const char *const nid = client->server_name;
	const uint64_t status = client->welcome.status;

	if (status == BENCH_BUSY)
		client_fail(
			client,
			"%s has no room for another client of this size; wait for one to finish, or lower --size",
			nid);
	else if (status == BENCH_NO_MEMORY)
		client_fail(client, "%s has no memory for this run: %.*s", nid,
		            (int)sizeof(client->welcome.reason), client->welcome.reason);
	else if (status == BENCH_INVALID && (client->hello.flags & BENCH_CALLS))
		client_fail(client, "%s refuses calls, as a weftd of 0.1.0 does; upgrade it", nid);
	else if (status == BENCH_INVALID && (client->hello.flags & BENCH_NEW_BYTES))
		client_fail(
			client,
			"%s refuses to read and rewrite messages, as a weftd of 0.1.0 does; upgrade it, or add --same-bytes",
			nid);
	else if (status != BENCH_ACCEPTED || client->welcome.wait_mode > WEFT_WAIT_SLEEP)
		client_fail(
			client,
			"%s speaks another benchmark protocol; run the same version at both ends",
			nid);
}

static void send_hello(struct client *client)
{
	struct bench_hello hello = client->hello;
	const struct weft_op op = {
		.size = sizeof(op),
		.flags = WEFT_OP_ACK,
		.target = client->server,
		.portal = BENCH_HELLO_PORTAL,
		.addr = &hello,
		.length = bench_hello_bytes(&hello),
		.timeout_ms = client_hello_timeout_ms(client),
	};

	client->transient_error = 0;
	client->welcomed = false;
	client->events_sent = 0;
	client->bytes_sent = 0;
	client->receipt = 0;
	hello.serial = ++client->hello.serial;
	hello.welcome_bits = post(client, ENTRY_WELCOME, &client->welcome, sizeof(client->welcome));
	hello.receipt_bits = post(client, ENTRY_RECEIPT, NULL, 0);
	if (hello.echo != BENCH_NO_ECHO)
		hello.echo_bits = post(client, ENTRY_ECHO, client->echo_sink, hello.area_bytes);
	bench_swap(&hello, sizeof(hello));
	run_op(client, OP_PUT, &op);
	const uint64_t deadline_ms = clock_ms() + client_timeout_ms(client);

	while (!client->welcomed && client_is_ok(client)) {
		if (!wait_until(client, deadline_ms))
			client_message_lost(client, -ETIMEDOUT);
	}
	unlink_entry(client, ENTRY_WELCOME);
}

static void open_caller(struct client *client)
{
	const struct weft_client_opts opts = {.size = sizeof(opts),
	                                      .service = (uint32_t)client->welcome.area_bits,
	                                      .server = client->server,
	                                      .depth = WEFT_RPC_MAX_DEPTH};
	const int rc = weft_client_open(client->worker, &opts, &client->caller);

	if (rc < 0)
		client_fail_operation(client, rc);
}

/* Start a new session, in place of the current one if there is one. */
static bool start_session(struct client *client)
{
	uint32_t tries = client->hello.serial == 0 ? 1 : HELLO_TRIES;

	do {
		unlink_session_entries(client);
		send_hello(client);
	} while (client->transient_error != 0 && !client->failed && --tries > 0);
	if (client->transient_error != 0)
		client_fail_operation(client, client->transient_error);
	bench_swap(&client->welcome, BENCH_WELCOME_WORD_BYTES);
	check_welcome(client);
	if (!client->failed && wants_calls(client->options))
		open_caller(client);
	client_refresh_rails(client);
	client->in_session = !client->failed;
	return client->in_session;
}

bool area_open(struct client *client, uint64_t bytes, enum buffer_kind memory, enum bench_echo echo,
               void *echo_sink)
{
	client->hello.magic = BENCH_MAGIC;
	if (client->hello.serial == 0)
		client->hello.run = clock_ms();
	client->hello.probe_ms = fabric_peer_timeout_ms(&client->options->fabric);
	client->hello.area_bytes = bytes;
	client->hello.memory = memory;
	client->hello.echo = echo;
	client->hello.flags = (client->options->pattern == PATTERN_NEW ? BENCH_NEW_BYTES : 0) |
	                      (wants_calls(client->options) ? BENCH_CALLS : 0);
	client->echo_sink = echo_sink;
	return start_session(client);
}

bool area_replace(struct client *client)
{
	return client_try_again(client) && start_session(client);
}

struct weft_op area_op(const struct client *client)
{
	return (struct weft_op){
		.size = sizeof(struct weft_op),
		.target = client->server,
		.portal = BENCH_SESSION_PORTAL,
		.match_bits = client->welcome.area_bits,
	};
}

static void send_command(struct client *client, uint64_t word, uint32_t flags)
{
	struct weft_op op = area_op(client);

	op.flags = flags;
	op.match_bits = client->welcome.command_bits;
	op.user_data = word;
	run_op(client, OP_PUT, &op);
}

void area_close(struct client *client)
{
	/*
	 * Ask for an ACK, so that the goodbye arrives before the engine is destroyed. If it is
	 * lost, the server's probes end the session.
	 */
	if (client->in_session)
		send_command(client, BENCH_GOODBYE, WEFT_OP_ACK);
	unlink_session_entries(client);
}

bool area_transfer(struct client *client, enum operation kind, void *bytes, uint64_t length)
{
	struct weft_op op = area_op(client);

	op.flags = kind == OP_PUT ? WEFT_OP_ACK : 0;
	op.addr = bytes;
	op.length = length;
	return run_op(client, kind, &op);
}

static uint64_t confirmed(const struct client *client)
{
	return bench_receipt_events(client->receipt);
}

/*
 * Wait until the server has confirmed @p events PUT events. A PUT without an ACK, a command or a
 * receipt can be lost without any error, so ask again until the count stops rising.
 */
static void await_count(struct client *client, uint64_t events)
{
	uint64_t seen = confirmed(client);
	uint32_t waited_ms = 0;

	send_command(client, events, 0);
	while (confirmed(client) < events && !client->failed) {
		const uint64_t deadline_ms = clock_ms() + RECEIPT_RETRY_MS;

		while (confirmed(client) < events && !client->failed &&
		       wait_until(client, deadline_ms))
			continue;
		if (confirmed(client) >= events)
			return;
		waited_ms = confirmed(client) == seen ? waited_ms + RECEIPT_RETRY_MS : 0;
		seen = confirmed(client);
		/*
		 * After a transient error some PUTs are expected to be missing, so give up sooner.
		 */
		if (waited_ms >
		    (client->transient_error != 0 ? RECEIPT_RETRY_MS : client_timeout_ms(client))) {
			client_message_lost(client, -ETIMEDOUT);
			return;
		}
		send_command(client, 0, 0);
	}
}

uint64_t area_await_receipt(struct client *client, struct put_counts put_counts)
{
	client->events_sent += put_counts.events;
	client->bytes_sent += put_counts.bytes;
	await_count(client, client->events_sent - put_counts.failed_events);

	if (confirmed(client) > client->events_sent) {
		client_fail(client,
		            "the server got %" PRIu64 " messages of %" PRIu64
		            ", so some came twice; this is a bug in weft",
		            confirmed(client), client->events_sent);
		return 0;
	}
	if (confirmed(client) == client->events_sent &&
	    client->receipt != bench_receipt(client->events_sent, client->bytes_sent))
		client_fail(client,
		            "the server got every message, but not their %" PRIu64
		            " bytes; this is a bug in weft",
		            client->bytes_sent);
	return client->events_sent - confirmed(client);
}
