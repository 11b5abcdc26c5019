#include "perf/calls.h"

#include "selftest/pattern.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void take_refusal(struct client *client, const struct st_call *rpc)
{
	char text[WEFT_NID_TEXT];
	const char *const nid = weft_nid_format(client->server.nid, text);

	/* The server's transfer of the bulk broke off. */
	if (rpc->refusal == EIO && client->resilient) {
		client->maybe_delivered++;
		client_suffer(client, -ECONNRESET);
		return;
	}
	client->errors++;
	if (rpc->refusal == EBADMSG)
		client_fail(
			client,
			"verification failed: what was %s %s is not the pattern; do not trust this path with data",
			rpc->brw.direction == ST_READ ? "read from" : "written to", nid);
	else
		client_fail(client, "the selftest service at %s refused a request: %s; %s", nid,
		            strerror((int)rpc->refusal),
		            rpc->refusal == EBUSY ? "wait for other runs to finish"
		                                  : "see its log");
}

static void take_end(struct st_call *rpc)
{
	const struct call *const call = OWNER_OF(rpc, struct call, rpc);
	struct calls *const calls = call->calls;
	struct client *const client = calls->client;

	client->ops--;
	if (rpc->refusal != 0) {
		take_refusal(client, rpc);
	} else if (rpc->status == 0) {
		if (calls->on_answer != NULL)
			calls->on_answer(calls->arg, (uint32_t)(call - calls->at));
	} else if (!client->failed) {
		client_suffer(client, rpc->status);
		client->maybe_delivered += !client->failed;
	}
}

int calls_start(struct calls *calls, uint32_t index)
{
	console_keep(&calls->console);
	return st_call_start(&calls->at[index].rpc);
}

void calls_settle(struct calls *calls)
{
	struct client *const client = calls->client;

	while (client->ops > 0 && !client->failed)
		client_wait(client);
	for (uint32_t i = 0; i < calls->count; i++)
		st_call_abort(&calls->at[i].rpc, -ECANCELED);
	client_settle(client);
}

static struct st_call ping_to(const struct client *client, uint32_t timeout_ms)
{
	return (struct st_call){
		.worker = client->worker,
		.server = client->server,
		.features = ST_BYTE_LENGTHS,
		.timeout_ms = timeout_ms,
		.done = take_end,
	};
}

static void greet(struct calls *calls)
{
	struct client *const client = calls->client;

	calls->at[0] = (struct call){ping_to(client, client_greeting_ms(client)), calls};
	const int rc = calls_start(calls, 0);

	if (rc < 0)
		client_fail_operation(client, rc);
	else
		client->ops++;
	calls_settle(calls);
	if (client->setback != 0)
		client_fail_operation(client, client->setback);
	client_look_at_rails(client);
}

bool calls_create(struct calls *calls, struct client *client, uint32_t size)
{
	const struct options *const options = client->options;
	const bool is_brw = options->test == TEST_BW;
	/* Only sinks that are checked need a place each. */
	const uint64_t stride = options->verify && options->op == OP_GET ? size : 0;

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
	greet(calls);
	if (!client_alloc(client, &calls->memory, options->memory,
	                  size + (calls->count - 1) * stride))
		return false;
	st_pattern_fill(calls->memory.bytes, size);
	for (uint32_t i = 0; i < calls->count; i++) {
		calls->at[i] = (struct call){ping_to(client, client_patience_ms(client)), calls};
		if (!is_brw)
			continue;
		calls->at[i].rpc.bulk = calls->memory.bytes + i * stride;
		calls->at[i].rpc.brw = (struct st_brw){
			.direction = options->op == OP_GET ? ST_READ : ST_WRITE,
			.check = options->verify ? ST_CHECK_FULL : ST_CHECK_NONE,
			.length = size,
		};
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
