#include "perf/client.h"

#include "common/network.h"
#include "common/startup.h"
#include "perf/ticks.h"
#include "selftest/events.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define EVENT_BUDGET          256U
#define GREETING_MS           10000U
#define MAX_SETBACKS_IN_A_ROW 4U

/*
 * A kernel discovers its client before it answers, by dialling PID 12345 at the client's address.
 * Where we cannot listen there, a weft server still answers an initiator.
 */
static bool create_for_callback(struct client *client, struct weft_engine_opts opts)
{
	const struct weft_nid own =
		network_source(client->gateway.value != 0 ? client->gateway : client->server.nid);

	opts.nids = &own;
	opts.nid_count = 1;
	if (own.value == 0)
		return false;
	return startup_engine(client->options->eal, opts, &client->engine,
	                      &client->not_listening) == 0;
}

int client_create(struct client *client, const struct options *options, struct weft_nid server,
                  uint32_t port, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	opts.workers = 1;
	opts.on_event = client_on_event;
	opts.event_arg = client;
	if (port != 0)
		opts.port = port;
	*client = (struct client){
		.options = options,
		.server = {.nid = server, .pid = WEFT_PID_LISTENER},
		.gateway = network_gateway(&options->fabric, server),
	};
	warning_attach(&client->warning, &opts);
	/* Shared memory fails only with the process behind it. */
	client->resilient = client->gateway.value != 0 || !network_is(server, "shm");
	if (options->selftest && opts.nid_count == 0 && create_for_callback(client, opts))
		return 0;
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

static void fail_to_reach(struct client *client, const char *nid, int status, const char *advice)
{
	struct weft_error warning;

	if (warning_read(&client->warning, &warning))
		client_fail(client, "cannot reach %s: %s", nid, warning.text);
	else
		client_fail(client, "cannot reach %s: %s; %s", nid, strerror(-status), advice);
}

static void fail_for_nobody(struct client *client, const char *nid)
{
	char gateway[WEFT_NID_TEXT];

	if (client->gateway.value != 0)
		client_fail(client,
		            "no gateway to %s answers; start a router at %s, with the same --port",
		            nid, weft_nid_format(client->gateway, gateway));
	else
		client_fail(client,
		            "nothing listens at %s; start 'weftd --nid %s%s' with the same %s", nid,
		            nid, client->options->selftest ? " --selftest" : "",
		            network_is(client->server.nid, "shm")
		                    ? "user and WEFT_RUNTIME_DIR, or use --local shm"
		                    : "--port");
}

static void fail_on_status(struct client *client, int status)
{
	char text[WEFT_NID_TEXT];
	const char *const nid = weft_nid_format(client->server.nid, text);

	switch (-status) {
	case EHOSTUNREACH:
		fail_for_nobody(client, nid);
		break;
	case ENETUNREACH:
		fail_to_reach(
			client, nid, status,
			client->gateway.value != 0
				? "check that a gateway is a router on that network"
				: "use a NID on a network of this host, such as 1@shm, or give a --route");
		break;
	case ECONNRESET:
	case ECANCELED:
		if (client->not_listening.text[0])
			client_fail(client,
			            "%s hung up, as a kernel does if it cannot dial back: %s", nid,
			            client->not_listening.text);
		else
			client_fail(
				client,
				"the server at %s stopped or died during the run; start it again",
				nid);
		break;
	case ETIMEDOUT:
	case EHOSTDOWN:
		client_fail(client,
		            "%s does not answer; check that it %s, and that it is running%s", nid,
		            client->options->selftest
		                    ? "has 'weftd --selftest' or the lnet_selftest module"
		                    : "is a weftd",
		            client->gateway.value != 0 ? " with a route back" : "");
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

/* As opposed to one that tells of the peer itself, or of having no way to it at all. */
static bool may_be_of_a_rail(int status)
{
	return status == -ETIMEDOUT || status == -ECONNRESET || status == -EHOSTDOWN ||
	       status == -ECONNABORTED || status == -ECANCELED || status == -ENETRESET ||
	       status == -ENETDOWN;
}

void client_suffer(struct client *client, int status)
{
	if (!client->resilient || !may_be_of_a_rail(status))
		client_fail_operation(client, status);
	else if (client->setback == 0)
		client->setback = status;
}

bool client_try_again(struct client *client)
{
	if (++client->setbacks_in_a_row > MAX_SETBACKS_IN_A_ROW)
		client_fail_operation(client, client->setback);
	client->setback = 0;
	return !client->failed;
}

uint32_t client_patience_ms(const struct client *client)
{
	return fabric_op_timeout_ms(&client->options->fabric);
}

uint32_t client_greeting_ms(const struct client *client)
{
	return client_patience_ms(client) < GREETING_MS ? client_patience_ms(client) : GREETING_MS;
}

void client_look_at_rails(struct client *client)
{
	struct weft_node node = {.size = sizeof(node)};

	if (weft_peer_info(client->worker, client->server, &node) == 0)
		client->node = node;
}

/* Events name the server by one of its NIDs, and may be of a gateway or a stranger instead. */
static bool is_server(const struct client *client, struct weft_process peer)
{
	bool has_nid = peer.nid.value == client->server.nid.value;

	for (uint32_t i = 0; i < client->node.rail_count && !has_nid; i++)
		has_nid = peer.nid.value == client->node.rails[i].nid.value;
	return has_nid && peer.pid == client->server.pid;
}

static void take_arrival(struct client *client, const struct weft_event *event)
{
	if (event->status != 0) {
		client_suffer(client, event->status);
	} else if (event->cookie == ENTRY_WELCOME) {
		client->welcomed = true;
	} else if (event->cookie == ENTRY_RECEIPT && event->user_data > client->receipt) {
		client->receipt = event->user_data;
		client->receipt_ticks = ticks_now();
	}
}

void client_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct client *const client = arg;

	(void)worker;
	if (st_dispatch(event))
		return;
	switch (event->type) {
	case WEFT_EVENT_PUT_DONE:
	case WEFT_EVENT_GET_DONE:
		client->ops--;
		if (event->status == 0)
			break;
		client_suffer(client, event->status);
		client->maybe_delivered +=
			!client->failed && event->delivery == WEFT_MAYBE_DELIVERED;
		break;
	case WEFT_EVENT_PUT_RECEIVED:
		take_arrival(client, event);
		break;
	case WEFT_EVENT_UNLINKED:
		client->entries[event->cookie].value = 0;
		break;
	case WEFT_EVENT_PEER_DOWN:
		if (event->status == -EREMCHG)
			client_look_at_rails(client);
		else if (is_server(client, event->peer))
			fail_on_status(client, event->status != 0 ? event->status : -ECONNRESET);
		break;
	default:
		break;
	}
}

bool client_wait_for(struct client *client, uint64_t timeout_ns)
{
	const int rc = weft_wait(client->worker, EVENT_BUDGET, timeout_ns);

	if (rc < 0)
		fail_on_status(client, rc);
	return rc > 0;
}

void client_wait(struct client *client)
{
	client_wait_for(client, WEFT_FOREVER);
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
