/* A real weftd in a folder of its own, and clients of its block service. */
#ifndef WEFT_TESTS_BLOCK_RIG_H
#define WEFT_TESTS_BLOCK_RIG_H

#include <stdbool.h>
#include <sys/types.h>

#include "block/protocol.h"
#include "tests/unit/unit.h"

#define MIB (1U << 20)

/* Each client has its own engine, so the target sees it as a separate process. */
struct client {
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_client *rpc;
	bool frozen; /* not polled */
};

struct answer {
	bool is_done;
	struct weft_outcome outcome;
};

int rig_setup(void **state);
int rig_teardown(void **state);

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Runs a shell command in the test's folder, and returns whether it succeeded. */
bool shell(const char *command);

/*
 * Runs a shell command that ends by executing "$WEFTD", and waits until that is ready.
 * $CORE0 and $CORE1 are cores that it may use, and $PORT is the clients' for tcp.
 */
pid_t target_start(const char *command);

/* Signal the target. It must exit in time, and with status 0 unless @p signal is SIGKILL. */
void target_stop(int signal);

/* Start a client of @p server. @p nids is NULL, or a NULL-terminated list of its own NIDs. */
struct client *client_of(const char *server, const char *const *nids);

static inline struct client *client_start(const char *const *nids)
{
	return client_of("1@shm", nids);
}

/* Polls each client that is not frozen once, and fails a test that has taken too long. */
void poll_clients(void);

/* Start a call. @p bytes holds a WRITE's data, or has @p room bytes for the reply. */
void call_async(struct client *client, struct block_request request, void *bytes, uint32_t room,
                struct answer *answer);

/* Poll until the call has completed, and return zero or its enum block_error. */
int32_t await(const struct answer *answer);

/* Synchronous calls. call() also checks that a successful READ returns every byte. */
int32_t call_raw(struct client *client, struct weft_call call);
int32_t call(struct client *client, struct block_request request, void *bytes);
int32_t try_open(struct client *client, const char *name, struct block_opened *opened);
struct block_opened open_export(struct client *client, const char *name);

#endif
