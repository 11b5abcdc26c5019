/*
 * An RPC service in which a call says what its reply is to look like, and both sides check every
 * byte. Memory is freed in its callback, so that a sanitizer sees any later use.
 */
#ifndef WEFT_TESTS_RPCRDMA_SERVICE_H
#define WEFT_TESTS_RPCRDMA_SERVICE_H

#include "tests/rpcrdma/bed.h"

#define KIB         1024U
#define MIB         (1024U * KIB)
#define LEAST_HEAD  32U /* of a call: its XID, its direction, and the two forms */
#define MOST_HELD   512U
#define PLAIN_REPLY 8U

/* A message: `head` bytes, an item with its padding, and `tail` bytes. */
struct form {
	uint32_t head; /* default: the least */
	uint32_t item;
	uint32_t tail;
};

struct order {
	struct form call;
	struct form reply;
	uint32_t result_room; /* zero: no write chunk */
	int32_t spare_room;   /* for the reply, beyond what it needs */
	uint32_t fragments;   /* of the call and of the room; default 1 */
	uint32_t timeout_ms;
	uint32_t xid; /* default: a new one */
	bool pooled;
	bool retry;
};

struct party {
	uint32_t number;
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_rpcrdma_opts opts;
	struct weft_rpcrdma_conn *conn; /* the one that it dialled, or accepted last */
	struct weft_worker *conn_worker;
	bool listens;
	bool turns_away; /* callers */
	bool holds;      /* requests, until party_answer() */
	bool pooled;     /* its replies */
	bool is_open;
	void (*meddle)(struct party *party); /* optional: at the end of every callback */
	uint32_t openings;
	uint32_t closings;
	int last_closing;
	uint32_t requests;
	uint32_t replies_lent;
	int last_sent;
	uint32_t calls_open;
	uint32_t held_count;
	struct weft_rpcrdma_request *held[MOST_HELD];
};

struct errand {
	struct errand *next;
	struct party *party;
	struct weft_worker *worker;
	struct order order;
	struct iovec iov[WEFT_RPCRDMA_MAX_IOV];
	struct iovec reply_iov[WEFT_RPCRDMA_MAX_IOV];
	uint8_t *result;
	int refusal; /* what weft_rpcrdma_call_start() returned */
	bool ended;
	struct weft_rpcrdma_outcome outcome;
};

int service_open(void **state);
int service_close(void **state);
#define SERVICE_TEST(test) cmocka_unit_test_setup_teardown(test, service_open, service_close)

struct party_config {
	struct weft_engine_opts engine;
	struct weft_rpcrdma_opts rpc;
};

struct party *party_listen(uint32_t number, struct party_config config);
struct party *party_dial(uint32_t number, uint32_t to, struct party_config config);
#define LISTEN(number, ...)   party_listen(number, (struct party_config){__VA_ARGS__})
#define DIAL(number, to, ...) party_dial(number, to, (struct party_config){__VA_ARGS__})
#define AS_IS                 .rpc.size = 0

void party_stop(struct party *party, uint32_t grace_ms);
void party_hang_up(struct party *party);
/* The oldest request that it holds, which is then the caller's to end. */
struct weft_rpcrdma_request *party_take(struct party *party);
/* Answer all that it holds, and whatever comes later. */
void party_answer(struct party *party);
struct weft_rpcrdma_info party_info(const struct party *party);
struct weft_stats party_stats(const struct party *party);
/* Wait until it has no call, reply or buffer. */
void party_settles(const struct party *party);

uint32_t form_length(struct form form);
/* From malloc(). */
uint8_t *service_call_bytes(uint32_t xid, struct order order);
uint8_t *service_reply_bytes(uint32_t xid, struct form form);

struct errand *errand_start(struct party *party, struct order order);
#define CALL(party, ...) errand_start(party, (struct order){__VA_ARGS__})
void errand_ends(const struct errand *errand, int status, enum weft_delivery delivery);
void errand_succeeds(const struct errand *errand);

struct sim_random;
/* Of any form, with an item of up to @p longest bytes each way. */
struct order order_random(struct sim_random *random, uint32_t longest);

#endif
