/* With --selftest: the RPCs that take the place of messages, one for each in flight. */
#ifndef APPS_PERF_CALLS_H
#define APPS_PERF_CALLS_H

#include "bench/buffer.h"
#include "perf/client.h"
#include "perf/console.h"
#include "selftest/call.h"

#include <stdbool.h>
#include <stdint.h>

struct call {
	struct st_call rpc;
	struct calls *calls;
};

struct calls {
	struct client *client;
	struct console console;
	struct call *at;
	uint32_t count;
	uint32_t size; /* bytes that each counts for */
	struct buffer memory;
	/* Told of each that succeeds. The client hears of the others. */
	void (*on_answer)(void *arg, uint32_t index);
	void *arg;
};

/** Also makes sure that the server has the service. Call calls_destroy() whatever the result. */
bool calls_create(struct calls *calls, struct client *client, uint32_t size);
void calls_destroy(struct calls *calls);

/** It counts among the client's `ops` once the caller has added it. Errors: those of weft_put(). */
int calls_start(struct calls *calls, uint32_t index);

/** Wait for those under way; after a failure, give them up. */
void calls_settle(struct calls *calls);

#endif
