/*
 * The shm driver's objects. Two threads share a connection: its worker owns the queue pair, and the
 * control thread owns the connection management (CM) state, which is the socket and all mappings.
 * They communicate by cross-thread messages:
 *
 *   worker                        control thread
 *   connect, accept or reject ->  handshake
 *                             <-  opened, then at any time: lost
 *   disconnect                ->  close
 *                             <-  closed (the last message to the worker)
 *   destroy                   ->  free
 */
#ifndef WEFT_SHM_STATE_H
#define WEFT_SHM_STATE_H

#include "base/unix_listener.h"
#include "pmd/shm/wire.h"

#define SHM_PENDING_WRITES 128U
/*
 * Of consecutive messages to one peer, this many are published at once, for latency. Later ones are
 * batched, until a flush or a message to another peer.
 */
#define SHM_SENT_ALONE 2U
/*
 * Each side expects the next message in the data ring to be as long as the last, and prefetches it.
 * Up to this length the receiver does that, as it polls. Above it the sender does, for writing.
 */
#define SHM_POLLED_BYTES 128U

struct shm_device {
	struct qp_device base;
	struct qp_device_config config;
	uid_t unmapped_uid; /* see shm_unmapped_uid() */
	struct shm_cq *cqs[MAX_REACTORS];

	/* Only the control thread writes the fields below. */
	uint64_t peer_stamp;
	uint64_t connection_stamp;
	struct list conns;         /* the CM state of every connection, oldest first */
	uint32_t awaiting_request; /* the number of connections in state CM_AWAIT_REQUEST */
	struct folders folders;
	struct unix_listener listener;
	struct memfd *spares;
	uint32_t max_mailboxes;
	_Atomic uint32_t spare_count;
	_Atomic uint32_t mailbox_count; /* includes the mailboxes in purgatory */
	_Atomic uint32_t purgatory_count;
};

struct shm_cq {
	struct qp_cq base;
	struct list active;      /* connections that each poll visits; the others are parked */
	struct list async_conns; /* connections that have async events to report */
	struct shm_conn *dirty;  /* connections that the next flush must visit */
	struct shm_conn *last_receiver; /* the last connection with a message since the flush */
	/* The last connection that has sent since the flush. Only it can have an open tx batch. */
	struct shm_conn *last_sender;
	uint32_t sent_alone; /* how many messages `last_sender` has sent outside a batch */
	struct shm_hints *hints;
	uint32_t active_count;
	bool paused;
	bool armed;
	struct region_view last_source; /* caches the region of the last source buffer */
	struct shm_device *device;
	struct reactor *reactor;
	struct shm_status *status;
	struct memfd hints_file;
	struct memfd status_file;
	struct timer sweep;
	uint64_t swept_asleep_ns;
	uint32_t conn_count;
	struct shm_conn *by_hint[SHM_HINTS];
};

/* A WRITE by reference that the peer has not copied yet. */
struct shm_pending_write {
	void *context;
	uint64_t key;
	uint32_t end; /* complete once the peer has consumed up to this slot position */
	enum {
		WRITE_POSTED,
		WRITE_CANCELLED,
		WRITE_REPORTED
	} state;
};

/* A read-only mapping of one of the peer's regions. */
struct shm_peer_region {
	struct mapping mapping;
	struct thread_msg msg;
	struct shm_conn *conn;
};

/* What a peer may do, given the user that it runs as. */
enum shm_trust {
	SHM_REFUSED,
	SHM_OTHER_USER, /* may connect, but map only this connection's memory */
	SHM_SAME_USER,  /* may also map the shared regions that hold its sources */
};

struct shm_user {
	uid_t uid;
	pid_t pid; /* zero if the peer is outside this PID namespace */
	enum shm_trust trust;
	bool privileged; /* the peer is known to be root or this user */
};

/* Over twice the longest RPC, so that one call's buffers fit at any position of the bounce ring. */
#define SHM_BOUNCE_BYTES (4U << 20)
/*
 * The region slot and generation under which the peer maps the bounce region. A connection that has
 * one shares no other region, so the slot is free.
 */
#define SHM_BOUNCE_SLOT       0U
#define SHM_BOUNCE_GENERATION 1U

struct shm_bounce_copy {
	uint64_t key;
	uint32_t start;
};

/* A connection's bounce region, and the exposed copies in it: see bounce.c. */
struct shm_bounce {
	struct memfd file;
	uint32_t end; /* byte position after the newest copy; taken modulo the size */
	uint32_t oldest;
	uint32_t next;
	struct shm_bounce_copy copies[SHM_KEYS];
};

/* Connection events that the next poll reports, lowest bit first. */
enum shm_async_event {
	ASYNC_REQUEST = 1U << 0,
	ASYNC_ESTABLISHED = 1U << 1,
	ASYNC_CANCELLED = 1U << 2,
	ASYNC_DISCONNECTED = 1U << 3, /* or rejected, if `failure` is zero */
	ASYNC_DRAINED = 1U << 4,
};

