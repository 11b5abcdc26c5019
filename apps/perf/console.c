#include "perf/console.h"

#include <errno.h>
#include <unistd.h>

#define KEEP_EVERY_S 20 /* a session's default timeout is 100 s */
#define FAREWELL_MS  2000U

static time_t seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec;
}

static void take_end(struct st_call *rpc)
{
	OWNER_OF(rpc, struct console, rpc)->busy = false;
}

static void start(struct console *console, struct st_message order, uint32_t timeout_ms)
{
	console->order = order;
	console->order.session = console->session;
	console->rpc = (struct st_call){
		.worker = console->client->worker,
		.server = console->client->server,
		.features = ST_BYTE_LENGTHS,
		.timeout_ms = timeout_ms,
		.order = &console->order,
		.done = take_end,
	};
	console->last_order_s = seconds();
	console->rpc.status = st_call_start(&console->rpc);
	console->busy = console->rpc.status == 0;
}

static void await(struct console *console)
{
	while (console->busy)
		client_wait(console->client);
}

static bool is_obeyed(struct console *console, struct st_message order)
{
	start(console, order, client_greeting_ms(console->client));
	await(console);
	if (console->rpc.status != 0)
		client_fail_operation(console->client, console->rpc.status);
	return console->rpc.status == 0 && console->rpc.refusal == 0;
}

static bool serve(struct console *console, enum st_service service)
{
	const struct st_message order = {
		.type = ST_ADD_TEST,
		.test = {.batch = 1,
	                 .service = service,
	                 .loops = console->client->options->depth,
	                 .concurrency = 1},
	};

	return is_obeyed(console, order);
}

void console_open(struct console *console, struct client *client, bool serves_brw)
{
	const struct st_message order = {.type = ST_MAKE_SESSION, .about.name = "weft-perf"};

	/* Nodes only compare the two words. */
	*console = (struct console){
		.client = client,
		.session = {client->server.nid.value,
	                    (uint64_t)time(NULL) << 24 ^ (uint64_t)getpid()},
	};
	console->has_session = is_obeyed(console, order);
	if (console->has_session && serve(console, ST_SERVICE_PING) && serves_brw)
		serve(console, ST_SERVICE_BRW);
}

void console_keep(struct console *console)
{
	if (console->has_session && !console->busy &&
	    seconds() - console->last_order_s >= KEEP_EVERY_S)
		start(console, (struct st_message){.type = ST_DEBUG},
		      client_patience_ms(console->client));
}

void console_close(struct console *console)
{
	if (!console->has_session)
		return;
	st_call_abort(&console->rpc, -ECANCELED);
	await(console);
	start(console, (struct st_message){.type = ST_REMOVE_SESSION}, FAREWELL_MS);
	await(console);
	console->has_session = false;
}
