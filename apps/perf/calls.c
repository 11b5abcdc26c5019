/* Sends the selftest RPCs of --selftest, and acts as the console that makes a node accept them. */
#include "perf/calls.h"

#include "common/alarm.h"
#include "selftest/pattern.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEPALIVE_MS     20000U /* a session's default timeout is 100 s */
#define CLOSE_TIMEOUT_MS 2000U

static struct st_call rpc_to_server(const struct client *client, struct st_message request,
                                    uint32_t timeout_ms, void (*done)(struct st_call *rpc))
{
	request.features = ST_BYTE_LENGTHS;
	return (struct st_call){
		.worker = client->worker,
		.server = client->server,
		.timeout_ms = timeout_ms,
		.request = request,
		.done = done,
	};
}

static void on_console_reply(struct st_call *rpc)
{
	CONTAINER_OF(rpc, struct console, rpc)->busy = false;
}

static void console_send(struct console *console, struct st_message request, uint32_t timeout_ms)
{
	request.session = console->session;
	console->rpc = rpc_to_server(console->client, request, timeout_ms, on_console_reply);
	console->last_request_ms = clock_ms();
	console->rpc.status = st_call_start(&console->rpc);
	console->busy = console->rpc.status == 0;
}

static void console_wait(struct console *console)
{
	while (console->busy)
		client_wait(console->client);
}

/* Send a framework request and wait for the reply. Returns whether the node accepted it. */
static bool console_call(struct console *console, struct st_message request)
{
	console_send(console, request, client_hello_timeout_ms(console->client));
	console_wait(console);
	if (console->rpc.status != 0)
		client_fail_operation(console->client, console->rpc.status);
	return console->rpc.status == 0 && console->rpc.reply_status == 0;
}

/* Add a test to the session, so that the node serves requests of @p service. */
static bool console_add_test(struct console *console, enum st_service service)
{
	const struct st_message request = {
		.type = ST_ADD_TEST,
		.test = {.batch = 1,
	                 .service = service,
	                 .loops = console->client->options->depth,
	                 .concurrency = 1},
	};

	return console_call(console, request);
}

/* Make a session on the node. A node that is in another console's session stays in that one. */
static void console_open(struct console *console, struct client *client, bool serves_brw)
{
	const struct st_message request = {.type = ST_MAKE_SESSION, .about.name = "weft-perf"};

	/* A session id only has to be unique: nodes compare it and do not interpret it. */
	*console = (struct console){
		.client = client,
		.session = {client->server.nid.value,
	                    (uint64_t)time(NULL) << 24 ^ (uint64_t)getpid()},
	};
	console->has_session = console_call(console, request);
	if (console->has_session && console_add_test(console, ST_SERVICE_PING) && serves_brw)
		console_add_test(console, ST_SERVICE_BRW);
}

/* Send a request now and then, so that the node does not time the session out. */
static void console_keepalive(struct console *console)
{
	if (console->has_session && !console->busy &&
	    clock_ms() - console->last_request_ms >= KEEPALIVE_MS)
		console_send(console, (struct st_message){.type = ST_DEBUG},
		             client_timeout_ms(console->client));
}

static void console_close(struct console *console)
{
	if (!console->has_session)
		return;
	st_call_abort(&console->rpc, -ECANCELED);
	console_wait(console);
	console_send(console, (struct st_message){.type = ST_REMOVE_SESSION}, CLOSE_TIMEOUT_MS);
	console_wait(console);
}

static void on_rpc_error(struct client *client, const struct st_call *rpc)
{
	const char *const nid = client->server_name;

	/* EIO means that the server's bulk transfer failed, as it does when a rail fails. */
	if (rpc->reply_status == EIO && client->can_fail_over) {
		client->maybe_delivered++;
		client_message_lost(client, -ECONNRESET);
		return;
	}
	client->errors++;
	if (rpc->reply_status == EBADMSG)
		client_fail(
			client,
			"verification failed: what was %s %s is not the pattern; do not trust this path with data",
			rpc->request.brw.direction == ST_READ ? "read from" : "written to", nid);
	else
		client_fail(client, "the selftest service at %s refused a request: %s; %s", nid,
		            strerror((int)rpc->reply_status),
		            rpc->reply_status == EBUSY ? "wait for other runs to finish"
		                                       : "see its log");
}

static void on_rpc_done(struct st_call *rpc)
{
	const struct call *const call = CONTAINER_OF(rpc, struct call, rpc);
	struct calls *const calls = call->calls;
	struct client *const client = calls->client;

	client->ops--;
	if (rpc->reply_status != 0) {
		on_rpc_error(client, rpc);
	} else if (rpc->status == 0) {
		if (calls->on_answer != NULL)
			calls->on_answer(calls->arg, (uint32_t)(call - calls->at));
	} else if (!client->failed) {
		client_message_lost(client, rpc->status);
		client->maybe_delivered += !client->failed;
	}
}

int calls_start(struct calls *calls, uint32_t index)
{
	console_keepalive(&calls->console);
	return st_call_start(&calls->at[index].rpc);
}

void calls_drain(struct calls *calls)
{
	struct client *const client = calls->client;

	while (client->ops > 0 && !client->failed)
		client_wait(client);
	for (uint32_t i = 0; i < calls->count; i++)
		st_call_abort(&calls->at[i].rpc, -ECANCELED);
	client_drain(client);
}

/* Send one ping with a short timeout, to check that the server runs the selftest service. */
static void probe_service(struct calls *calls)
{
	struct client *const client = calls->client;
	const struct st_message ping = {.type = ST_PING};

	calls->at[0] = (struct call){
		rpc_to_server(client, ping, client_hello_timeout_ms(client), on_rpc_done), calls};
	const int rc = calls_start(calls, 0);

	if (rc < 0)
		client_fail_operation(client, rc);
	else
		client->ops++;
	calls_drain(calls);
	if (client->transient_error != 0)
		client_fail_operation(client, client->transient_error);
	client_refresh_rails(client);
}

bool calls_create(struct calls *calls, struct client *client, uint32_t size)
{
	const struct options *const options = client->options;
	const bool is_brw = options->test == TEST_BW;
	/* The RPCs share one buffer, except for reads that are verified. */
	const uint64_t stride = options->verify && options->op == OP_GET ? size : 0;
	struct st_message request = {.type = is_brw ? ST_BRW : ST_PING};

	*calls = (struct calls){
		.client = client,
		.at = calloc(options->depth, sizeof(*calls->at)),
		.count = options->depth,
		.size = size,
	};
	if (calls->at == NULL) {
		client_fail(client, "out of memory; free some");
		return false;
	}
	console_open(&calls->console, client, is_brw);
	if (client->failed)
		return false;
	probe_service(calls);
	if (!client_alloc(client, &calls->memory, options->memory,
	                  size + (calls->count - 1) * stride))
		return false;
	st_pattern_fill(calls->memory.bytes, size);
	if (is_brw)
		request.brw = (struct st_brw){
			.direction = options->op == OP_GET ? ST_READ : ST_WRITE,
			.check = options->verify ? ST_CHECK_FULL : ST_CHECK_NONE,
			.length = size,
		};
	for (uint32_t i = 0; i < calls->count; i++) {
		calls->at[i] = (struct call){
			rpc_to_server(client, request, client_timeout_ms(client), on_rpc_done),
			calls};
		calls->at[i].rpc.bulk = calls->memory.bytes + i * stride;
	}
	return true;
}

void calls_destroy(struct calls *calls)
{
	console_close(&calls->console);
	if (calls->client != NULL)
		buffer_free(&calls->memory, calls->client->engine, calls->client->worker);
	free(calls->at);
}
