/*
 * Privileged peers: those whose end of a connection has a port below 1024, at the address in their
 * NID. While such a peer is connected, its (NID, PID) is reserved, and no unprivileged process may
 * connect under that name or list it in discovery. Each worker has a copy of the reservations.
 */
#ifndef WEFT_CORE_PRIVILEGE_H
#define WEFT_CORE_PRIVILEGE_H

#include "engine/core/path.h"

/* A change to one reservation. It visits the workers in the same order as discovery's news. */
struct reservation_update {
	struct thread_msg msg;
	struct weft_process id;
	uint64_t start; /* incarnation_start() of the privileged process */
	bool connected; /* false: its last privileged connection has closed */
	bool lingers;   /* the name stays reserved for the peer timeout without a connection */
	/* Optional: mail that is sent once every worker has the update. */
	struct thread_msg *then;
	msg_fn *then_deliver;
	uint32_t then_worker;
};

/* Takes @p update, which is from malloc(). */
void privilege_publish(struct weft_worker *worker, struct reservation_update *update);
/* Whether @p id is the name of a privileged peer, or one of such a peer's rails. */
bool privilege_reserves(struct weft_worker *worker, struct weft_process id);
void reservations_free(struct weft_worker *worker);

/* For an open connection: whether it uses a reserved name that it has no right to. */
bool privilege_is_impostor(const struct conn *conn);
/* Close such connections to @p id. */
void privilege_close_impostors(struct weft_worker *worker, struct weft_process id);
/* Whether what is sent on the connection reaches a privileged process. */
bool privilege_reaches(const struct conn *conn);

/* The sender's name in events, as @p here knows it. A privileged sender has proven that NID. */
struct weft_process privilege_sender(struct weft_worker *here, const struct conn *conn);
struct weft_process privilege_routed_sender(struct weft_worker *here,
                                            const struct lnet_header *header);
/* WEFT_EVENT_PRIVILEGED and WEFT_EVENT_LOCAL, which go with that name. */
uint32_t privilege_event_flags(struct weft_worker *here, const struct conn *conn);
uint32_t privilege_routed_event_flags(const struct lnet_header *header);

/*
 * On the connection's worker: mark a routed message with LNET_FROM_UNPRIVILEGED unless its source
 * is privileged. False if it must be dropped, because its source is a forged reserved name.
 */
bool privilege_admit_routed(const struct conn *conn, struct lnet_header *header);

/* An open connection of the path whose far end is privileged, or NULL. */
struct link *privilege_find_link(const struct path *path);
/* For an operation with `privilege` bits: @p link, another to the same peer, or NULL to refuse. */
struct link *privilege_choose_link(const struct lnet_header *header, struct link *link);

#endif
