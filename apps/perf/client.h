/*
 * weft-perf's engine, and what becomes of its failures. The first is kept, and ends the run.
 * But where another rail or router may take over, a lost message is only a setback: the pass that
 * met it ends, and the run goes on if the server can still be reached.
 */
#ifndef APPS_PERF_CLIENT_H
#define APPS_PERF_CLIENT_H

#include "bench/buffer.h"
#include "bench/protocol.h"
#include "common/text.h"
#include "common/warning.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

/* Also the cookies of these entries. */
enum client_entry {
	ENTRY_ECHO,
	ENTRY_WELCOME,
	ENTRY_RECEIPT,
	CLIENT_ENTRIES
};

struct client {
	struct weft_worker *worker;
	uint32_t ops; /* that await their final event */
	bool failed;
	int setback;              /* the status of the first one in this pass, or zero */
	uint64_t errors;          /* operations that failed, and messages that arrived changed */
	uint64_t maybe_delivered; /* messages of which a setback left that open */

	const struct options *options;
	struct weft_engine *engine;
	struct weft_error not_listening; /* why not, if it tried to */
	struct weft_process server;
	struct weft_nid gateway; /* zero unless the server is behind a router */
	struct weft_node node;   /* the server's rails, when last looked at */
	bool resilient;          /* it has setbacks */
	uint32_t setbacks_in_a_row;

	/* The benchmark protocol's. */
	struct weft_entry_id entries[CLIENT_ENTRIES]; /* zero while not posted */
	struct bench_hello hello;
	void *echo_sink;
	bool welcomed;
	bool in_session;
	struct bench_welcome welcome;
	uint64_t events_sent; /* to the area in this session, by streams of PUTs */
	uint64_t bytes_sent;
	uint64_t receipt;       /* the one with the highest count */
	uint64_t receipt_ticks; /* when it came */

	struct weft_error failure;
	struct warning warning;
};

/**
 * Make the engine. A @p port other than zero replaces that of the options. The caller sets
 * `worker` from the thread that polls it.
 */
int client_create(struct client *client, const struct options *options, struct weft_nid server,
                  uint32_t port, struct weft_error *error);
void client_destroy(struct client *client);

void client_fail(struct client *client, const char *format, ...) PRINTF(2, 3);

/** Count an operation that was refused or ended with @p status, and say what that means. */
void client_fail_operation(struct client *client, int status);

/** A message was lost with @p status. That is a setback if it can be, and else a failure. */
void client_suffer(struct client *client, int status);

/** Whether the pass may go on. */
static inline bool client_is_well(const struct client *client)
{
	return !client->failed && client->setback == 0;
}

/** Put a setback behind, unless there have been too many with no good pass between them. */
bool client_try_again(struct client *client);

/** How long an answer may take. */
uint32_t client_patience_ms(const struct client *client);

/** The same for the first answer, which tells whether a service is there at all. */
uint32_t client_greeting_ms(const struct client *client);

/** The usual handler. A workload that sets its own passes on the events that are not its own. */
void client_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg);

/** Wait for events that are sure to come. */
void client_wait(struct client *client);

/** Wait for up to @p timeout_ns. Returns whether there were events. */
bool client_wait_for(struct client *client, uint64_t timeout_ns);

/** Wait for the final event of every operation, which comes even after a failure. */
void client_settle(struct client *client);

/** Returns whether the client is still without a failure. */
bool client_alloc(struct client *client, struct buffer *buffer, enum buffer_kind kind,
                  uint64_t length);

/** Bring `node` up to date, if anything is known. */
void client_look_at_rails(struct client *client);

#endif
