/*
 * An engine in a process of its own, which does as the test orders and reports its events. EAL does
 * not survive fork(), so the child is this program again: main() starts with child_main().
 */
#ifndef WEFT_TESTS_API_CHILD_H
#define WEFT_TESTS_API_CHILD_H

#include <sys/types.h>

#include "buffers.h"

#define CHILD_SOCKET 3

enum order_type {
	ORDER_START, /* destroy the engine if there is one, and make another */
	ORDER_POST,  /* an entry for PUT and GET with remote offsets */
	ORDER_PUT,   /* acknowledged */
	ORDER_GET,
	ORDER_FLOOD,          /* keep PUTs in flight, as many as the engine takes */
	ORDER_HOLD_MAILBOXES, /* keep a mapping of all shared memory but pools and regions */
	ORDER_SCRIBBLE,       /* write `length` random bytes into each of those */
	ORDER_FILL,           /* fill them with the word `seed` */
};

struct order {
	enum order_type type;
	enum memory_kind memory; /* PLAIN or REGION */
	struct weft_process target;
	uint32_t portal;
	uint64_t match_bits;
	uint32_t length;
	uint32_t seed;    /* of the pattern that the memory holds, or should come to hold */
	bool is_source;   /* it starts out with the pattern */
	uint32_t stop_at; /* unless zero, SIGSTOP on first touching the page at this offset */
	uint64_t cookie;
	/* For the first ORDER_START. */
	uid_t user;       /* unless zero, become this user and group */
	bool is_unmapped; /* then enter a user namespace that maps no user */
	uint32_t engine_flags;
};

/* An event, or with type zero the answer to an order. */
struct report {
	struct weft_event event;
	bool intact;
};

struct child {
	pid_t pid;
	int socket;
	uint32_t address;
	struct weft_process self;
	uint32_t unanswered;
};

/* Listen on `address@shm`, or with zero only initiate. */
struct child *child_start(uint32_t address);
struct child *child_start_as(uint32_t address, struct order start);
bool can_make_user_namespace(uid_t user);

/* Returns once the child has done it; for a PUT or GET, which may stop it, at once. */
struct work *child_order(struct child *child, struct order order);

/* Move @p length bytes from a new plain buffer to the child, and have it check them. */
void child_exchange(struct weft_worker *from, struct child *to, uint32_t length);

/* Fill @p source with a new pattern, and move it to the child by a PUT and by the child's GET. */
void child_send_both_ways(struct node *node, struct child *child, uint8_t *source, uint32_t length,
                          uint32_t seed);

void child_freeze(const struct child *child);
bool child_is_frozen(const struct child *child);
void child_thaw(const struct child *child);
void child_kill(struct child *child);

/* For the rig. */
int children_poll(void);
void children_end(void);

/* Returns only if this process is no child. */
void child_main(int argc, char **argv);

#endif
