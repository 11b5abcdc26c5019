/*
 * The shm driver's wire format: the layout of shared memory, and the packets on a connection's Unix
 * socket. Both processes are on one host, so all fields are in native byte order.
 */
#ifndef WEFT_SHM_WIRE_H
#define WEFT_SHM_WIRE_H

#include <assert.h>

#include "mempool/region.h"
#include "pmd/shm/shm.h"

#define SHM_MAGIC   0x74666577U /* "weft" */
#define SHM_VERSION 1U

#define SHM_SLOTS       512U
#define SHM_SLOT_BYTES  60U
#define SHM_DATA_BYTES  (64U << 10)
#define SHM_MAX_MESSAGE 4416U        /* a 4 KiB block plus protocol headers */
#define SHM_PIECE_BYTES (16U << 10)  /* most bytes of a WRITE per data ring entry */
#define SHM_SLICE_BYTES (64U << 10)  /* most bytes copied before other work is polled */
#define SHM_MAX_BY_REF  (256U << 10) /* the longest SHM_WRITE_BY_REF that a peer may send */
#define SHM_KEYS        1024U

#define SHM_MIN_TIMEOUT_MS 100U
#define SHM_MAX_TIMEOUT_MS 3600000U

/* CPUs prefetch cache lines in pairs, so words with different writers are two lines apart. */
#define SHM_LINE_PAIR (2 * CACHE_LINE)

/* What a ring slot holds. Payloads that do not fit in a slot go in the data ring. */
enum shm_slot_kind {
	SHM_SEND_INLINE,    /* the message is in the slot */
	SHM_SEND_BUFFERED,  /* the message is in the data ring */
	SHM_WRITE_BUFFERED, /* a struct shm_write, with its payload in the data ring */
	SHM_WRITE_BY_REF,   /* a struct shm_write that points into the sender's region */
	SHM_SEND_BATCH,     /* a tx batch (see pmd/qp.h) is in the data ring */
};

#define SHM_BATCH_BYTES 4096U /* the longest SHM_SEND_BATCH */

/* One cache line of the slot ring. */
struct shm_slot {
	uint8_t bytes[SHM_SLOT_BYTES];
	/*
	 * Written last: length << 16 | kind << 8 | phase. A receiver ignores bits 11 to 15, in
	 * which release 0.1.0 sends a prefetch hint.
	 */
	_Atomic uint32_t mark;
};

/*
 * The phase of a ring position. It changes with each pass over the ring and starts at 1, so the
 * receiver can tell a newly written slot from an old or zeroed one.
 */
static inline uint32_t shm_phase(uint32_t position)
{
	return (position / SHM_SLOTS + 1) & 0xffU;
}

static inline uint32_t shm_mark(uint32_t position, enum shm_slot_kind kind, uint32_t length)
{
	return length << 16 | (uint32_t)kind << 8 | shm_phase(position);
}

/* The data ring position of the next @p length bytes. An entry never wraps around the end. */
static inline uint32_t shm_data_start(uint32_t position, uint32_t length)
{
	const uint32_t left = SHM_DATA_BYTES - position % SHM_DATA_BYTES;

	return length <= left ? position : position + left;
}

/* The data ring position after an entry. Entries start on cache lines. */
static inline uint32_t shm_data_end(uint32_t start, uint32_t length)
{
	return start + ROUND_UP(length, CACHE_LINE);
}

/* A READ key has the source's region slot in its top bits. Its address is a file offset. */
#define SHM_KEY_REGION_SHIFT 48U

/* The descriptor of a WRITE, which the receiver executes. */
struct shm_write {
	struct qp_window sink;
	struct qp_window source; /* SHM_WRITE_BY_REF only */
	uint32_t length;
};

/*
 * Bits of `parked` in struct shm_half: the events for which a side that has stopped polling wants
 * to be woken. The higher bits count how often it has parked, so that the peer wakes it once each
 * time.
 */
