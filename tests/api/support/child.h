/*
 * An engine in a child process, which executes the test's commands and reports its events. The
 * child is a new run of the test program, so main() must start with child_main().
 */
#ifndef WEFT_TESTS_API_CHILD_H
#define WEFT_TESTS_API_CHILD_H

#include <sys/types.h>

#include "buffers.h"

#define CHILD_SOCKET 3

enum command_type {
	CMD_START, /* create an engine, replacing any earlier one */
	CMD_POST,  /* post an entry for PUT and GET, with remote offsets */
	CMD_PUT,   /* start a PUT that asks for an ACK */
	CMD_GET,
	CMD_FLOOD, /* keep as many PUTs in flight as the engine accepts */
	/*
	 * Map all writable shared memory again, except pools and regions, and stop polling the
	 * engine.
	 */
	CMD_HOLD_MAILBOXES,
	CMD_SCRIBBLE, /* write `length` random bytes into each held mapping */
	CMD_FILL,     /* fill each held mapping with the word `seed` */
};

struct command {
	enum command_type type;
	enum memory_kind memory; /* PLAIN or REGION */
	struct weft_process target;
	uint32_t portal;
	uint64_t match_bits;
	uint32_t length;
	uint32_t seed;  /* selects the pattern that is sent or expected */
	bool is_source; /* fill the memory with the pattern first */
	/* If not zero, the child raises SIGSTOP when it first touches the page at this offset. */
	uint32_t stop_at;
	uint64_t cookie;
	/* The remaining fields apply to the first CMD_START. */
	uid_t user;       /* if not zero, switch to this uid and gid */
	bool is_unmapped; /* then enter a user namespace that maps no uid */
	uint32_t engine_flags;
};

/* A message from the child: an engine event or, if event.type is zero, the reply to a command. */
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

/* Start a child that listens on `address@shm`. With address zero it only initiates. */
struct child *child_start(uint32_t address);
/* Like child_start(), with the user and the engine flags given in @p start. */
struct child *child_start_as(uint32_t address, struct command start);
/* Whether the kernel lets @p user create a user namespace. */
bool can_make_user_namespace(uid_t user);

/*
 * Send a command and wait for the reply. CMD_PUT and CMD_GET return without waiting, because the
 * child may stop itself during the transfer. The result collects the command's events.
 */
struct work *child_command(struct child *child, struct command command);

/* PUT @p length bytes of heap memory to the child, and check that they arrive intact. */
void child_exchange(struct weft_worker *from, struct child *to, uint32_t length);

/*
 * Fill @p source with the pattern of @p seed, and move it to the child twice: by a PUT, and by a
 * GET that the child starts.
 */
void child_send_both_ways(struct node *node, struct child *child, uint8_t *source, uint32_t length,
                          uint32_t seed);

/* Stop the child with SIGSTOP, and wait until it has stopped. */
void child_freeze(const struct child *child);
/* Whether the child is stopped. */
bool child_is_frozen(const struct child *child);
/* Resume the child with SIGCONT. */
void child_thaw(const struct child *child);
/* Kill the child with SIGKILL, and reap it. */
void child_kill(struct child *child);

/* Read the reports of all children, and return how many there were. Called by the rig. */
int children_poll(void);
/* Kill all children. Called by the rig's teardown. */
void children_end(void);

/* An assertion for a child process, where cmocka cannot report: print the condition and exit. */
#define MUST(condition) ((condition) ? (void)0 : child_fail(#condition))
_Noreturn void child_fail(const char *condition);

/* In a child process, execute commands and never return. In the test process, return at once. */
void child_main(int argc, char **argv);

#endif
