/*
 * weft-perf's side of the benchmark protocol: a session, and the area that it has at the server.
 * The calls block. Those that return a bool return client_is_well().
 */
#ifndef APPS_PERF_AREA_H
#define APPS_PERF_AREA_H

#include "perf/client.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

/** With an echo, @p echo_sink is as long as the area, and lent until closing. */
bool area_open(struct client *client, uint64_t bytes, enum buffer_kind memory, enum bench_echo echo,
               void *echo_sink);

/** After a setback: move to a new area, where messages that were given up cannot turn up late. */
bool area_replace(struct client *client);

/** Also cleans up after an area_open() that failed. */
void area_close(struct client *client);

/** An operation on the area, still without memory. */
struct weft_op area_op(const struct client *client);

/** Move the start of the area to or from @p bytes, in one acknowledged operation. */
bool area_transfer(struct client *client, enum operation kind, void *bytes, uint64_t length);

/* What a stream of PUTs has sent. */
struct shipment {
	uint64_t events; /* that the server has if all of it arrives */
	uint64_t bytes;
	uint64_t doubtful_events; /* of those, by operations that failed */
};

/** Wait until the server confirms it. Returns how many of its events the server has not had. */
uint64_t area_await_receipt(struct client *client, struct shipment shipment);

#endif
