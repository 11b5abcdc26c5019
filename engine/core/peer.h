/*
 * What all workers must agree on about one rail of a peer: its incarnation, whether it is up, and
 * who wins a race to connect. That lives on its home worker, which each connection keeps informed.
 */
#ifndef WEFT_CORE_PEER_H
#define WEFT_CORE_PEER_H

#include "engine/core/worker.h"

/* A connection's papers at the home worker, which frees them after peer_report_closed(). */
struct ticket {
	struct weft_engine *engine;
	struct weft_process id;
	uint32_t worker; /* that has the connection */
	uint32_t port;
	struct qp_request *request; /* NULL if this side dialled */
	struct link_hello hello;
	uint64_t incarnation;
	bool privileged; /* by its port; of a dialled connection, that is known once it is open */
	int status;
	_Atomic bool evicted;
	struct thread_msg first_msg;
	struct thread_msg open_msg;
	struct thread_msg closed_msg;

	/* The home worker's. */
	struct peer *peer;
	struct list of_peer;
	uint64_t known_at_start; /* the peer's incarnation */
	bool open;
	bool reserves; /* it counts in its peer's `privileged` */
};

struct ticket *ticket_new(struct weft_worker *worker, struct weft_process id);
void ticket_free(struct ticket *ticket);

uint32_t peer_home(const struct weft_engine *engine, struct weft_process id);

/* The home worker rejects it, or has a worker accept it. */
void peer_report_request(struct weft_worker *worker, struct ticket *ticket);
void peer_report_dialling(struct weft_worker *worker, struct ticket *ticket);
void peer_report_open(struct weft_worker *worker, struct ticket *ticket, uint64_t incarnation,
                      bool privileged);
void peer_report_closed(struct weft_worker *worker, struct ticket *ticket, int status);

/* On the home worker: one that has a connection to the peer, or -1. */
int peer_find_worker(struct weft_worker *home, struct weft_process id);
/* On any worker, from mail: the rail may now count for another primary NID. */
void peer_follow_identity(struct weft_worker *worker, struct weft_process id);
void peers_free(struct weft_worker *worker);

#endif
