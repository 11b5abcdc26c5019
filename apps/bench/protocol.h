/*
 * The protocol between weft-perf and the benchmark service.
 *
 * The client PUTs a hello. The service allocates an area of memory, posts it as a remote-offset
 * entry, and PUTs a welcome. The client then PUTs to and GETs from the area. If the hello asked for
 * echoes, the service answers each complete PUT (a "ping") with a PUT of the same length.
 *
 * With BENCH_NEW_BYTES, the service reads every byte that is PUT, and writes new bytes into each
 * echo. It learns of a GET only once that has been served, so it then rewrites the bytes that were
 * fetched, for the next GET of that place.
 *
 * With BENCH_CALLS, the session also has an RPC service, whose number is the lower half of the
 * area's match bits. It pulls a call's data into the area, and fills the reply buffer from there.
 * The request is the 64-bit offset into the area, or is empty for offset zero.
 *
 * A command is an empty PUT whose user data is BENCH_GOODBYE or a number of events. Once the area
 * has had that many PUT events, the service sends a receipt: an empty PUT whose user data holds the
 * totals of events and bytes.
 *
 * Messages can be reordered, or lost when a rail or router fails. So a receipt can be requested
 * again, and a client that has lost a message starts a new session with another hello. The service
 * also probes the client with a receipt that asks for an ACK, and ends the session after several
 * probes in a row get none.
 */
#ifndef APPS_BENCH_PROTOCOL_H
#define APPS_BENCH_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#define BENCH_MAGIC 0x3268636e65626677U /* "wfbench2"; an incompatible protocol needs another */

#define BENCH_HELLO_PORTAL   58U
#define BENCH_SESSION_PORTAL 59U

#define BENCH_MAX_DEPTH    1024U
#define BENCH_CORE_WORDS   16U
#define BENCH_MIN_PROBE_MS 100U
#define BENCH_MAX_PROBE_MS 3600000U
#define BENCH_GOODBYE      UINT64_MAX

enum bench_echo {
	BENCH_NO_ECHO,
	BENCH_ECHO,          /* echo from a separate buffer, as a ping-pong benchmark does */
	BENCH_ECHO_RECEIVED, /* echo the received bytes, so that the client can verify them */
	BENCH_ECHO_KINDS,
};

/* The flags of a hello. */
#define BENCH_NEW_BYTES UINT64_C(1)
#define BENCH_CALLS     UINT64_C(2)

/* The hello and the welcome consist of little-endian 64-bit words, except for `reason`. */

struct bench_hello {
	uint64_t magic;
	/* this and the next two are the match bits of the client's entries */
	uint64_t welcome_bits;
	uint64_t receipt_bits;
	uint64_t echo_bits;
	uint64_t area_bytes;
	uint64_t memory;   /* enum buffer_kind */
	uint64_t echo;     /* enum bench_echo */
	uint64_t probe_ms; /* the interval between the service's probes */
	uint64_t run;      /* identifies the client process: the same in all its hellos */
	uint64_t serial;   /* increases with each hello of a run */
	uint64_t flags;
};

/* A hello without flags ends before that field, because release 0.1.0 refuses any other length. */
static inline size_t bench_hello_bytes(const struct bench_hello *hello)
{
	return hello->flags != 0 ? sizeof(*hello) : offsetof(struct bench_hello, flags);
}

enum bench_status {
	BENCH_ACCEPTED,
	BENCH_INVALID,
	BENCH_BUSY,      /* too many clients, or their areas take too much memory */
	BENCH_NO_MEMORY, /* allocating or posting the area failed */
};

struct bench_welcome {
	uint64_t status;    /* enum bench_status */
	uint64_t area_bits; /* this and the next are the match bits of the service's entries */
	uint64_t command_bits;
	uint64_t page_size;
	uint64_t wait_mode;
	uint64_t cores[BENCH_CORE_WORDS]; /* the CPU affinity mask of the serving worker */
	char reason[256]; /* the message for BENCH_NO_MEMORY; it may lack a final zero */
};

#define BENCH_WELCOME_WORD_BYTES offsetof(struct bench_welcome, reason)

/** Convert the 64-bit words of a message between host and wire order, in either direction. */
void bench_swap(void *message, size_t bytes);

/** Set a bit for each core that this thread may run on. */
void bench_current_cores(uint64_t cores[BENCH_CORE_WORDS]);

/*
 * Encode a receipt's user data. The byte total is taken modulo a prime, so that losing a message of
 * a common size, such as a power of two, always changes it.
 */
static inline uint64_t bench_receipt(uint64_t events, uint64_t bytes)
{
	return events << 16 | bytes % 65521;
}

/** Decode the number of events from a receipt. */
static inline uint64_t bench_receipt_events(uint64_t receipt)
{
	return receipt >> 16;
}

/*
 * Encode a ping's user data, which its echo repeats. A long ping arrives in pieces, so each piece
 * carries the total length and a slot number that is unique among the pings in flight.
 */
static inline uint64_t bench_ping(uint32_t slot, uint64_t length)
{
	return length << 32 | slot;
}

static inline uint32_t bench_ping_slot(uint64_t ping)
{
	return (uint32_t)(ping % BENCH_MAX_DEPTH);
}

static inline uint32_t bench_ping_length(uint64_t ping)
{
	return (uint32_t)(ping >> 32);
}

#endif
