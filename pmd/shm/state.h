/*
 * The driver's objects. A connection has two owners: its worker has the queue pair, and the
 * control thread has the session, which is the socket and every mapping. They only mail.
 *
 *   worker                        control
 *   connect, accept or reject ->  handshake
 *                             <-  opened, then at any time: lost
 *   disconnect                ->  close
 *                             <-  closed (its last mail)
 *   destroy                   ->  free
 */
#ifndef WEFT_SHM_STATE_H
#define WEFT_SHM_STATE_H

#include "base/unix_listener.h"
#include "pmd/shm/wire.h"

#define SHM_LOANS       128U
#define SHM_STAGE_SLOTS (SHM_MAX_FOLLOWERS + 1)

struct shm_device {
	struct qp_device base;
	struct qp_device_config config;
	uid_t unmapped_uid; /* see shm_unmapped_uid() */
	struct shm_cq *cqs[MAX_REACTORS];

	/* The control thread's. */
	uint64_t peer_stamp;
	uint64_t connection_stamp;
	struct list sessions; /* oldest first */
	uint32_t silent_sessions;
	struct folders folders;
	struct unix_listener listener;
	struct memfd *spares;
	uint32_t max_mailboxes;
	_Atomic uint32_t spare_count;
	_Atomic uint32_t mailbox_count; /* those in purgatory too */
	_Atomic uint32_t purgatory_count;
};

/* Messages too long for the stage's slots, gathered for one connection at a time. */
struct shm_batch {
	struct shm_conn *conn;       /* or NULL */
	const struct shm_conn *last; /* whose bytes are in it, or NULL once that one has closed */
	uint32_t used;               /* the most of them */
	uint32_t length;
	alignas(SHM_BATCH_PREFIX) uint8_t bytes[SHM_BATCH_BYTES];
};

struct shm_cq {
	struct qp_cq base;
	struct list active; /* polled on every pass; the others are parked */
	struct list noticed;
	struct shm_conn *dirty;
	struct shm_hints *hints;
	uint32_t active_count;
	bool paused;
	bool armed;
	struct region_view last_source;
	struct shm_device *device;
	struct reactor *reactor;
	struct shm_status *status;
	struct memfd hints_file;
	struct memfd status_file;
	struct timer sweep;
	uint64_t swept_asleep_ns;
	uint32_t conn_count;
	struct shm_batch batch;
	struct shm_conn *by_hint[SHM_HINTS];
};

/* A WRITE whose bytes the peer has yet to copy. */
struct shm_loan {
	void *context;
	uint64_t key;
	uint32_t end; /* the slot position after it */
	enum {
		LOAN_OUT,
		LOAN_RECALLED,
		LOAN_REPORTED
	} state;
};

/* A peer's region, mapped here. */
struct shm_remote {
	struct mapping mapping;
	struct thread_msg msg;
	struct shm_conn *conn;
};

/* What a peer's user entitles it to. */
enum shm_trust {
	SHM_REFUSED,
	SHM_OTHER_USER, /* it may connect, and maps only memory that is its connection's alone */
	SHM_SAME_USER,  /* it may also map the shared regions that it is sent bytes from */
};

struct shm_user {
	uid_t uid;
	pid_t pid; /* zero if it is in a PID namespace that this one cannot see */
	enum shm_trust trust;
};

/* Over twice the longest RPC, so that all of one call's copies fit wherever the ring stands. */
#define SHM_BOUNCE_BYTES (4U << 20)
/* How the peer knows a bounce region. Its connection shows no region of the engine. */
#define SHM_BOUNCE_SLOT       0U
#define SHM_BOUNCE_GENERATION 1U

struct shm_copy {
	uint64_t key;
	uint32_t start;
};

struct shm_bounce {
	struct memfd file;
	uint32_t end; /* like each copy's `start`, a position that is taken modulo the size */
	uint32_t oldest;
	uint32_t next;
	struct shm_copy copies[SHM_KEYS];
};

/* Events that wait for the next poll, in the order that they are reported. */
enum shm_notice {
	NOTICE_REQUEST = 1U << 0,
	NOTICE_ESTABLISHED = 1U << 1,
	NOTICE_REJECTED = 1U << 2,
	NOTICE_RECALLED = 1U << 3,
	NOTICE_DISCONNECTED = 1U << 4,
	NOTICE_DRAINED = 1U << 5,
};

