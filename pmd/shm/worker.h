/* The shm driver's functions that run on a worker. pmd/qp.h describes the driver operations. */
#ifndef WEFT_SHM_WORKER_H
#define WEFT_SHM_WORKER_H

#include "pmd/shm/state.h"

/* ---- produce.c ---- */
uint8_t *shm_reserve(struct qp *qp, uint32_t length);
void shm_commit(struct qp *qp, uint32_t length);
void shm_flush(struct qp_cq *base);
/* Whether a slot and @p data_bytes bytes of the data ring are free. If not, QP_WRITABLE follows. */
bool shm_has_room(struct shm_conn *conn, uint32_t data_bytes);
/* Publish and close the tx batch, if one is open. Call this before writing to the rings. */
void shm_publish_tx_batch(struct shm_conn *conn);
/* Read the peer's consumer position, and return whether it has advanced. */
bool shm_read_progress(struct shm_conn *conn);

/* ---- consume.c ---- */
uint32_t shm_poll(struct qp_cq *base, struct qp_event *events, uint32_t max, bool *busy);
/* Whether polling the connection would find something. */
bool shm_has_work(const struct shm_conn *conn);

/* Whether an event is due once the peer consumes more of our ring. */
static inline bool waits_for_progress(const struct shm_conn *conn)
{
	return conn->blocked || conn->writable || conn->writes_posted != conn->writes_completed;
}

/* Send a message from the worker to the control thread. */
static inline void shm_msg_control(const struct shm_cq *cq, struct thread_msg *msg, msg_fn *fn)
{
	reactor_send(cq->reactor, cq->device->config.control->index, msg, fn);
}

/* Pack two positions as in `consumed` of struct shm_half. */
static inline uint64_t shm_positions(uint32_t data, uint32_t slot)
{
	return (uint64_t)data << 32 | slot;
}

/* Like shm_has_room(), but uses only the peer's last known position and changes nothing. */
static ALWAYS_INLINE bool shm_fits(const struct shm_conn *conn, uint32_t data_bytes)
{
	return conn->tx_slot - conn->tx_slot_done < SHM_SLOTS &&
	       (!data_bytes || shm_data_end(shm_data_start(conn->tx_data, data_bytes), data_bytes) -
	                                       conn->tx_data_done <=
	                               SHM_DATA_BYTES);
}

/* Make the next flush visit the connection. */
static inline void shm_mark_dirty(struct shm_conn *conn, enum shm_flush_flag flag)
{
	if (!conn->flush_flags) {
		conn->next_dirty = conn->cq->dirty;
		conn->cq->dirty = conn;
	}
	conn->flush_flags |= (uint8_t)flag;
}

static inline uint8_t *shm_next_slot(const struct shm_conn *conn)
{
	return conn->ours->slots[conn->tx_slot % SHM_SLOTS].bytes;
}

static inline uint8_t *shm_next_data(const struct shm_conn *conn, uint32_t length)
{
	return &conn->ours->data[shm_data_start(conn->tx_data, length) % SHM_DATA_BYTES];
}

static inline void shm_fill_data(struct shm_conn *conn, uint32_t length)
{
	conn->tx_data = shm_data_end(shm_data_start(conn->tx_data, length), length);
}

/* Make the next slot visible to the peer. */
static inline void shm_publish(struct shm_conn *conn, enum shm_slot_kind kind, uint32_t length)
{
	const uint32_t position = conn->tx_slot++;

	/* Pairs with the acquire in the peer's next_mark(). */
	atomic_store_explicit(&conn->ours->slots[position % SHM_SLOTS].mark,
	                      shm_mark(position, kind, length), memory_order_release);
	conn->qp.reserved_below = 0;
	shm_mark_dirty(conn, FLUSH_PRODUCED);
}

/* ---- transfer.c ---- */
struct qp_progress shm_write(struct qp *qp, const struct span *local, struct qp_window remote,
                             void *context);
struct qp_progress shm_read(struct qp *qp, const struct span *local, struct qp_window remote,
                            void *context);
void shm_cancel(struct qp *qp, void *context);
int shm_expose(struct qp *qp, const struct span *span, enum key_access access,
               struct qp_window *window, void *context);
int shm_revoke(struct qp *qp, struct qp_window window, void *context);
/* Execute the peer's WRITE from @p payload, or by reference if that is NULL. False if malformed. */
bool shm_execute_write(struct shm_conn *conn, const struct shm_write *write,
                       const uint8_t *payload);
/* Report the pending WRITEs that the peer has copied. Returns the number of events. */
uint32_t shm_report_completed(struct shm_conn *conn, struct qp_event *events, uint32_t max);
/* Report the pending WRITEs that were cancelled. Returns the number of events. */
uint32_t shm_report_cancelled(struct shm_conn *conn, struct qp_event *events, uint32_t max);
/* Cancel all of the connection's pending WRITEs. */
void shm_cancel_all(struct shm_conn *conn);

/* Expose a copy of @p span in the bounce region. Returns -ENOBUFS if there is no room. */
int shm_bounce_expose(struct shm_conn *conn, const struct span *span, struct qp_window *window);

/* ---- activity.c ---- */
void shm_activity_init(struct shm_cq *cq);
/* Add the connection to, or remove it from, the list that each poll visits. */
void shm_activate(struct shm_conn *conn);
void shm_deactivate(struct shm_conn *conn);
/* Stop polling the connection, unless it has work, and ask the peer for a wake-up. */
void shm_park(struct shm_conn *conn);
/* Clear the worker's hint bits and activate their connections. */
void shm_take_hints(struct shm_cq *cq);
/* Set a parked peer's hint bit, and ring its doorbell if it is asleep. */
void shm_wake_peer(struct shm_conn *conn);
/* Add the connection's doorbell to, or remove it from, the worker's epoll set. */
int shm_watch_doorbell(struct shm_conn *conn);
void shm_unwatch_doorbell(struct shm_conn *conn);
void shm_pause(struct qp_cq *cq, bool paused);
bool shm_arm(struct qp_cq *cq);
/* Tell peers that the worker is awake, so that they stop ringing doorbells. */
void shm_disarm(struct shm_cq *cq);

/* ---- lifecycle.c ---- */
struct qp *shm_connect(struct qp_cq *cq, struct weft_nid to, const struct qp_params *params);
struct qp *shm_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params);
void shm_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why);
void shm_disconnect(struct qp *qp);
void shm_destroy(struct qp *qp);
/* Queue an async event for the next poll. */
void shm_queue_async(struct shm_conn *conn, enum shm_async_event async_event);
/* Report queued async events, and return their number. */
uint32_t shm_report_async(struct shm_cq *cq, struct qp_event *events, uint32_t max);
/* Stop receiving. Report QP_DISCONNECTED with @p status, or QP_REJECTED if that is zero. */
void shm_fail(struct shm_conn *conn, int status);
/* Handlers for the control thread's messages: see state.h. */
msg_fn shm_on_request, shm_on_opened, shm_on_lost, shm_on_closed;

#endif
