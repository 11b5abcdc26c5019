/*
 * What pmd/rdma's own files share. The control thread makes every slow call. A worker asks it by
 * mail, and is answered by news:
 *
 *   worker                          control thread
 *   connect() or accept()  start >  resolve the route; make the queues
 *   post the receives     < made
 *                        proceed >  rdma_connect() or rdma_accept()
 *   QP_ESTABLISHED    < answered
 *   QP_DISCONNECTED      < broke    (at any time)
 *   disconnect()            stop >  destroy the queue pair and its keys
 *   QP_DRAINED         < stopped
 *   destroy()            release >  free the memory
 *
 * A worker acts on news only once it has reaped every completion that came before. So messages
 * precede the close behind them, and no completion outlives its queue pair.
 */
#ifndef WEFT_PMD_RDMA_INTERNAL_H
#define WEFT_PMD_RDMA_INTERNAL_H

#include <rdma/rdma_cma.h>
#include <rte_common.h>

#include "mempool/region.h"
#include "pmd/rdma/rc.h"

#define RC_STAGING_BYTES WEFT_MAX_MESSAGE
/* Two, so that a sink that waits for a credit never keeps the peer's longest PUT out. */
#define RC_BOUNCE_BANKS      2U
#define RC_MOST_BOUNCE_BANKS 16U
#define RC_BOUNCE_BYTES      (RC_BOUNCE_BANKS * WEFT_MAX_MESSAGE)

/* The message buffers of a connection that needs @p receives. */
static inline uint32_t rc_receive_buffers(uint32_t receives)
{
	return rte_align32pow2(receives);
}

/* About half of the receives are for requests, and the peer's depth is ours. */
static inline uint32_t rc_send_buffers(uint32_t receives)
{
	return rte_align32pow2(MAX_OF(receives / 2, 3U) - 1);
}

/* The control thread's registration of a region. Workers read it once `generation` matches. */
struct rc_region {
	_Atomic uint32_t generation;
	struct ibv_mr *mr; /* NULL if it could not be registered */
};

/* An open RDMA device. It lasts as long as any connection uses it. */
struct rc_adapter {
	struct ibv_context *context; /* our own, so that the host keeps its async events */
	struct ibv_context *cm_context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	enum weft_exposure exposure; /* never WEFT_EXPOSE_AUTO */
	uint8_t port;
	bool lost;
	struct watch async;
	struct rc_device *device;
	_Atomic uint64_t pinned_bytes;
	struct rc_region regions[REGION_SLOTS];
};

/* One interface. After rc_open(), whatever changes here is the control thread's. */
struct rc_device {
	struct qp_device base;
	const struct rc_path *path;
	struct qp_inet_config settings;
	struct weft_nid nid; /* its address is zero if the process only initiates */
	struct reactor *control;
	struct region_table *regions;
	struct rc_cq *cqs[MAX_REACTORS];
	bool listens;
	struct rdma_event_channel *channel;
	struct watch channel_watch;
	/* Bound to our address, so that it hears of the adapter's removal. It may also listen. */
	struct rdma_cm_id *anchor;
	uint32_t anchor_address;
	struct rc_adapter *adapter;
	struct list conns;
	uint32_t undecided_requests;
	struct timer retry;
	struct weft_error last_complaint;
};

struct rc_conn;
typedef void rc_news_fn(struct rc_conn *conn);

struct rc_news {
	struct thread_msg msg;
	struct list queued;
	struct rc_conn *conn;
	rc_news_fn *apply;
};

struct rc_worker {
	struct rc_device *device;
	struct reactor *reactor;
	struct rc_cq *cq;

	/* The worker's. */
	struct list conns;
	struct list fresh_news;
	struct list aging_news;
	uint32_t completions_ahead; /* of the aging news, at most */
	uint32_t attached_slots;    /* not zero: the completion queue is the worker's to poll */
	struct list reporting;
	struct list requests;
	bool paused;
	struct watch wake;
	struct region_view last_region;

