/* What sweep.c needs of a messaging library. weft.c, ucx.c and bare.c each implement it. */
#ifndef WEFT_TESTS_SWEEP_LIBRARY_H
#define WEFT_TESTS_SWEEP_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Message number N uses slot N % SLOTS of the sender's source and of the receiver's sink. */
#define SLOTS        32U
#define LONGEST      (1U << 20)
#define BUFFER_BYTES ((size_t)SLOTS * LONGEST)

/* With several portals or peers, slot N uses number N % WAYS of them. */
#define WAYS 4U

/* What differs from each message to the next, apart from its bytes and its slot. */
enum variation {
	VARY_NOTHING,
	VARY_SIZES,
	VARY_PORTALS,
	VARY_PEERS, /* the server's process has several endpoints, and polls them in turn */
};

/* One of the two processes. */
struct side {
	bool is_client;
	bool on_tcp;
	enum variation variation;
	uint16_t port;   /* a free TCP port */
	int control;     /* a socket to the other process */
	int shared_file; /* an empty file that the other process has too */

	/* BUFFER_BYTES each. library_open() allocates the sink if that is NULL. */
	uint8_t *sink;
	uint8_t *plain_memory; /* the source, or NULL to use the library's own memory */
	/* library_open() sets each slot's source, since each endpoint may have its own memory. */
	uint8_t *sources[SLOTS];

	/* The library sets these from library_poll() or library_send(), and sweep.c clears them. */
	bool arrived[SLOTS];
	bool source_is_free[SLOTS];
};

extern struct side side;

/* How many endpoints the server has. The client has one. */
static inline uint32_t server_count(void)
{
	return side.variation == VARY_PEERS ? WAYS : 1;
}

/* Connect to the other process. Returns the library's version. */
const char *library_open(void);
/* Get ready for the peer's next message in @p slot, which goes to @p offset of the sink. */
void library_expect(uint32_t slot, uint32_t offset, uint32_t length);
/* Start sending from @p offset of the source to the same offset of the peer's sink. */
void library_send(uint32_t slot, uint32_t offset, uint32_t length);
void library_poll(void);

_Noreturn void fail(const char *message);

static inline void require(bool is_fine, const char *message)
{
	if (!is_fine)
		fail(message);
}

/* Send bytes to the other process, and receive as many from it. */
void swap_with_peer(const void *ours, void *theirs, size_t length);

#endif
