/* The parts of the driver that run on the control thread. */
#ifndef WEFT_SHM_CONTROL_H
#define WEFT_SHM_CONTROL_H

#include "pmd/shm/state.h"

/* listener.c: the runtime folder and the sockets in it. */
int shm_listen(struct shm_device *device, struct weft_error *error);
void shm_stop_listening(struct qp_device *base);
/* A connected socket, or a negative errno. */
int shm_dial(const struct shm_device *device, struct weft_nid to, struct shm_user *user);

/* user.c: which user a peer runs as. */
/* The uid that this user namespace shows for every user that it does not map, or -1 if none. */
uid_t shm_unmapped_uid(void);
/* Of the peer at the other end of @p fd, whose listening socket is in @p folder. */
struct shm_user shm_user_of(const struct shm_device *device, int fd, const char *folder);

/* bounce.c: a region for one connection. shm_bounce_free() also undoes a failed call. */
int shm_bounce_make(struct shm_conn *conn);
void shm_bounce_free(struct shm_conn *conn);

/* packet.c: records with descriptors. */
struct shm_parcel {
	struct shm_packet packet;
	int fds[SHM_PACKET_FDS];
	uint32_t fd_count;
};

/* Fills in the magic and version. */
int shm_send(int fd, struct shm_parcel *parcel);
/* -EAGAIN nothing yet; -ECONNRESET the end; -EMFILE; -EPROTONOSUPPORT; -EPROTO. */
int shm_receive(int fd, struct shm_parcel *parcel);
/* Closes the descriptors, except those set to -1. */
void shm_parcel_close(struct shm_parcel *parcel);

/* handshake.c: requests and their answers. */
msg_fn shm_on_connect;
msg_fn shm_on_accept;
msg_fn shm_on_reject;
void shm_take_request(struct shm_conn *conn, struct shm_parcel *parcel);
void shm_take_answer(struct shm_conn *conn, struct shm_parcel *parcel);
/* Both say why in the log. The first sends a NAK; the second tells the worker, in the API's terms.
 */
void shm_refuse(const struct shm_conn *conn, int status);
void shm_fail_dial(struct shm_conn *conn, int status);

/* session.c: a connection's socket, from first to last. */
/* Any thread. */
struct shm_conn *shm_conn_new(struct shm_device *device);
/* Takes @p fd. A handshake must end within the timeout. */
int shm_session_start(struct shm_conn *conn, int fd, enum session_state state);
/* Tell the worker, if it has not been told. Zero means rejected. */
void shm_session_lose(struct shm_conn *conn, int status);
/* Give up the socket and the mailbox. Frees the connection if no worker has it. */
void shm_session_end(struct shm_conn *conn);
msg_fn shm_on_close;
msg_fn shm_on_free;

static inline struct shm_conn *conn_of_link(struct list *link)
{
	return CONTAINER_OF(link, struct shm_conn, session.link);
}

static inline bool shm_same_peer(const struct shm_conn *a, const struct shm_conn *b)
{
	return a->session.peer.source_nid == b->session.peer.source_nid &&
	       a->session.peer.source_pid == b->session.peer.source_pid;
}

/* mailbox.c: the memory limit, spares and purgatory. */
int shm_mailboxes_init(struct shm_device *device, struct weft_error *error);
void shm_mailboxes_fini(struct shm_device *device);
void shm_make_spares(struct shm_device *device);
/* Give the session a mailbox of ours, and return its file for the caller to send and close. */
int shm_mailbox_take(struct shm_conn *conn);
/* Give it the peer's. */
int shm_mailbox_adopt(struct shm_conn *conn, int fd);
void shm_mailbox_free(struct shm_conn *conn);
void shm_purgatory_enter(struct shm_conn *conn);
/* @p conn has opened: older mailboxes of its peer leave purgatory after a while. */
void shm_purgatory_supersede(const struct shm_conn *conn);
void shm_purgatory_clear(struct shm_device *device);

/* share.c: regions shown to peers, and theirs mapped here. */
msg_fn shm_on_share;
int shm_take_region(struct shm_conn *conn, const struct shm_parcel *parcel);
void shm_regions_changed(struct qp_device *device);
void shm_unmap_remotes(struct shm_conn *conn);

#endif