	/* The control thread's. */
	struct ibv_comp_channel *channel;
	uint32_t entries;
	uint32_t promised_entries;
	bool overrun;
};

/* Memory of a connection's own. */
struct rc_area {
	struct mapping mapping;
	struct ibv_mr *mr;
};

struct rc_exposure {
	struct list link;
	struct qp_window window;
	struct span span;
	enum key_access access;
	void *context; /* while it is stuck */
	struct ibv_mw *mw;
	uint32_t mw_key;    /* of its last bind */
	uint32_t next_send; /* as of that bind */
	bool invalidated;   /* by the peer */
	struct ibv_mr *mr;  /* registered for this transfer */
	uint32_t bank;
	uint64_t bounce_units; /* a bit for each; zero if the memory is used in place */
};

/* A signalled request other than a SEND. */
struct rc_work {
	struct rc_exposure *invalidated;
	void *context;
	uint32_t staged_bytes; /* not zero: it goes through the staging ring */
	struct span home;      /* of a staged READ; nobody waits for a staged WRITE */
};

enum rc_chore {
	RC_NO_CHORE,
	RC_PIN_REGION,
	RC_MAKE_STAGING,
	RC_MAKE_BOUNCE,
};

/* How many READs may be under way each way: IRD and ORD. */
struct rc_reads {
	uint8_t served;
	uint8_t issued;
};

struct rc_conn {
	struct qp_request request;
	struct rc_device *device;
	struct thread_msg start, proceed, stop, release, chore_msg;
	struct rc_news made, answered, broke, stopped, chore_done, faulted;

	/* The worker sets these before `start`. */
	struct rc_worker *worker;
	struct rc_qp *qp;
	struct qp_params params;
	uint32_t peer_address;
	bool dialled;

	/* The control thread's. The worker reads what news has told it of. */
	struct list of_device;
	struct rdma_cm_id *id;
	struct rc_adapter *adapter;
	struct ibv_pd *pd; /* the adapter's, unless it bounces everything */
	struct ibv_pd *parent_domain;
	struct rc_area buffers, staging, bounce;
	struct rc_exposure *exposures;
	uint32_t exposure_count;
	uint32_t bank_count;
	uint32_t transfer_slots;
	uint32_t work_mask;
	struct rc_work *works;
	uint32_t *held_lengths;
	uint32_t cq_entries;
	struct qp_private answer;
	struct rc_reads reads;
	struct qp_privileges privileges;
	int cause; /* of `broke` */
	bool has_started;
	bool was_answered;
	bool was_rejected;
	bool is_over; /* it sends no news but `stopped` */

	/* The worker's. */
	struct list of_worker;
	struct list reporting;
	bool attached;
	bool proceed_due;
	bool answer_due;
	bool established;
	bool ended; /* its failure has been reported */
	bool closing;
	bool drained;
	bool starved; /* a call found no room, and no event has followed */
	bool writable_due;
	bool has_staging;
	bool has_bounce;
	int fault; /* seen by the worker, and not yet acted on */
	int failure;
	uint32_t held;
	uint32_t works_posted;
	uint32_t works_done;
	uint32_t transfers;
	uint32_t staged_in;
	uint32_t staged_out;
	struct list free_exposures; /* oldest first, so that keys come round slowly */
	struct list open_exposures;
	struct list stuck_exposures; /* could not be revoked */
	uint64_t bounce_banks[RC_MOST_BOUNCE_BANKS];
	enum rc_chore chore;
	struct region_view chore_region;
};

static inline struct rc_device *rc_device_of(struct qp_device *device)
{
	return CONTAINER_OF(device, struct rc_device, base);
}

/* ---- On the control thread ---- */

/* address.c */
/* Bind to a device, with the settings' type of service. */
int rc_bind(const struct rc_device *device, struct rdma_cm_id *id, uint32_t address, uint16_t port,
            struct weft_error *error);

