/* weft-perf's side of the benchmark protocol. Its calls block, and the first failure is kept. */
#ifndef APPS_PERF_CLIENT_H
#define APPS_PERF_CLIENT_H

#include "bench/buffer.h"
#include "bench/protocol.h"
#include "common/text.h"
#include "perf/options.h"

#include <pthread.h>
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
	uint64_t errors; /* operations that failed, and messages that arrived changed */

	struct weft_engine *engine;
	struct weft_process server;
	struct weft_entry_id entries[CLIENT_ENTRIES]; /* zero while not posted */
	bool answered;                                /* the awaited welcome or receipt is here */
	bool in_session;
	struct bench_welcome welcome;
	uint64_t events_sent; /* to the area in this session, by streams of PUTs */
	uint64_t bytes_sent;
	uint64_t bytes_confirmed;

	struct weft_error failure;
	pthread_mutex_t warning_lock;
	struct weft_error warning; /* the library's latest */
};

/** Make the engine. The caller sets `worker` from the thread that polls it. */
int client_create(struct client *client, const struct options *options, struct weft_nid server,
                  struct weft_error *error);
void client_destroy(struct client *client);

void client_fail(struct client *client, const char *format, ...) PRINTF(2, 3);

/** Count an operation that was refused or ended with @p status, and say what that means. */
void client_fail_operation(struct client *client, int status);

/** The usual handler. A workload that sets its own passes on the events that are not its own. */
void client_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg);

/** Wait for events. A server that stays silent for long is a failure. */
void client_wait(struct client *client);

/** The same, but give up without failing after @p timeout_ns. */
void client_wait_for(struct client *client, uint64_t timeout_ns);

/** Wait for the final event of every operation, which comes even after a failure. */
void client_settle(struct client *client);

/* The calls that return a bool return whether the client is still without a failure. */

bool client_alloc(struct client *client, struct buffer *buffer, enum buffer_kind kind,
                  uint64_t length);

/** Ask for an area. With an echo, @p echo_sink is as long as the area, and lent until closing. */
bool client_open_session(struct client *client, uint64_t area_bytes, enum buffer_kind memory,
                         enum bench_echo echo, void *echo_sink);

/** Also cleans up after a client_open_session() that failed. */
void client_close_session(struct client *client);

/** An operation on the session's area, still without memory. */
struct weft_op client_area_op(const struct client *client);

/** Move the start of the area to or from @p bytes, in one acknowledged operation. */
bool client_transfer(struct client *client, enum operation kind, void *bytes, uint64_t length);

/** Wait until the server has had this many more events, and check the bytes that they reported. */
bool client_await_receipt(struct client *client, uint64_t events, uint64_t bytes);

#endif
