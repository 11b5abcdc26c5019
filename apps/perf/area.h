/*
 * weft-perf's session with the benchmark service (see bench/protocol.h). The "area" is the memory
 * that the server posts for the session's PUTs and GETs.
 *
 * All calls block. Those that return a bool return client_is_ok().
 */
#ifndef APPS_PERF_AREA_H
#define APPS_PERF_AREA_H

#include "perf/client.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

/**
 * Open a session with an area of @p bytes. If @p echo is set, echoes arrive in @p echo_sink, which
 * must be as long as the area and stay valid until area_close().
 */
bool area_open(struct client *client, uint64_t bytes, enum buffer_kind memory, enum bench_echo echo,
               void *echo_sink);

/** Open a new session after a transient error, so that late messages cannot reach its area. */
bool area_replace(struct client *client);

/** End the session. Also call this after area_open() has failed. */
void area_close(struct client *client);

/** Return an operation that targets the area. The caller adds the local buffer. */
struct weft_op area_op(const struct client *client);

/** PUT @p bytes to the start of the area with an ACK, or GET them from there. */
bool area_transfer(struct client *client, enum operation kind, void *bytes, uint64_t length);

/* What a stream of PUTs has sent, to be compared with the server's receipt. */
struct put_counts {
	uint64_t events; /* PUT events that the server sees if everything arrives */
	uint64_t bytes;
	uint64_t failed_events; /* the part of `events` whose operations failed */
};

/** Wait for the server's receipt for these PUTs. Returns how many events the server is missing. */
uint64_t area_await_receipt(struct client *client, struct put_counts put_counts);

#endif
