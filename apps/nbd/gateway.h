/* The gateway's loop: one epoll set for the listener, the clients, signals and the worker. */
#ifndef APPS_NBD_GATEWAY_H
#define APPS_NBD_GATEWAY_H

#include "nbd/options.h"
#include "nbd/volume.h"

#define GATEWAY_MAX_CLIENTS 256U

struct connection;

struct gateway {
	const struct options *options;
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct listener listener;
	struct volume volume;
	int epoll_fd;
	int signal_fd;
	TAILQ_HEAD(, connection) connections; /* oldest first */
	STAILQ_HEAD(, connection) ready;
	uint32_t ready_count;
	uint32_t clients;
	uint32_t max_clients;
	uint32_t borrowed; /* bytes that connections hold beyond their own shares */
	uint64_t tick_ms;
	uint64_t drain_until_ms; /* zero while it serves */
	uint64_t said_full_ms;
	bool hurried; /* by a second signal */
	bool had_work;
	bool listener_paused;
	bool handshakes_wait;
	struct io last_flush;
};

/** Close it even if this fails. */
int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error);

/** Serve until a signal, and drain. */
int gateway_run(struct gateway *gateway, struct weft_error *error);

void gateway_close(struct gateway *gateway);

#endif
