/*
 * The link: o2iblnd's credit and rendezvous state machine, over any queue-pair driver. It makes
 * no system call, and its only clock is the reactor's.
 *
 *   short PUT, REPLY, GET; ACK   IMMEDIATE
 *   long PUT or REPLY            PUT_REQ, then PUT_ACK, WRITE and PUT_DONE; or PUT_NAK
 *   the same, offered            PUT_REQ, then READ and PUT_NAK with the length
 *   long GET                     GET_REQ, then WRITE and GET_DONE
 *
 * On TCP, sock/ stands behind the same calls and reports.
 */
#ifndef WEFT_LINK_LINK_H
#define WEFT_LINK_LINK_H

#include "engine/link/codec.h"
#include "engine/link/hello.h"
#include "mempool/pool.h"

/* What the links of one worker share. */
struct link_worker {
	struct list scheduled; /* have something to send or move */
	struct list starved;   /* wait for a pool buffer */
	struct reactor *reactor;
	struct pool_cache *buffers;
	struct weft_stats *stats;
	uint64_t spool_room;       /* what is left of the allowance for parked PUTs */
	struct list spool_waiters; /* bundles */
	struct link_fragment fragments[LINK_MAX_FRAGMENTS]; /* of the message being read */
};

enum xfer_role {
	XFER_OUTGOING,
	XFER_EAGER,      /* came as an IMMEDIATE */
	XFER_RENDEZVOUS, /* came as a PUT_REQ or a GET_REQ, or on TCP ahead of its payload */
};

/* What a transfer waits for. Answers and local completions come in either order. */
enum xfer_wait {
	WAIT_TURN = 1U << 0,   /* on one of the link's queues */
	WAIT_ANSWER = 1U << 1, /* the peer has its cookie, or its payload is in the stream */
	WAIT_EXPOSE = 1U << 2,
	WAIT_REVOKE = 1U << 3,
};

struct xfer;
typedef void xfer_fn(struct xfer *xfer);

/* One LNet message on its way through a link. */
struct xfer {
	struct lnet_header header;
	struct span span;
	xfer_fn *done; /* runs once, perhaps within the call that started the transfer */

	/* Results, for `done`. */
	int status;
	uint32_t moved;
	bool sent; /* the peer may have seen the message */

	/* The link's own. */
	uint8_t role;    /* enum xfer_role */
	uint8_t waiting; /* enum xfer_wait */
	bool exposed;
	bool offered; /* the peer lets it be read */
	bool holds_credit;
	bool reported; /* its NAK or DONE has been queued */
	uint32_t moves_pending;
	struct link *link;
	struct list turn;
	struct list live;
	struct link_cookie *cookie;
	uint64_t peer_cookie;
	struct qp_window window; /* ours */
	void *bounce;
	uint8_t *payload; /* of a held IMMEDIATE */
	/* The peer's window, and how far into it the data has moved. */
	uint64_t remote_key;
	struct link_fragment remote;
	struct link_fragment *remote_rest;
	struct link_fragment *remote_list;
	struct span unmoved;
	/* On TCP. */
	struct lane *lane; /* while its payload is the one being read or written there */
	uint8_t *spool;    /* a parked PUT's payload */
	bool parked;
	bool allocated; /* and not from `arrivals`; on other links too */
};

enum link_state {
	LINK_DIALLING,
	LINK_ACCEPTING,
	LINK_OPEN,
	LINK_CLOSING,
	LINK_CLOSED,
};

/* Each of the peer's credits is with the peer, held by a message, withheld, or owed. */
struct link_credits {
	uint32_t send;     /* messages that this side may start */
	uint32_t reserved; /* rendezvous whose answer it has room for */
	uint32_t owed;     /* the next message returns these */
	uint32_t peer;
	uint32_t withheld; /* until answers that are queued here have gone */
	uint32_t high_water;
	/* Version 0x11 charges for a NOOP, and keeps its last credit for one. */
	uint16_t noop_cost;
	uint16_t kept; /* that credit, while it is here; `send` does not count it */
};

/* The part of its worker's counters that is one link's. */
struct link_counts {
	uint64_t messages_sent;
	uint64_t bytes_sent;
	uint64_t messages_received;
	uint64_t bytes_received;
	uint64_t credit_stalls;
};

static inline void link_counts_add(struct link_counts *sum, const struct link_counts *more)
{
	sum->messages_sent += more->messages_sent;
	sum->bytes_sent += more->bytes_sent;
	sum->messages_received += more->messages_received;
	sum->bytes_received += more->bytes_received;
	sum->credit_stalls += more->credit_stalls;
}

/* Only the benchmark that measures what counting costs is built without it. */
#ifdef WEFT_UNCOUNTED
#define COUNTING false
#else
#define COUNTING true
#endif

#define LINK_COUNT(link, counter, amount)                                                          \
	do {                                                                                       \
		const uint64_t counted = COUNTING ? (amount) : 0;                                  \
                                                                                                   \
		(link)->counts.counter += counted;                                                 \
		(link)->worker->stats->counter += counted;                                         \
	} while (0)

struct link {
	struct qp *qp;
	const struct qp_driver *driver;
	struct link_worker *worker;
	struct link_credits credits;
	/* Until the driver completes some; zero unless the link is open and not paused. */
	uint32_t send_room;
	uint32_t short_length; /* a PUT, REPLY or GET up to this long is always an IMMEDIATE */
	uint8_t state;         /* enum link_state */
	bool heard;            /* since the last tick */
	bool spoke;
	bool paused;
	bool offers; /* a long PUT's sink may read its source */
	struct link_terms terms;
	uint32_t lowest_credits; /* before some came back */
	struct link_counts counts;
	struct bundle *bundle; /* on TCP */
	struct list answers;   /* ACKs and REPLYs, which go first */
	struct list requests;
	struct codec codec;
	struct slab arrivals; /* each starts with a struct xfer */

