/*
 * What weft-perf and the benchmark service say to each other.
 *
 * The client PUTs a hello. The service sets aside an area of memory, posts it as a remote-offset
 * entry, and PUTs a welcome. The client then PUTs to and GETs from the area as it likes. With
 * BENCH_ECHO, each whole PUT is answered by one of the same length.
 *
 * A command is an empty PUT whose user data is BENCH_GOODBYE or a number of events. Once the
 * area has had that many PUT events, the service sends a receipt: an empty PUT whose user data
 * says how many it has had.
 *
 * Any message may pass any other, and any may be lost with its rail or router. So a receipt holds
 * totals and can be asked for again, and a client that has lost something says hello anew. The
 * service also sends receipts unasked, with an ACK, and ends a session whose client misses several.
 */
#ifndef APPS_BENCH_PROTOCOL_H
#define APPS_BENCH_PROTOCOL_H

#include <stddef.h>
#include <stdint.h>

#define BENCH_MAGIC 0x3268636e65626677U /* "wfbench2"; a new protocol takes a new one */

#define BENCH_HELLO_PORTAL   58U
#define BENCH_SESSION_PORTAL 59U

#define BENCH_MAX_DEPTH    1024U
#define BENCH_CORE_WORDS   16U
#define BENCH_MIN_PROBE_MS 100U
#define BENCH_MAX_PROBE_MS 3600000U
#define BENCH_GOODBYE      UINT64_MAX

enum bench_echo {
	BENCH_NO_ECHO,
	BENCH_ECHO,          /* from a buffer of its own, as a ping-pong benchmark does */
	BENCH_ECHO_RECEIVED, /* the very bytes that arrived */
	BENCH_ECHO_KINDS,
};

/* Both messages are little-endian 64-bit words, but for the text that ends a welcome. */

struct bench_hello {
	uint64_t magic;
	uint64_t welcome_bits; /* the match bits of the client's entries */
	uint64_t receipt_bits;
	uint64_t echo_bits;
	uint64_t area_bytes;
	uint64_t memory;   /* enum buffer_kind */
	uint64_t echo;     /* enum bench_echo */
	uint64_t probe_ms; /* between the receipts that are not asked for */
	uint64_t run;      /* the same in all hellos of one process */
	uint64_t serial;   /* higher in each */
};

enum bench_verdict {
	BENCH_ACCEPTED,
	BENCH_INVALID,
	BENCH_BUSY,      /* too many clients, or too much memory lent to them */
	BENCH_NO_MEMORY, /* the system had none */
};

struct bench_welcome {
	uint64_t verdict;   /* enum bench_verdict */
	uint64_t area_bits; /* the match bits of the service's entries */
	uint64_t command_bits;
	uint64_t page_size;
	uint64_t wait_mode;
	uint64_t cores[BENCH_CORE_WORDS]; /* a bit for each that the serving worker may run on */
	char reason[256];                 /* for BENCH_NO_MEMORY; it need not end with a zero */
};

#define BENCH_WELCOME_WORD_BYTES offsetof(struct bench_welcome, reason)

/** Convert a message between host and wire order, in either direction. */
void bench_swap(void *message, size_t bytes);

/** Set a bit for each core that this thread may run on. */
void bench_current_cores(uint64_t cores[BENCH_CORE_WORDS]);

/* A receipt's user data: the events, and their bytes modulo a prime, which no usual size hides in.
 */

static inline uint64_t bench_receipt(uint64_t events, uint64_t bytes)
{
	return events << 16 | bytes % 65521;
}

static inline uint64_t bench_receipt_events(uint64_t receipt)
{
	return receipt >> 16;
}

/*
 * A ping's user data, which its echo repeats. A long one arrives in pieces, so it names its whole
 * length, and a slot that no other ping in flight has.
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
