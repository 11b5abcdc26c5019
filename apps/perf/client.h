/*
 * weft-perf's engine and its error state. The first failure is recorded and ends the run.
 *
 * Where another rail or router can take over, a lost message is only a transient error. It ends the
 * current pass, and the run goes on if the server can still be reached.
 */
#ifndef APPS_PERF_CLIENT_H
#define APPS_PERF_CLIENT_H

#include "bench/buffer.h"
#include "bench/protocol.h"
#include "common/startup.h"
#include "common/text.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/rpc.h>

/* The entries that the client posts. Each value is also that entry's cookie. */
enum client_entry {
	ENTRY_ECHO,
	ENTRY_WELCOME,
	ENTRY_RECEIPT,
	CLIENT_ENTRIES
};

struct client {
	struct weft_worker *worker;
	uint32_t ops; /* operations and RPCs that wait for their final event */
	bool failed;
	int transient_error;      /* the status of this pass's first transient error, or zero */
	uint64_t errors;          /* operations that failed, and messages that arrived corrupted */
	uint64_t maybe_delivered; /* messages that failed but may still have been delivered */

	const struct options *options;
	struct weft_engine *engine;
	struct weft_error listen_error; /* why create_listening() failed, if it did */
	struct weft_process server;
	char server_name[WEFT_NID_TEXT];
	struct weft_nid gateway; /* zero unless the server is behind a router */
	struct weft_node node;   /* the server's rails, as of client_refresh_rails() */
	bool can_fail_over;      /* a lost message counts as a transient error */
	uint32_t retries;

	/* The state of the benchmark protocol, which area.c drives. */
	struct weft_entry_id entries[CLIENT_ENTRIES]; /* zero while not posted */
	struct bench_hello hello;
	uint8_t *echo_sink;
	struct weft_client *caller; /* for the session's RPC service, if it has one; else NULL */
	bool welcomed;
	bool in_session;
	struct bench_welcome welcome;
	/* PUT events that streams have caused at the server in this session */
	uint64_t events_sent;
	uint64_t bytes_sent;
	uint64_t receipt;       /* the receipt with the highest count so far */
	uint64_t receipt_ticks; /* when that receipt arrived */

	struct weft_error failure;
	struct warning warning;
};

/**
 * Create `engine`, which the caller destroys. A non-zero @p port overrides --port. The caller
 * then sets `worker`, from the thread that polls it.
 */
int client_create(struct client *client, const struct options *options, struct weft_nid server,
                  uint32_t port, struct weft_error *error);

/** Fail the run with this message, unless it has failed already. */
void client_fail(struct client *client, const char *format, ...) PRINTF(2, 3);

/** Count an operation that was refused or failed with @p status, and fail the run. */
void client_fail_operation(struct client *client, int status);

/** Note a message lost with @p status: a transient error if failover can help, else a failure. */
void client_message_lost(struct client *client, int status);

/** Whether the current pass may continue. */
static inline bool client_is_ok(const struct client *client)
{
	return !client->failed && client->transient_error == 0;
}

/** Clear the transient error. Fails the run and returns false after too many in a row. */
bool client_try_again(struct client *client);

/** The timeout for an answer from the server: --op-timeout. */
uint32_t client_timeout_ms(const struct client *client);

/** The timeout for the first answer, at most 10 s, which shows whether the service runs at all. */
uint32_t client_hello_timeout_ms(const struct client *client);

/**
 * The default event handler. A sending loop with its own handler passes other events to this one.
 */
void client_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg);

/** Wait for events, without a timeout. */
void client_wait(struct client *client);

/** Wait for up to @p timeout_ns. Returns whether there were events. */
bool client_wait_for(struct client *client, uint64_t timeout_ns);

/** Wait for the final event of every operation. These events arrive even after a failure. */
void client_drain(struct client *client);

/** Allocate @p buffer, and wait if the pool must grow. Returns false if the run has failed. */
bool client_alloc(struct client *client, struct buffer *buffer, enum buffer_kind kind,
                  uint64_t length);

/** Update `node` with what the engine knows of the server's rails. */
void client_refresh_rails(struct client *client);

#endif
