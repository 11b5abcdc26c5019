/*
 * Helpers for the scripted simulation tests. Each test runs in a new world, once per driver and
 * seed.
 */
#ifndef WEFT_TESTS_SIM_SCENARIO_H
#define WEFT_TESTS_SIM_SCENARIO_H

#include "tests/sim/world.h"

#define SHORT  100U   /* a length that every driver sends eagerly */
#define LONG   50000U /* a length that needs a rendezvous on every driver */
#define PORTAL 7U
#define BLANK  0xb1a2cU /* pattern tag of a sink that has not been written */
#define CANARY 0xc0ffeeU

struct shape {
	uint32_t length;
	uint32_t room; /* the entry's length; default: `length` */
	uint32_t op_fragments;
	uint32_t entry_fragments;
	uint32_t op_worker;
	uint32_t entry_worker;
	uint32_t timeout_ms;
	bool is_get;
	bool no_ack;
	bool no_entry; /* post no entry until exchange_post() is called */
	bool unique_bits;
};

/* An operation and the entry that is meant for it. */
struct exchange {
	struct shape shape;
	struct node *target; /* NULL if the target is a mock or does not exist */
	struct job *op;
	struct job *entry;
	uint64_t match_bits;
	uint32_t tag; /* pattern tag of the data */
};

#define START_NODE(number, ...) node_start(number, (struct node_config){__VA_ARGS__})
#define PLAIN_NODE(number)      START_NODE(number, .initiator = false)
#define EXCHANGE(from, to, ...) exchange_start(from, to, (struct shape){__VA_ARGS__})
#define SEND_TO(from, nid, ...) exchange_send(from, nid, (struct shape){__VA_ARGS__})
#define POST_AT(to, ...)        exchange_expect(to, (struct shape){__VA_ARGS__})

/* Post an entry at @p to, and start the matching operation at @p from. */
struct exchange exchange_start(struct node *from, struct node *to, struct shape shape);
/* Like exchange_start(), but address the target as @p nid. */
struct exchange exchange_start_by(struct node *from, struct node *to, struct weft_nid nid,
                                  struct shape shape);
/* Start only the operation. */
struct exchange exchange_send(struct node *from, struct weft_nid to, struct shape shape);
/* Post only the entry. */
struct exchange exchange_expect(struct node *to, struct shape shape);
/* Post the entry of an exchange that was started with `no_entry`. */
void exchange_post(struct exchange *exchange);

/* Wait for the operation and the entry, if present, and check their status, length and data. */
void exchange_succeeds(struct exchange exchange);
/* Wait for the operation's final event, and check its status and delivery. */
void exchange_fails(struct exchange exchange, int status, enum weft_delivery delivery);
/* Open a connection from @p from with one PUT, and wait until it is idle. */
void warm_up(struct node *from, struct node *to);

/* The cmocka fixtures: open a world for the current driver and seed, and close it. */
int scenario_open(void **state);
int scenario_close(void **state);

#define SCENARIO(test) cmocka_unit_test_setup_teardown(test, scenario_open, scenario_close)

enum personality {
	ON_STRICT = 1,
	ON_READING = 2,
	ON_ABORTING = 4,
	ON_ALL = 7,
};

/*
 * Select the next driver in the mask and the next seed. Returns false after the last combination.
 */
bool scenario_next_round(enum personality personalities);

#define RUN_SCENARIOS(group, personalities, failures)                                              \
	while (scenario_next_round(personalities))                                                 \
	(failures) += cmocka_run_group_tests(group, NULL, NULL)

#endif
