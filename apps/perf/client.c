#include "perf/client.h"

#include "common/startup.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define EVENT_BUDGET     256U
#define SILENCE_NS       UINT64_C(35000000000) /* longer than any operation's own deadline */
#define HELLO_TIMEOUT_MS 10000U

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	struct client *const client = arg;

	if (level > WEFT_LOG_WARNING)
		return;
	pthread_mutex_lock(&client->warning_lock);
	explain(&client->warning, 0, "%s", line);
	pthread_mutex_unlock(&client->warning_lock);
}

int client_create(struct client *client, const struct options *options, struct weft_nid server,
                  struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	opts.workers = 1;
	opts.on_event = client_on_event;
	opts.event_arg = client;
	opts.on_log = on_log;
	opts.log_arg = client;
	*client = (struct client){
		.server = {.nid = server, .pid = WEFT_PID_LISTENER},
		.warning_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	return startup_engine(options->eal, opts, &client->engine, error);
}

void client_destroy(struct client *client)
{
	weft_engine_destroy(client->engine, 0);
}

void client_fail(struct client *client, const char *format, ...)
{
	va_list arguments;

	if (client->failed)
		return;
	client->failed = true;
	va_start(arguments, format);
	vsnprintf(client->failure.text, sizeof(client->failure.text), format, arguments);
	va_end(arguments);
}

/* The library's own account of a failure is closer to its cause than any advice of ours. */
static void fail_to_reach(struct client *client, const char *nid, int status, const char *advice)
{
	pthread_mutex_lock(&client->warning_lock);
	if (client->warning.text[0] != '\0')
		client_fail(client, "cannot reach %s: %s", nid, client->warning.text);
	else
		client_fail(client, "cannot reach %s: %s; %s", nid, strerror(-status), advice);
	pthread_mutex_unlock(&client->warning_lock);
}

static void fail_on_status(struct client *client, int status)
{
	char text[WEFT_NID_TEXT];
	const char *const nid = weft_nid_format(client->server.nid, text);

	switch (-status) {
	case EHOSTUNREACH:
		client_fail(client,
		            "nothing listens at %s; start 'weftd --nid %s' with the same %s", nid,
		            nid,
		            strstr(nid, "@shm") != NULL
		                    ? "user and WEFT_RUNTIME_DIR, or use --local shm"
		                    : "--port");
		break;
	case ENETUNREACH:
		fail_to_reach(client, nid, status,
		              "use a NID on a network of this host, such as 1@shm");
		break;
	case ECONNRESET:
	case ECANCELED:
		client_fail(client,
		            "the server at %s stopped or died during the run; start it again", nid);
		break;
	case ETIMEDOUT:
	case EHOSTDOWN:
		client_fail(client,
		            "%s does not answer; check that it is a weftd, and that it is running",
		            nid);
		break;
	default:
		fail_to_reach(client, nid, status, "see its log");
		break;
	}
}

void client_fail_operation(struct client *client, int status)
{
	client->errors++;
	fail_on_status(client, status);
}

void client_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct client *const client = arg;

	(void)worker;
	switch (event->type) {
	case WEFT_EVENT_PUT_DONE:
	case WEFT_EVENT_GET_DONE:
		client->ops--;
		if (event->status != 0)
			client_fail_operation(client, event->status);
		break;
	case WEFT_EVENT_PUT_RECEIVED:
		if (event->status != 0)
			client_fail_operation(client, event->status);
		if (event->cookie == ENTRY_RECEIPT)
			client->bytes_confirmed = event->user_data;
		if (event->cookie != ENTRY_ECHO)
			client->answered = true;
		break;
	case WEFT_EVENT_UNLINKED:
		client->entries[event->cookie].value = 0;
		break;
	case WEFT_EVENT_PEER_DOWN:
		fail_on_status(client, event->status != 0 ? event->status : -ECONNRESET);
		break;
	default:
		break;
	}
}

void client_wait(struct client *client)
{
	const int rc = weft_wait(client->worker, EVENT_BUDGET, SILENCE_NS);

	if (rc <= 0)
		fail_on_status(client, rc == 0 ? -ETIMEDOUT : rc);
}

void client_wait_for(struct client *client, uint64_t timeout_ns)
{
	const int rc = weft_wait(client->worker, EVENT_BUDGET, timeout_ns);

	if (rc < 0)
		fail_on_status(client, rc);
}

void client_settle(struct client *client)
{
	while (client->ops > 0)
		client_wait(client);
}

bool client_alloc(struct client *client, struct buffer *buffer, enum buffer_kind kind,
                  uint64_t length)
{
	struct weft_error error;

	while (!client->failed) {
		const int rc =
			buffer_alloc(buffer, client->engine, client->worker, kind, length, &error);

		if (rc == 0)
			return true;
		if (rc == -EAGAIN)
			client_wait(client);
		else
			client_fail(client, "%s", error.text);
	}
	return false;
}