	struct list sinks;  /* wait to be exposed */
	struct list moving; /* have data to WRITE or READ */
	struct list live;   /* every transfer that has started and is not done */
	struct list scheduled;
	struct list starved;
	struct slab cookies;
	struct slab payloads;
	struct slab fragment_lists;
	struct slab routed_arrivals; /* more of them, once a router has brought a request */
	uint32_t most_held;
	struct link_note *notes; /* a ring of messages that need no credit */
	uint32_t first_note;
	uint32_t note_count;
	uint32_t concurrent_sends;
	uint32_t sends_posted;
	uint32_t sends_completed;
	uint32_t noop_ends[2]; /* the send counts at which the last two NOOPs complete */
	uint32_t windows;
	uint32_t bounces;
	bool keepalive_due;
	uint32_t silent_ticks;
	uint32_t unheard_ticks; /* whether or not it was expected to speak */
	uint32_t timeout_ms;
	struct timer tick;
	struct link_early *early; /* came before the connection was established */
	int failure;
	bool host_refused; /* the dial failed because nothing listens there, so the host is up */
	struct link_hello ours;
	struct link_hello theirs; /* of type HELLO_REJECT if that is how the link failed */
};

struct link_config {
	struct link_worker *worker;
	struct qp_cq *cq;
	uint32_t timeout_ms;
	uint32_t concurrent_sends; /* zero: the agreed depth */
	uint32_t arrival_size;
	uint32_t most_held; /* on TCP, and from a router */
	bool paused;
};

/* ---- Calls from above ---- */

void link_worker_init(struct link_worker *worker, struct reactor *reactor,
                      struct pool_cache *buffers, struct weft_stats *stats, uint64_t spool_bytes);
/* Give each scheduled link one turn. */
void link_worker_run(struct link_worker *worker);
void link_worker_buffers_available(struct link_worker *worker);

/* Both give -ENOMEM or zero. After zero, link_on_closed() is sure to follow some day. */
int link_dial(struct link *link, const struct link_config *config,
              const struct link_hello *request);
int link_accept(struct link *link, const struct link_config *config, struct qp_request *request,
                const struct link_hello *theirs, const struct link_hello *ours);
/* Every transfer then ends with @p status. */
void link_close(struct link *link, int status);
void link_pause(struct link *link, bool paused);
/* After link_on_unused(). */
void link_fini(struct link *link);
/* Whether closing now would lose nothing. */
bool link_idle(const struct link *link);

/* Messages that the layer above has not released, on a link with credits. */
static inline uint32_t link_held(const struct link *link)
{
	return link->arrivals.in_use + link->routed_arrivals.in_use;
}

/* Messages that wait for a credit or for room, counting each queue up to @p most. */
uint32_t link_count_queued(const struct link *link, uint32_t most);

/* Whether a peer that sends keepalives has been heard of late. A TCP link would have closed. */
static inline bool link_is_lively(const struct link *link)
{
	return link->unheard_ticks < 3;
}

/* Any event of the link's queue pair. */
void link_handle(struct link *link, const struct qp_event *event);

/* Send `header`, with `span` as its payload or as a GET's sink. */
void link_send(struct link *link, struct xfer *xfer);
/* Whether a finished GET has its data already, so that no REPLY will come. */
bool link_get_was_direct(const struct xfer *xfer);
/* End a started transfer soon. May close the link if the driver has no other way. */
void link_abort(struct xfer *xfer, int status);

/* Keep the IMMEDIATE that is being reported, and its credit. @p payload may be NULL. */
struct xfer *link_hold(struct link *link, const struct lnet_header *header, const uint8_t *payload);
/* Within link_on_offer(). On false the sink is undefined, and the long way will say why. */
bool link_read_offer(struct link *link, const struct link_window *offer, const struct span *sink);
/* A held PUT will wait a long time, and should not hold up what comes after it. */
void link_park(struct xfer *xfer);
/*
 * Whether link_receive() would have the peer write the payload. The peer may then report bytes that
 * it has not written, and the sink keeps what it held.
 */
bool link_peer_writes(const struct xfer *xfer);
/* Take a held message's payload into `span`. */
void link_receive(struct xfer *xfer);
/* Answer a held GET from `span`. */
void link_serve(struct xfer *xfer);
/* Do neither. This ends at once, and does not call `done`. */
void link_decline(struct xfer *xfer, int status);
/* A held message may then carry its answer with link_send(). Last of all, give it back. */
void link_release(struct xfer *xfer);

/* ---- Reports, which the layer above defines ---- */

void link_on_open(struct link *link);
/* Returns whether it called link_hold(). @p payload is valid during the call. */
bool link_on_immediate(struct link *link, const struct lnet_header *header, const uint8_t *payload);
/* Whether it took the whole of an offered PUT with link_read_offer(). It may link_hold() too. */
bool link_on_offer(struct link *link, const struct link_message *message, bool *held);
/* A PUT_REQ or GET_REQ, already held. */
void link_on_rendezvous(struct xfer *xfer);
void link_on_closing(struct link *link);
/* Every started transfer is done. Held IMMEDIATEs can still be received. */
void link_on_closed(struct link *link);
/* Closed, and nothing is held any more. */
void link_on_unused(struct link *link);
/* The peer broke the protocol, and the link is about to close. */
void link_on_violation(struct link *link, const char *what);

#endif
