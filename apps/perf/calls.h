/* The load of --selftest: lnet_selftest ping or brw RPCs, in place of the benchmark's messages. */
#ifndef APPS_PERF_CALLS_H
#define APPS_PERF_CALLS_H

#include "bench/buffer.h"
#include "perf/client.h"
#include "selftest/call.h"

#include <stdbool.h>
#include <stdint.h>

/*
 * A Lustre kernel answers ping and brw requests only while a session has such a test. So weft-perf
 * also acts as an lst console, with a session that has the server as its only node.
 */
struct console {
	struct client *client;
	struct st_call rpc;
	struct st_session_id session;
	bool has_session;
	bool busy; /* `rpc` is in flight */
	uint64_t last_request_ms;
};

struct call {
	struct st_call rpc;
	struct calls *calls;
};

struct calls {
	struct client *client;
	struct console console;
	/* one for each RPC in flight */
	struct call *at;
	uint32_t count;
	uint32_t size; /* the bytes that one RPC adds to the result */
	struct buffer memory;
	/* Called for each RPC that succeeds. Failures are reported to the client. */
	void (*on_answer)(void *arg, uint32_t index);
	void *arg;
};

/** Open a selftest session and prepare the RPCs. Call calls_destroy() even if this fails. */
bool calls_create(struct calls *calls, struct client *client, uint32_t size);
void calls_destroy(struct calls *calls);

/** Start RPC @p index. The caller then increments `client->ops`. Errors: those of weft_put(). */
int calls_start(struct calls *calls, uint32_t index);

/** Wait for the RPCs in flight. If the run has failed, abort them first. */
void calls_drain(struct calls *calls);

#endif