/* What the next flush has to do. */
enum shm_dirt {
	DIRT_PRODUCED = SHM_WANTS_SLOTS,
	DIRT_CONSUMED = SHM_WANTS_PROGRESS,
	DIRT_CLOSE = 4,
};

enum session_state {
	SESSION_NEW,
	SESSION_SILENT,   /* accepted, and its request has not come */
	SESSION_DECIDING, /* the link has its request */
	SESSION_DIALLING,
	SESSION_OPEN,
	SESSION_LOST,      /* its worker has been told, or will be once it has the connection */
	SESSION_PURGATORY, /* closed here, while the peer may still write to the mailbox */
	SESSION_ENDED,
};

struct shm_session {
	struct list link;
	enum session_state state;
	int fd;
	struct watch watch;
	struct timer timer;
	bool dialled;
	bool has_worker;
	bool released;    /* no worker will mail it again */
	bool peer_closed; /* and the socket is no longer watched */
	struct shm_packet peer;
	struct mapping mailbox;
	struct mapping peer_hints;
	struct mapping peer_status;
	uint32_t retiring;
	uint32_t announced[REGION_SLOTS];
};

struct shm_conn {
	struct qp qp;
	struct shm_cq *cq;
	struct shm_half *ours; /* NULL unless open */
	const struct shm_half *theirs;
	uint32_t tx_slot;
	uint32_t tx_data;
	uint32_t tx_slot_done; /* as far as the peer was last seen to have consumed */
	uint32_t tx_data_done;
	uint32_t rx_slot;
	uint32_t rx_data;
	uint32_t rx_batched; /* bytes already taken of the batch at `rx_slot` */
	uint32_t idle_polls;
	uint8_t dirt;
	bool answers;  /* it sent in the same poll as it last received */
	bool batching; /* it has the worker's batch, and then no stage */
	bool blocked;
	bool lost; /* report it once the ring is empty */
	bool stopped;
	struct qp_slot *lent; /* where `qp.stage` began, or NULL. `tx_slot` is that slot's */
	struct shm_conn *next_dirty;
	struct list active_link;
	uint32_t loans_made;
	uint32_t loans_ended;
	uint32_t alerted; /* the peer's parking that has had its alert */
	uint32_t parkings;
	struct key_table keys;
	alignas(CACHE_LINE) struct qp_slot stage[SHM_STAGE_SLOTS];

	struct list notice_link;
	uint32_t notices;
	uint32_t hint;
	int failure;
	bool closing;
	bool bell_watched;
	bool must_lend;    /* its owner cannot carry what the peer is to read */
	uint64_t asked_ns; /* when it last asked to share a region */
	struct watch bell_watch;
	struct shm_loan loans[SHM_LOANS];

	/* Written by one thread, then handed to the other by mail. */
	struct shm_device *device;
	struct weft_nid target;
	uint32_t lane;
	struct qp_private our_private;
	struct qp_request request; /* the peer's private data, whoever dialled */
	struct shm_user user;      /* the peer's */
	struct shm_bounce *bounce; /* with `must_lend`, if the peer may not map the pool */
	int bell_fd;
	uint32_t timeout_ms;
	int lost_status; /* zero: rejected */
	struct thread_msg start_msg;
	struct thread_msg opened_msg;
	struct thread_msg lost_msg;
	struct thread_msg end_msg;

	/* Shared. */
	struct shm_remote *_Atomic remotes[REGION_SLOTS];
	_Atomic uint32_t shares_asked[REGION_SLOTS]; /* generations */
	_Atomic uint64_t shares_wanted[REGION_SLOTS / 64];
	_Atomic bool share_mailed;
	struct thread_msg share_msg;

	struct shm_session session;
};

static inline struct shm_conn *conn_of(struct qp *qp)
{
	return CONTAINER_OF(qp, struct shm_conn, qp);
}

static inline struct shm_cq *cq_of(struct qp_cq *cq)
{
	return CONTAINER_OF(cq, struct shm_cq, base);
}

#endif
