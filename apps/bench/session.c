/* One session of the benchmark service: its area, echoes, receipts and probes. */
#include "bench/session.h"

#include "common/alarm.h"
#include "common/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/rpc.h>

#define NO_RECEIPT        UINT64_MAX
#define MAX_MISSED_PROBES 3U /* a failing rail can lose one or two probes */

struct weft_op op_to_client(struct weft_process client, uint64_t match_bits, uint64_t cookie)
{
	return (struct weft_op){
		.size = sizeof(struct weft_op),
		.target = client,
		.portal = BENCH_SESSION_PORTAL,
		.match_bits = match_bits,
		.cookie = cookie,
	};
}

struct session *session_create(struct weft_engine *engine, struct weft_worker *worker,
                               struct weft_process client, const struct bench_hello *hello)
{
	struct session *const session = calloc(1, sizeof(*session));

	if (session == NULL)
		return NULL;
	session->state = SESSION_ALLOCATING;
	session->engine = engine;
	session->worker = worker;
	session->client = client;
	session->hello = *hello;
	session->receipt_at = NO_RECEIPT;
	session->echo = op_to_client(client, hello->echo_bits, cookie_make(session, ROLE_SENT));
	return session;
}

void session_destroy(struct session *session)
{
	buffer_free(&session->area, session->engine, session->worker);
	buffer_free(&session->echo_source, session->engine, session->worker);
	free(session);
}

void session_close(struct session *session)
{
	if (session->state == SESSION_CLOSING)
		return;
	session->state = SESSION_CLOSING;
	if (session->serves_calls)
		weft_service_close(session->worker, session->service);
	/* An entry that was never posted has a zero id, which weft_unlink() does not find. */
	weft_unlink(session->worker, session->area_entry);
	weft_unlink(session->worker, session->command_entry);
	weft_unlink(session->worker, session->alarm);
}

/* Start a PUT. Returns true if it must be tried again after WEFT_EVENT_CAN_SEND. */
static bool try_send(struct session *session, const struct weft_op *op)
{
	const int rc = weft_put(session->worker, op, NULL);

	if (rc == 0)
		session->pending++;
	else if (rc != -EAGAIN)
		session_close(session);
	return rc == -EAGAIN;
}

static void send_welcome(struct session *session)
{
	struct weft_op op = op_to_client(session->client, session->hello.welcome_bits,
	                                 cookie_make(session, ROLE_SENT));

	op.flags = WEFT_OP_ACK;
	op.timeout_ms = (uint32_t)session->hello.probe_ms * MAX_MISSED_PROBES;
	op.addr = &session->welcome;
	op.length = sizeof(session->welcome);
	session->welcome_blocked = try_send(session, &op);
}

static struct weft_op receipt_op(struct session *session)
{
	struct weft_op op = op_to_client(session->client, session->hello.receipt_bits,
	                                 cookie_make(session, ROLE_SENT));

	op.user_data = bench_receipt(session->events, session->bytes);
	return op;
}

static void send_receipt(struct session *session)
{
	const struct weft_op op = receipt_op(session);

	session->receipt_blocked = try_send(session, &op);
}

static int set_alarm(struct session *session)
{
	const int rc =
		alarm_set(session->worker, BENCH_SESSION_PORTAL, cookie_make(session, ROLE_ALARM),
	                  (uint32_t)session->hello.probe_ms, &session->alarm);

	if (rc == 0)
		session->pending++;
	return rc;
}

/* Check that the client is alive, since one that dies behind a router causes no PEER_DOWN. */
static void probe(struct session *session)
{
	struct weft_op op = receipt_op(session);

	if (session->missed_probes++ == MAX_MISSED_PROBES || set_alarm(session) < 0) {
		session_close(session);
		return;
	}
	op.flags = WEFT_OP_ACK;
	op.timeout_ms = (uint32_t)session->hello.probe_ms;
	try_send(session, &op);
}

static uint8_t *echo_bytes(const struct session *session, const struct ping *ping)
{
	const struct buffer *const source =
		session->hello.echo == BENCH_ECHO ? &session->echo_source : &session->area;

	return source->bytes + ping->offset;
}

static void send_echo(struct session *session, uint32_t slot)
{
	struct ping *const ping = &session->pings[slot];

	session->echo.addr = echo_bytes(session, ping);
	session->echo.length = ping->length;
	session->echo.offset = ping->offset;
	session->echo.user_data = bench_ping(slot, ping->length);
	ping->echo_blocked = try_send(session, &session->echo);
}

static int post(struct session *session, struct weft_entry entry, enum cookie_role role,
                struct weft_entry_id *id)
{
	entry.size = sizeof(entry);
	entry.source = session->client;
	entry.portal = BENCH_SESSION_PORTAL;
	entry.cookie = cookie_make(session, role);
	const int rc = weft_post(session->worker, &entry, id);

	if (rc == 0)
		session->pending++;
	return rc;
}

static int post_entries(struct session *session)
{
	const struct weft_entry area = {
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET,
		.match_bits = weft_unique_bits(session->worker),
		.addr = session->area.bytes,
		.length = session->hello.area_bytes,
	};
	const struct weft_entry commands = {
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
		.match_bits = weft_unique_bits(session->worker),
	};
	int rc = post(session, area, ROLE_AREA, &session->area_entry);

	session->welcome.area_bits = area.match_bits;
	session->welcome.command_bits = commands.match_bits;
	if (rc == 0)
		rc = post(session, commands, ROLE_COMMANDS, &session->command_entry);
	return rc < 0 ? rc : set_alarm(session);
}

