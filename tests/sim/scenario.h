/* What the scripted tests share. Each runs in a new world, on several drivers and seeds. */
#ifndef WEFT_TESTS_SIM_SCENARIO_H
#define WEFT_TESTS_SIM_SCENARIO_H

#include "tests/sim/world.h"

#define SHORT  100U   /* goes eagerly on every driver */
#define LONG   50000U /* needs a rendezvous on every driver */
#define PORTAL 7U
#define BLANK  0xb1a2cU /* the pattern of a sink that nothing has reached */
#define CANARY 0xc0ffeeU

struct shape {
	uint32_t length;
	uint32_t room; /* in the entry; default: the length */
	uint32_t op_fragments;
	uint32_t entry_fragments;
	uint32_t op_worker;
	uint32_t entry_worker;
	uint32_t timeout_ms;
	bool is_get;
	bool no_ack;
	bool no_entry; /* until exchange_post() */
	bool unique_bits;
};

/* An operation and the entry that is meant for it. */
struct exchange {
	struct shape shape;
	struct node *target; /* NULL when that is a mock or nobody */
	struct job *op;
	struct job *entry;
	uint64_t match_bits;
	uint32_t tag; /* of its data */
};

#define START_NODE(number, ...) node_start(number, (struct node_config){__VA_ARGS__})
#define PLAIN_NODE(number)      START_NODE(number, .initiator = false)
#define EXCHANGE(from, to, ...) exchange_start(from, to, (struct shape){__VA_ARGS__})
#define SEND_TO(from, nid, ...) exchange_send(from, nid, (struct shape){__VA_ARGS__})
#define POST_AT(to, ...)        exchange_expect(to, (struct shape){__VA_ARGS__})

struct exchange exchange_start(struct node *from, struct node *to, struct shape shape);
/* By another of its NIDs than the first. */
struct exchange exchange_start_by(struct node *from, struct node *to, struct weft_nid nid,
                                  struct shape shape);
/* Only the operation, or only the entry. */
struct exchange exchange_send(struct node *from, struct weft_nid to, struct shape shape);
struct exchange exchange_expect(struct node *to, struct shape shape);
void exchange_post(struct exchange *exchange);

/* Wait for the ends that it has, and check their success and every byte. */
void exchange_succeeds(struct exchange exchange);
/* Wait for the operation to end in this way. */
void exchange_fails(struct exchange exchange, int status, enum weft_delivery delivery);
/* Open a connection from @p from, and let it fall quiet. */
void warm_up(struct node *from, struct node *to);

int scenario_open(void **state);
int scenario_close(void **state);

#define SCENARIO(test) cmocka_unit_test_setup_teardown(test, scenario_open, scenario_close)

enum personality {
	ON_STRICT = 1,
	ON_READING = 2,
	ON_ABORTING = 4,
	ON_ALL = 7,
};

/* Call before each run of a group. False once every driver and seed has had its turn. */
bool scenario_next_round(enum personality personalities);

#define RUN_SCENARIOS(group, personalities, failures)                                              \
	while (scenario_next_round(personalities))                                                 \
	(failures) += cmocka_run_group_tests(group, NULL, NULL)

#endif
