/* The parts of the driver that run on a worker. */
#ifndef WEFT_SHM_WORKER_H
#define WEFT_SHM_WORKER_H

#include "pmd/shm/state.h"

/* produce.c */
uint8_t *shm_reserve(struct qp *qp, uint32_t length);
void shm_commit(struct qp *qp, uint32_t length);
void shm_flush(struct qp_cq *base);
/* Whether there is a slot and @p carried bytes of data ring. If not, QP_WRITABLE will follow. */
bool shm_has_room(struct shm_conn *conn, uint32_t carried);
void shm_publish_staged(struct shm_conn *conn);
void shm_publish_batch(struct shm_cq *cq);
/* Whether the peer has consumed more. */
bool shm_read_progress(struct shm_conn *conn);

/* consume.c */
uint32_t shm_poll(struct qp_cq *base, struct qp_event *events, uint32_t max, bool *busy);
/* Whether polling the connection would find something. */
bool shm_has_news(const struct shm_conn *conn);

static inline uint64_t shm_positions(uint32_t data, uint32_t slot)
{
	return (uint64_t)data << 32 | slot;
}

static ALWAYS_INLINE bool shm_fits(const struct shm_conn *conn, uint32_t carried)
{
	return conn->tx_slot - conn->tx_slot_done < SHM_SLOTS &&
	       (!carried || shm_data_end(shm_data_start(conn->tx_data, carried), carried) -
	                                    conn->tx_data_done <=
	                            SHM_DATA_BYTES);
}

static ALWAYS_INLINE void shm_lend_slots(struct shm_conn *conn, struct qp_slot *slots,
                                         uint32_t count)
{
	conn->lent = slots;
	conn->qp.stage = (struct qp_stage){.next = slots,
	                                   .end = slots + count,
	                                   .mark = shm_mark(conn->tx_slot, SHM_SEND_INLINE, 0)};
}

static inline void shm_soil(struct shm_conn *conn, enum shm_dirt dirt)
{
	if (!conn->dirt) {
		conn->next_dirty = conn->cq->dirty;
		conn->cq->dirty = conn;
	}
	conn->dirt |= (uint8_t)dirt;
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

/* Before anything else is written to the ring. */
static inline void shm_end_stage(struct shm_conn *conn)
{
	if (conn->lent)
		shm_publish_staged(conn);
	else if (UNLIKELY(conn->batching))
		shm_publish_batch(conn->cq);
}

static inline void shm_publish(struct shm_conn *conn, enum shm_slot_kind kind, uint32_t length)
{
	const uint32_t position = conn->tx_slot++;

	/* Pairs with the acquire in the peer's next_mark(). */
	atomic_store_explicit(&conn->ours->slots[position % SHM_SLOTS].mark,
	                      shm_mark(position, kind, length), memory_order_release);
	shm_soil(conn, DIRT_PRODUCED);
}

/* transfer.c: bulk data by key. */
struct qp_progress shm_write(struct qp *qp, const struct span *local, struct qp_window remote,
                             void *context);
struct qp_progress shm_read(struct qp *qp, const struct span *local, struct qp_window remote,
                            void *context);
void shm_recall(struct qp *qp, void *context);
int shm_expose(struct qp *qp, const struct span *span, enum key_access access,
               struct qp_window *window, void *context);
int shm_revoke(struct qp *qp, struct qp_window window, void *context);
/* Carry out the peer's WRITE, from @p carried if that is not NULL. False if it is malformed. */
bool shm_place(struct shm_conn *conn, const struct shm_write *write, const uint8_t *carried);
uint32_t shm_report_returned(struct shm_conn *conn, struct qp_event *events, uint32_t max);
uint32_t shm_report_recalled(struct shm_conn *conn, struct qp_event *events, uint32_t max);
void shm_recall_all(struct shm_conn *conn);

/* bounce.c: let the peer read a copy of @p span. -ENOBUFS if there is no room. */
int shm_bounce_expose(struct shm_conn *conn, const struct span *span, struct qp_window *window);

/* activity.c: which connections to poll, and waking the peer. */
void shm_activity_init(struct shm_cq *cq);
void shm_activate(struct shm_conn *conn);
void shm_deactivate(struct shm_conn *conn);
void shm_park(struct shm_conn *conn);
void shm_take_hints(struct shm_cq *cq);
void shm_alert_peer(struct shm_conn *conn);
int shm_watch_bell(struct shm_conn *conn);
void shm_unwatch_bell(struct shm_conn *conn);
void shm_pause(struct qp_cq *cq, bool paused);
bool shm_arm(struct qp_cq *cq);
void shm_disarm(struct shm_cq *cq);

/* lifecycle.c: the worker's side of opening and closing. */
struct qp *shm_connect(struct qp_cq *cq, struct weft_nid to, const struct qp_params *params);
struct qp *shm_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params);
void shm_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why);
void shm_disconnect(struct qp *qp);
void shm_destroy(struct qp *qp);
void shm_notify(struct shm_conn *conn, enum shm_notice notice);
uint32_t shm_report_notices(struct shm_cq *cq, struct qp_event *events, uint32_t max);
/* Stop receiving, and report QP_DISCONNECTED. */
void shm_break(struct shm_conn *conn, int status);
/* From the control thread. */
msg_fn shm_on_request;
msg_fn shm_on_opened;
msg_fn shm_on_lost;
msg_fn shm_on_closed;

#endif