/* device.c */
int rc_make_nonblocking(int fd);
/* Have an adapter, at @p address unless connections still use another. */
int rc_need_adapter(struct rc_device *device, uint32_t address, struct weft_error *error);
void rc_lose_adapter(struct rc_device *device, const char *why);
void rc_drop_adapter_if_lost(struct rc_device *device);
/* Log it, unless it was the last thing logged. */
void rc_complain(struct rc_device *device, const struct weft_error *error);

/* adapter.c */
int rc_adapter_open(struct rc_device *device, struct weft_error *error);
void rc_adapter_close(struct rc_device *device);
int rc_check_port(const struct rc_adapter *adapter, struct weft_error *error);
void rc_let_go(struct ibv_context *cm_context);

/* pin.c. The first two are for any thread. */
int rc_pin(struct rc_adapter *adapter, struct ibv_pd *pd, void *base, uint64_t length,
           unsigned int access, struct ibv_mr **mr, struct weft_error *error);
int rc_unpin(struct rc_adapter *adapter, struct ibv_mr **mr);
int rc_area_make(struct rc_adapter *adapter, struct ibv_pd *pd, uint64_t length,
                 unsigned int access, struct rc_area *area, struct weft_error *error);
void rc_on_chore(struct thread_msg *msg, struct reactor *here);

/* queues.c */
int rc_make_queues(struct rc_conn *conn, struct weft_error *error);
/* From here on, neither the device nor the peer touches any memory of the connection. */
void rc_destroy_queues(struct rc_conn *conn);
void rc_free_queues(struct rc_conn *conn);

/* cm.c */
struct rc_conn *rc_conn_new(struct rc_device *device); /* any thread */
void rc_conn_free(struct rc_conn *conn);
void rc_on_cm_events(struct watch *watch);
void rc_on_start(struct thread_msg *msg, struct reactor *here);
void rc_on_proceed(struct thread_msg *msg, struct reactor *here);
void rc_on_refusal(struct thread_msg *msg, struct reactor *here);
void rc_on_stop(struct thread_msg *msg, struct reactor *here);
void rc_on_release(struct thread_msg *msg, struct reactor *here);
void rc_break(struct rc_conn *conn, int status);
void rc_break_all(struct rc_device *device, int status);

/* ---- On a worker ---- */

/* news.c. The first two are called from the control thread. */
void rc_tell(struct rc_conn *conn, struct rc_news *news, rc_news_fn *apply);
void rc_tell_request(struct rc_conn *conn);
rc_news_fn rc_hear_made, rc_hear_answered, rc_hear_broke, rc_hear_stopped, rc_hear_chore_done;
/* The connection may have an event to give. */
void rc_report_soon(struct rc_conn *conn);
void rc_update_flowing(struct rc_conn *conn);
/* End the connection, behind the completions that are waiting. */
void rc_fault(struct rc_conn *conn, int status);

/* worker.c */
void rc_msg_control(struct rc_conn *conn, struct thread_msg *msg, msg_fn *deliver);
/* Nothing happens if one is under way: its end wakes whoever found no room. */
void rc_ask_chore(struct rc_conn *conn, enum rc_chore chore);
void rc_made_room(struct rc_conn *conn);

/* transfer.c */
enum rc_pinned {
	RC_PINNED,
	RC_PINNING, /* an event will follow */
	RC_UNPINNED,
};
enum rc_pinned rc_find_pinned(struct rc_conn *conn, const void *base, uint32_t length,
                              struct ibv_mr **mr);
void rc_add_work(struct rc_conn *conn, struct rc_work work);
uint32_t rc_finish_work(struct rc_conn *conn, int status, struct qp_event *event);

/* expose.c */
void rc_free_exposure(struct rc_conn *conn, struct rc_exposure *exposure);

#endif
