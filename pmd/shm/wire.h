/* All that two processes share or send each other. Both are on one host, so all is native order. */
#ifndef WEFT_SHM_WIRE_H
#define WEFT_SHM_WIRE_H

#include <assert.h>

#include "mempool/region.h"
#include "pmd/qp.h"

#define SHM_MAGIC   0x74666577U /* "weft" */
#define SHM_VERSION 1U

#define SHM_SLOTS       512U
#define SHM_SLOT_BYTES  QP_SLOT_BYTES
#define SHM_DATA_BYTES  (64U << 10)
#define SHM_MAX_MESSAGE 4416U        /* a 4 KiB block, and headers of the caller's and ours */
#define SHM_PIECE_BYTES (16U << 10)  /* of a WRITE that is carried through the data ring */
#define SHM_SLICE_BYTES (256U << 10) /* the longest copy between two looks at other work */
#define SHM_KEYS        1024U

#define SHM_MIN_TIMEOUT_MS 100U
#define SHM_MAX_TIMEOUT_MS 3600000U

/* Processors fetch lines in pairs, so words with different writers stay two lines apart. */
#define SHM_APART (2 * CACHE_LINE)

enum shm_slot_kind {
	SHM_SEND_INLINE,   /* the message is in the slot */
	SHM_SEND_CARRIED,  /* the message is next in the data ring */
	SHM_WRITE_CARRIED, /* struct shm_write; the bytes are next in the data ring */
	SHM_WRITE_LENT,    /* struct shm_write; the bytes are in the sender's region */
	SHM_SEND_BATCH,    /* several messages are next in the data ring, each after its length */
};

#define SHM_BATCH_BYTES  4096U
#define SHM_BATCH_PREFIX 8U /* a 32-bit length, and padding that keeps the message aligned */

static inline uint32_t shm_batched_bytes(uint32_t length)
{
	return SHM_BATCH_PREFIX + ROUND_UP(length, SHM_BATCH_PREFIX);
}

/*
 * A slot's mark is length << 16 | followers << 11 | kind << 8 | lap. Followers are inline messages
 * that were written with this one, and need no look at their own laps.
 */
#define SHM_FOLLOWERS_SHIFT 11U
#define SHM_MAX_FOLLOWERS   31U

/* Never that of the lap before, and not zero on the first. */
static inline uint32_t shm_lap(uint32_t position)
{
	return (position / SHM_SLOTS + 1) & 0xffU;
}

static inline uint32_t shm_mark(uint32_t position, enum shm_slot_kind kind, uint32_t length)
{
	return length << 16 | (uint32_t)kind << 8 | shm_lap(position);
}

/* Where @p length bytes go when the data ring is at @p position: never across its end. */
static inline uint32_t shm_data_start(uint32_t position, uint32_t length)
{
	const uint32_t left = SHM_DATA_BYTES - position % SHM_DATA_BYTES;

	return length <= left ? position : position + left;
}

static inline uint32_t shm_data_end(uint32_t start, uint32_t length)
{
	return start + ROUND_UP(length, CACHE_LINE);
}

/* A source's key has its region's slot in the top bits, and its address is a file offset. */
#define SHM_KEY_REGION_SHIFT 48U

struct shm_write {
	struct qp_window sink;
	struct qp_window source; /* SHM_WRITE_LENT only */
	uint32_t length;
};

/* What a parked side wants to be alerted to. The bits above these count its parkings. */
#define SHM_WANTS_SLOTS    1U
#define SHM_WANTS_PROGRESS 2U
#define SHM_PARKING_UNIT   4U

/* What one side writes. The other only reads it, and trusts none of it. */
struct shm_half {
	struct qp_slot slots[SHM_SLOTS];
	uint8_t data[SHM_DATA_BYTES];
	/* How far the other half has been consumed: data position << 32 | slot position. */
	alignas(SHM_APART) _Atomic uint64_t consumed;
	alignas(SHM_APART) _Atomic uint32_t parked;
	alignas(SHM_APART) _Atomic uint32_t closed; /* revokes every key at once */
	_Atomic uint32_t mapped[REGION_SLOTS];      /* the generation of each region it can read */
	alignas(SMALL_PAGE) _Atomic uint32_t key_generations[SHM_KEYS];
};

struct shm_mailbox {
	struct shm_half dialler;
	struct shm_half listener;
};

static_assert(sizeof(struct qp_slot) == CACHE_LINE, "a slot is one line");
static_assert(sizeof(struct shm_write) <= SHM_SLOT_BYTES, "a descriptor is one slot");
static_assert(sizeof(struct shm_mailbox) == 208U << 10, "the layout is part of the version");

#define SHM_HINT_WORDS 64U
#define SHM_HINTS      (SHM_HINT_WORDS * 64U)

/* One for each worker, and writable by all of its peers: a bit for each connection with news. */
struct shm_hints {
	_Atomic uint64_t summary; /* a bit for each word */
	_Atomic uint64_t words[SHM_HINT_WORDS];
};

/* One for each worker, which alone can write it. */
struct shm_status {
	_Atomic uint32_t asleep;
};

enum shm_packet_type {
	SHM_REQUEST = 1, /* with the dialler's hints and status, and one end of the bell */
	SHM_ACCEPT,      /* with the listener's hints and status, and the mailbox */
	SHM_REJECT,      /* by the link: its private data says why */
	SHM_NAK,         /* by the driver: `error` says why */
	SHM_REGION,      /* with the region's file */
	SHM_RETIRE,      /* the region is gone */
};

enum shm_packet_fd {
	SHM_FD_HINTS,
	SHM_FD_STATUS,
	SHM_FD_BELL_OR_MAILBOX,
	SHM_PACKET_FDS,
};

/* One record on the connection's socket. The end of the stream says: I have stopped writing. */
struct shm_packet {
	uint32_t magic;
	uint16_t version;
	uint16_t type;
	uint64_t source_nid;
	uint64_t target_nid;
	uint64_t peer_stamp;       /* one start of the sender's interface */
	uint64_t connection_stamp; /* rises with each connection it dials */
	uint32_t source_pid;
	uint32_t lane; /* mostly the dialling worker: each has at most one connection to a peer */
	uint32_t timeout_ms;
	uint32_t hint; /* the bit to set for this connection */
	int32_t error;
	uint32_t region_slot;
	uint32_t region_generation;
	struct qp_private private_data;
};

static_assert(sizeof(struct shm_packet) == 128, "the layout is part of the version");

#endif