static int allocate(struct session *session, struct buffer *buffer, struct weft_error *error)
{
	return buffer_alloc(buffer, session->engine, session->worker,
	                    (enum buffer_kind)session->hello.memory, session->hello.area_bytes,
	                    error);
}

/* Allocate and post the area, and send the welcome. Returns early if the pool must grow first. */
static void try_to_open(struct session *session)
{
	struct weft_info info = {.size = sizeof(info)};
	struct weft_error error;
	int rc = allocate(session, &session->area, &error);

	if (rc == 0 && session->hello.echo == BENCH_ECHO)
		rc = allocate(session, &session->echo_source, &error);
	if (rc == -EAGAIN)
		return;
	if (rc == 0 && (rc = post_entries(session)) < 0)
		explain(&error, rc, "cannot post an entry; wait for another run to finish");
	if (rc == 0 && (session->hello.flags & BENCH_CALLS) &&
	    (rc = session_serve_calls(session)) < 0)
		explain(&error, rc,
		        "cannot open another RPC service; wait for another run to finish");
	if (rc < 0)
		snprintf(session->welcome.reason, sizeof(session->welcome.reason), "%.255s",
		         error.text);

	weft_engine_info(session->engine, &info);
	session->welcome.status = rc == 0 ? BENCH_ACCEPTED : BENCH_NO_MEMORY;
	session->welcome.page_size = info.page_size;
	session->welcome.wait_mode = info.wait_mode;
	bench_current_cores(session->welcome.cores);
	bench_swap(&session->welcome, BENCH_WELCOME_WORD_BYTES);
	session->state = SESSION_SERVING;
	send_welcome(session);
	if (rc < 0)
		session_close(session);
}

void session_resume(struct session *session)
{
	if (session->state == SESSION_ALLOCATING) {
		try_to_open(session);
		return;
	}
	if (session->state == SESSION_SERVING && session->welcome_blocked)
		send_welcome(session);
	if (session->state == SESSION_SERVING && session->receipt_blocked)
		send_receipt(session);
	for (uint32_t slot = 0; slot < BENCH_MAX_DEPTH && session->state == SESSION_SERVING;
	     slot++) {
		if (session->pings[slot].echo_blocked)
			send_echo(session, slot);
	}
}

/* Account for one piece of a ping, and send the echo once all pieces have arrived. */
static void on_ping(struct session *session, const struct weft_event *event)
{
	const uint32_t slot = bench_ping_slot(event->user_data);
	struct ping *const ping = &session->pings[slot];

	if (ping->missing == 0) {
		ping->echo_blocked = false;
		ping->length = bench_ping_length(event->user_data);
		ping->missing = ping->length;
		ping->offset = event->offset;
	} else if (event->offset < ping->offset) {
		ping->offset = event->offset;
	}
	ping->missing -= event->length;
	if (ping->missing != 0)
		return;
	/* The length comes from the client, and the ping's pieces may have overlapped. */
	if ((uint64_t)ping->offset + ping->length > session->hello.area_bytes) {
		session_close(session);
		return;
	}
	if (wants_new_bytes(session))
		payload_rewrite(echo_bytes(session, ping), ping->length);
	send_echo(session, slot);
}

static void on_command(struct session *session, uint64_t command)
{
	if (command == BENCH_GOODBYE)
		session_close(session);
	else if (session->events >= command)
		send_receipt(session);
	else
		session->receipt_at = command;
}

/*
 * Handle an event with an error status. An expired alarm starts a probe. A failed message does not
 * end the session unless nothing listens at the client, since only one rail may have failed.
 */
static NOINLINE void on_failure(struct session *session, const struct weft_event *event)
{
	if (session->state != SESSION_SERVING)
		return;
	if ((event->cookie & ROLE_MASK) == ROLE_ALARM)
		probe(session);
	else if (event->type == WEFT_EVENT_UNLINKED || event->status == -EHOSTUNREACH)
		session_close(session);
}

void session_handle(struct session *session, const struct weft_event *event)
{
	if (event->flags & WEFT_EVENT_FINAL)
		session->pending--;
	if (event->status != 0) {
		on_failure(session, event);
		return;
	}
	if (event->type != WEFT_EVENT_PUT_RECEIVED) {
		if (event->delivery == WEFT_DELIVERED)
			session->missed_probes = 0;
		if (event->type == WEFT_EVENT_GET_SERVED && wants_new_bytes(session))
			payload_rewrite(session->area.bytes + event->offset, event->length);
		return;
	}
	if (session->state != SESSION_SERVING)
		return;
	if ((event->cookie & ROLE_MASK) == ROLE_COMMANDS) {
		on_command(session, event->user_data);
		return;
	}
	if (wants_new_bytes(session))
		payload_read(session->area.bytes + event->offset, event->length);
	if (session->hello.echo != BENCH_NO_ECHO)
		on_ping(session, event);
	session->bytes += event->length;
	if (++session->events == session->receipt_at)
		send_receipt(session);
}
