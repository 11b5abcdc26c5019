/* The gateway as a whole: it takes clients, watches over the volume, and drains. */
#ifndef APPS_NBD_GATEWAY_H
#define APPS_NBD_GATEWAY_H

#include "common/loop.h"
#include "nbd/options.h"
#include "nbd/volume.h"

#define GATEWAY_MAX_CLIENTS 256U

struct connection;

struct gateway {
	struct loop loop;
	const struct options *options;
	struct volume volume;
	TAILQ_HEAD(, connection) connections; /* oldest first */
	uint32_t clients;
	uint32_t max_clients;
	uint32_t borrowed; /* bytes that connections hold beyond their own shares */
	uint64_t said_full_ms;
	uint64_t said_refused_ms;
	bool handshakes_wait;
	/* The export may have grown, so each handshake asks. It is in progress while `done` is set.
	 */
	struct io size_query;
	uint64_t size_reply;
	struct io last_flush; /* likewise */
	bool leaves_unflushed;
};

/** Close it even if this fails. */
int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error);

/** Serve until a signal, and drain. Errors: -EIO some writes could not be flushed. */
int gateway_run(struct gateway *gateway, struct weft_error *error);

void gateway_close(struct gateway *gateway);

#endif
