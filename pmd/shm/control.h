/* The shm driver's functions that run on the control thread. */
#ifndef WEFT_SHM_CONTROL_H
#define WEFT_SHM_CONTROL_H

#include "pmd/shm/state.h"

/* ---- listener.c ---- */

/* Start to listen on the socket of the device's NID. */
int shm_listen(struct shm_device *device, struct weft_error *error);
/* Close the listening socket, and the connections that have not sent a request yet. */
void shm_stop_listening(struct qp_device *base);
/* Connect to the socket of @p to and set @p user. Returns the socket or a negative errno. */
int shm_connect_socket(const struct shm_device *device, struct weft_nid to, struct shm_user *user);

/* ---- user.c ---- */

/* The uid that this user namespace shows for all unmapped users, or -1 if it maps every user. */
uid_t shm_unmapped_uid(void);
/* Identify the peer on socket @p fd. @p folder holds the listening socket. */
struct shm_user shm_user_of(const struct shm_device *device, int fd, const char *folder);

/* ---- bounce.c ---- */

/* Create and free a connection's bounce region. Freeing also cleans up after a failed create. */
int shm_bounce_make(struct shm_conn *conn);
void shm_bounce_free(struct shm_conn *conn);

/* ---- packet.c ---- */

/* A packet and the file descriptors that travel with it. */
struct shm_cm_msg {
	struct shm_packet packet;
	int fds[SHM_PACKET_FDS];
	uint32_t fd_count;
};

/* Fill in the packet's magic and version, and send it. */
int shm_send(int fd, struct shm_cm_msg *cm_msg);
/*
 * Receive one packet. Fails with -EAGAIN if none is queued, -ECONNRESET if the peer has closed,
 * -EMFILE if its descriptors were dropped, -EPROTONOSUPPORT for another version, or -EPROTO.
 */
int shm_receive(int fd, struct shm_cm_msg *cm_msg);
/* Close the message's descriptors, except those that are set to -1. */
void shm_cm_msg_close(struct shm_cm_msg *cm_msg);

/* ---- handshake.c ---- */

/* Handlers for a worker's connect(), accept() and reject(). */
msg_fn shm_on_connect, shm_on_accept, shm_on_reject;
/* Handle the first packet on an accepted socket: pass the request to worker 0, or refuse it. */
void shm_handle_request(struct shm_conn *conn, struct shm_cm_msg *cm_msg);
/* Handle the listener's reply to our request. */
void shm_handle_reply(struct shm_conn *conn, struct shm_cm_msg *cm_msg);
/* Send the peer a NAK with @p status, and log the reason. */
void shm_refuse(const struct shm_conn *conn, int status);
/* Fail an outgoing connection: translate @p status to the API's errno and tell the worker. */
void shm_fail_connect(struct shm_conn *conn, int status);

/* ---- cm.c ---- */

/* Allocate a connection. Any thread may call this. */
struct shm_conn *shm_conn_new(struct shm_device *device);
/* Take ownership of socket @p fd, poll it, and start the handshake's timeout. */
int shm_cm_start(struct shm_conn *conn, int fd, enum shm_cm_state state);
/* Tell the worker, once, that the connection has failed. @p status is zero for a rejection. */
void shm_cm_fail(struct shm_conn *conn, int status);
/* Release the socket and all mappings, and free the connection unless a worker refers to it. */
void shm_cm_end(struct shm_conn *conn);
/* Handlers for a worker's disconnect() and destroy(). */
msg_fn shm_on_close, shm_on_free;

static inline struct shm_conn *conn_of_link(struct list *link)
{
	return CONTAINER_OF(link, struct shm_conn, cm.link);
}

/* Send a message from the control thread to the connection's worker. */
static inline void shm_msg_worker(const struct shm_conn *conn, struct thread_msg *msg, msg_fn *fn)
{
	reactor_send(conn->device->config.control, conn->cq->reactor->index, msg, fn);
}

/* ---- mailbox.c ---- */

/* Set up and free the device's mailbox limit and spares. */
int shm_mailboxes_init(struct shm_device *device, struct weft_error *error);
void shm_mailboxes_fini(struct shm_device *device);
/* Refill a listening device's spare mailboxes, as far as the limit allows. */
void shm_make_spares(struct shm_device *device);
/* Give an accepted connection a mailbox. Returns its memfd, which the caller sends and closes. */
int shm_mailbox_take(struct shm_conn *conn);
/* Map the mailbox that the listener sent. */
int shm_mailbox_adopt(struct shm_conn *conn, int fd);
/* Unmap the connection's mailbox, if it has one. */
void shm_mailbox_free(struct shm_conn *conn);
/* Keep a closed connection's mailbox accounted for until the peer closes too. */
void shm_purgatory_enter(struct shm_conn *conn);
/* @p conn has opened: start the timers that release its peer's mailboxes from purgatory. */
void shm_purgatory_supersede(const struct shm_conn *conn);
/* Release every mailbox in purgatory. */
void shm_purgatory_clear(struct shm_device *device);

/* ---- share.c ---- */

/* Handler for a worker's request to send the peer the regions in `shares_wanted`. */
msg_fn shm_on_share;
/* Handle the peer's SHM_REGION or SHM_RETIRE. */
int shm_handle_region(struct shm_conn *conn, const struct shm_cm_msg *cm_msg);
/* Tell all peers to unmap the regions that have been released. */
void shm_regions_changed(struct qp_device *device);
/* Unmap all of the peer's regions. The worker must have stopped using the connection. */
void shm_unmap_peer_regions(struct shm_conn *conn);

#endif