/* Why the next flush must visit a connection. */
enum shm_flush_flag {
	FLUSH_PRODUCED = SHM_WANTS_SLOTS,
	FLUSH_CONSUMED = SHM_WANTS_PROGRESS,
	FLUSH_CLOSE = 4,
};

enum shm_cm_state {
	CM_NEW,
	CM_AWAIT_REQUEST, /* the socket is accepted, and SHM_REQUEST has not arrived */
	CM_AWAIT_ACCEPT,  /* the link layer has yet to accept or reject the request */
	CM_CONNECTING,
	CM_OPEN,
	CM_LOST,      /* failed; the worker is told as soon as there is one */
	CM_PURGATORY, /* closed locally, but the peer may still write the mailbox */
	CM_ENDED,
};

/* The control thread's part of a connection. */
struct shm_cm {
	struct list link;
	enum shm_cm_state state;
	int fd;
	struct fd_handler handler;
	struct timer timer;
	bool is_initiator;
	bool has_worker;
	bool released;    /* no worker refers to the connection, so it may be freed */
	bool peer_closed; /* the socket has failed and is no longer polled */
	struct shm_packet peer;
	struct mapping mailbox;
	struct mapping peer_hints;
	struct mapping peer_status;
	uint32_t retiring; /* the number of peer regions that wait to be unmapped */
	/* For each region slot, the generation that was sent to the peer. */
	uint32_t announced[REGION_SLOTS];
};

struct shm_conn {
	struct qp qp;
	struct shm_cq *cq;
	struct shm_half *ours; /* NULL unless the connection is open */
	const struct shm_half *theirs;
	uint8_t *batch_start; /* of the open tx batch, in the data ring */
	uint32_t tx_slot;
	uint32_t tx_data;
	uint32_t tx_slot_done; /* the peer's consumer position, as last read */
	uint32_t tx_data_done;
	uint32_t tx_prefetched; /* the data ring position up to which it is prefetched */
	uint32_t tx_expected;   /* see SHM_POLLED_BYTES; zero for none */
	uint32_t tx_data_flushed;
	uint32_t batch_bytes; /* half of the data ring bytes that the last flush covered */
	uint32_t rx_slot;
	uint32_t rx_data;
	uint32_t rx_slot_published; /* our consumer position, as last stored in the mailbox */
	uint32_t rx_data_published;
	uint32_t rx_expected; /* see SHM_POLLED_BYTES; zero for none */
	uint32_t rx_batch_at; /* bytes already received of the batch at `rx_slot` */
	uint32_t idle_polls;
	uint8_t flush_flags;
	bool ping_pong; /* this side sent in the same poll as it last received */
	bool blocked;   /* a send found no room, and the peer has consumed nothing since */
	bool writable;  /* the peer has made room for a blocked send, so QP_WRITABLE is due */
	bool lost;      /* report the peer's close once its ring is empty */
	bool stopped;
	struct shm_conn *next_dirty;
	struct list active_link;
	uint32_t writes_posted;
	uint32_t writes_completed;
	uint32_t last_woken; /* the value of the peer's `parked` when it was last woken */
	uint32_t park_count;
	struct key_table keys;

	struct list async_link;
	uint32_t async_events;
	uint32_t hint;
	int failure;
	bool closing;
	bool doorbell_watched;
	bool needs_reads;  /* the upper layer cannot work unless the peer can READ */
	uint64_t asked_ns; /* when a region was last requested to be shared */
	struct fd_handler doorbell_handler;
	struct shm_pending_write writes[SHM_PENDING_WRITES];

	/* One thread writes these fields, then passes them to the other with a message. */
	struct shm_device *device;
	struct weft_nid target;
	uint32_t channel;
	struct qp_private our_private;
	struct qp_request request; /* holds the peer's private data, on either side */
	struct shm_user user;      /* the user that the peer runs as */
	struct shm_bounce *bounce; /* set if `needs_reads` and the peer may not map the pool */
	int doorbell_fd;
	uint32_t timeout_ms;
	int lost_status; /* a negative errno, or zero if the peer rejected the request */
	struct thread_msg start_msg;
	struct thread_msg opened_msg;
	struct thread_msg lost_msg;
	struct thread_msg end_msg;

	/* Both threads use these fields concurrently. */
	struct shm_peer_region *_Atomic peer_regions[REGION_SLOTS];
	/* For each region slot, the generation that the worker has asked to share. */
	_Atomic uint32_t shares_asked[REGION_SLOTS];
	_Atomic uint64_t shares_wanted[REGION_SLOTS / 64];
	_Atomic bool share_msg_sent;
	struct thread_msg share_msg;

	struct shm_cm cm;
};

static inline struct shm_conn *conn_of(struct qp *qp)
{
	return CONTAINER_OF(qp, struct shm_conn, qp);
}

static inline struct shm_device *device_of(struct qp_device *device)
{
	return CONTAINER_OF(device, struct shm_device, base);
}

static inline struct shm_cq *cq_of(struct qp_cq *cq)
{
	return CONTAINER_OF(cq, struct shm_cq, base);
}

#endif
