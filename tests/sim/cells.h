/*
 * An RPC service that stores values in cells and may be as slow as a test likes, and calls to it.
 * It fails the test if an old write overtakes a newer one.
 */
#ifndef WEFT_TESTS_SIM_CELLS_H
#define WEFT_TESTS_SIM_CELLS_H

#include <weft/rpc.h>

#include "tests/sim/workload.h"

#define SERVICE   0x7e57U
#define CELLS     4U
#define MAX_CALLS 2048U
#define MAX_HELD  600U

struct order {
	uint32_t serial; /* also the pattern of its data and of its reply */
	uint32_t cell;
};

struct record {
	struct order order;
	struct weft_call_id id;
	struct weft_outcome outcome;
	struct span data;
	struct span reply;
	uint32_t runs;
	uint32_t worker; /* of the server, for its last request */
	uint32_t callbacks;
};

struct server_job {
	struct weft_request *request;
	struct order order;
	uint8_t *memory;
	bool whole;
};

struct fixture {
	struct record records[MAX_CALLS];
	uint32_t count;
	uint32_t open;
	uint32_t cells[CELLS];
	struct server_job *held[MAX_HELD];
	uint32_t held_count;
	uint32_t server_jobs;
	bool holds; /* hold requests until release() executes them */
	bool misuses;
	uint32_t abandons;
	uint32_t runs_on[WORLD_WORKERS];
};

extern struct fixture fixture;

/* Execute and answer a request that the service holds. */
void release(uint32_t index);
void release_all(void);
void serve_on(const struct node *node, uint32_t worker);
struct node *serving(struct node *node);
struct weft_client *client_of(const struct node *node, struct weft_nid server,
                              struct weft_client_opts opts);
void on_outcome(const struct weft_outcome *outcome, void *arg);
/* Start a call that writes to @p cell, or with CELLS to none. */
struct record *start_call(struct weft_client *client, uint32_t cell, struct weft_call call);
/* Wait for the callback, and check the outcome and how often the service has run the call. */
void assert_outcome(const struct record *record, int status, enum weft_delivery delivery,
                    uint32_t runs);
void succeeds(const struct record *record);
int open_fixture(void **state);
int close_fixture(void **state);

#define CLIENT(node, server, ...)    client_of(node, server, (struct weft_client_opts){__VA_ARGS__})
#define PLAIN_CLIENT(number, server) CLIENT(PLAIN_NODE(number), server, .depth = 0)
#define CALL_AT(client, cell, ...)   start_call(client, cell, (struct weft_call){__VA_ARGS__})
#define CALL(client, ...)            CALL_AT(client, CELLS, __VA_ARGS__)
#define RPC_SCENARIO(test)           cmocka_unit_test_setup_teardown(test, open_fixture, close_fixture)

#endif