/* One operation, from start to final event. */
static bool perform(struct client *client, enum operation kind, const struct weft_op *op)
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
	client_settle(client);
	return !client->failed;
}

static bool ask(struct client *client, const struct weft_op *question)
{
	client->answered = false;
	perform(client, OP_PUT, question);
	while (!client->answered && !client->failed)
		client_wait(client);
	return !client->failed;
}

/* Returns the entry's match bits. */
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
		client_fail(client, "cannot post an entry: %s", strerror(-rc));
	return entry.match_bits;
}

static void unlink_entry(struct client *client, enum client_entry which)
{
	if (client->entries[which].value != 0)
		weft_unlink(client->worker, client->entries[which]);
	while (client->entries[which].value != 0)
		client_wait(client);
}

static void judge_welcome(struct client *client)
{
	char text[WEFT_NID_TEXT];
	const char *const nid = weft_nid_format(client->server.nid, text);
	const uint64_t verdict = client->welcome.verdict;

	if (verdict == BENCH_BUSY)
		client_fail(
			client,
			"%s has no room for another client of this size; wait for one to finish, or lower --size",
			nid);
	else if (verdict == BENCH_NO_MEMORY)
		client_fail(client, "%s has no memory for this run: %.*s", nid,
		            (int)sizeof(client->welcome.reason), client->welcome.reason);
	else if (verdict != BENCH_ACCEPTED || client->welcome.wait_mode > WEFT_WAIT_SLEEP)
		client_fail(
			client,
			"%s speaks another benchmark protocol; run the same version at both ends",
			nid);
}

bool client_open_session(struct client *client, uint64_t area_bytes, enum buffer_kind memory,
                         enum bench_echo echo, void *echo_sink)
{
	struct bench_hello hello = {
		.magic = BENCH_MAGIC,
		.area_bytes = area_bytes,
		.memory = memory,
		.echo = echo,
	};
	const struct weft_op op = {
		.size = sizeof(op),
		.flags = WEFT_OP_ACK,
		.target = client->server,
		.portal = BENCH_HELLO_PORTAL,
		.addr = &hello,
		.length = sizeof(hello),
		.timeout_ms = HELLO_TIMEOUT_MS,
	};

	client->events_sent = 0;
	client->bytes_sent = 0;
	hello.welcome_bits = post(client, ENTRY_WELCOME, &client->welcome, sizeof(client->welcome));
	hello.receipt_bits = post(client, ENTRY_RECEIPT, NULL, 0);
	if (echo != BENCH_NO_ECHO)
		hello.echo_bits = post(client, ENTRY_ECHO, echo_sink, area_bytes);
	bench_swap(&hello, sizeof(hello));
	ask(client, &op);
	unlink_entry(client, ENTRY_WELCOME);
	bench_swap(&client->welcome, BENCH_WELCOME_WORD_BYTES);
	judge_welcome(client);
	client->in_session = !client->failed;
	return client->in_session;
}

struct weft_op client_area_op(const struct client *client)
{
	return (struct weft_op){
		.size = sizeof(struct weft_op),
		.target = client->server,
		.portal = BENCH_SESSION_PORTAL,
		.match_bits = client->welcome.area_bits,
	};
}

static struct weft_op command_op(const struct client *client, uint64_t command)
{
	struct weft_op op = client_area_op(client);

	op.match_bits = client->welcome.command_bits;
	op.user_data = command;
	return op;
}

void client_close_session(struct client *client)
{
	const struct weft_op goodbye = command_op(client, BENCH_GOODBYE);

	if (client->in_session)
		perform(client, OP_PUT, &goodbye);
	client->in_session = false;
	unlink_entry(client, ENTRY_RECEIPT);
	unlink_entry(client, ENTRY_ECHO);
}

bool client_transfer(struct client *client, enum operation kind, void *bytes, uint64_t length)
{
	struct weft_op op = client_area_op(client);

	op.flags = kind == OP_PUT ? WEFT_OP_ACK : 0;
	op.addr = bytes;
	op.length = length;
	return perform(client, kind, &op);
}

bool client_await_receipt(struct client *client, uint64_t events, uint64_t bytes)
{
	client->events_sent += events;
	client->bytes_sent += bytes;
	const struct weft_op op = command_op(client, client->events_sent);

	if (ask(client, &op) && client->bytes_confirmed != client->bytes_sent)
		client_fail(client,
		            "the server got %" PRIu64 " bytes of %" PRIu64
		            "; this is a bug in weft",
		            client->bytes_confirmed, client->bytes_sent);
	return !client->failed;
}