#define SHM_WANTS_SLOTS     1U
#define SHM_WANTS_PROGRESS  2U
#define SHM_PARK_COUNT_UNIT 4U

/* The half of a mailbox that one side writes. The other side reads it, and trusts none of it. */
struct shm_half {
	struct shm_slot slots[SHM_SLOTS];
	uint8_t data[SHM_DATA_BYTES];
	/*
	 * How much of the peer's half this side has consumed: data position << 32 | slot position.
	 * It may lag by an eighth of either ring, except after a WRITE.
	 */
	alignas(SHM_LINE_PAIR) _Atomic uint64_t consumed;
	alignas(SHM_LINE_PAIR) _Atomic uint32_t parked;
	/* Set when this side disconnects, which revokes all its keys. */
	alignas(SHM_LINE_PAIR) _Atomic uint32_t closed;
	/* For each region slot of the peer, the generation that this side has mapped. */
	_Atomic uint32_t mapped[REGION_SLOTS];
	/* The current generation of each key slot. Raising one revokes its key. */
	alignas(SMALL_PAGE) _Atomic uint32_t key_generations[SHM_KEYS];
};

/* The shared memory of one connection. */
struct shm_mailbox {
	struct shm_half initiator;
	struct shm_half listener;
};

static_assert(sizeof(struct shm_slot) == CACHE_LINE, "a slot is one line");
static_assert(QP_BATCH_ALIGN == 8, "the layout is part of the version");
static_assert(sizeof(struct shm_write) <= SHM_SLOT_BYTES, "a descriptor is one slot");
static_assert(sizeof(struct shm_mailbox) == SHM_MAILBOX_BYTES, "the layout is part of the version");

#define SHM_HINT_WORDS 64U
#define SHM_HINTS      (SHM_HINT_WORDS * 64U)

/* A worker's activity bitmap. A peer that writes to a parked connection sets that one's bit. */
struct shm_hints {
	_Atomic uint64_t summary; /* bit i is set if words[i] may be non-zero */
	_Atomic uint64_t words[SHM_HINT_WORDS];
};

/* A page that a worker writes and its peers read, to learn whether they must ring its doorbell. */
struct shm_status {
	_Atomic uint32_t asleep;
};

enum shm_packet_type {
	SHM_REQUEST = 1, /* with the sender's hints and status pages, and a doorbell socket */
	SHM_ACCEPT,      /* with the sender's hints and status pages, and the mailbox */
	SHM_REJECT,      /* the link layer refuses, for the reason in `private_data` */
	SHM_NAK,         /* the driver refuses, for the reason in `error` */
	SHM_REGION,      /* with the memfd of a region that the receiver may map */
	SHM_RETIRE,      /* the sender has released a region: unmap it */
};

/* The order of the descriptors that come with SHM_REQUEST and SHM_ACCEPT. */
enum shm_packet_fd {
	SHM_FD_HINTS,
	SHM_FD_STATUS,
	SHM_FD_DOORBELL_OR_MAILBOX,
	SHM_PACKET_FDS,
};

/* One packet on a connection's socket. End of file means the sender has left the mailbox. */
struct shm_packet {
	uint32_t magic;
	uint16_t version;
	uint16_t type;
	uint64_t source_nid;
	uint64_t target_nid;
	uint64_t peer_stamp;       /* rises whenever the sender's NI starts or is reset */
	uint64_t connection_stamp; /* rises with each connection that the sender initiates */
	uint32_t source_pid;
	/* A request replaces the sender's connection with this number: usually its worker index. */
	uint32_t channel;
	uint32_t timeout_ms;
	uint32_t hint; /* this connection's bit in the sender's struct shm_hints */
	int32_t error;
	uint32_t region_slot;
	uint32_t region_generation;
	struct qp_private private_data;
};

static_assert(sizeof(struct shm_packet) == 128, "the layout is part of the version");

#endif
