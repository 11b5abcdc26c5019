/*
 * An RPC service in which a call says what its reply is to look like, and both sides check every
 * byte. Memory is freed in its callback, so that a sanitizer sees any later use.
 */
#ifndef WEFT_TESTS_RPCRDMA_SERVICE_H
#define WEFT_TESTS_RPCRDMA_SERVICE_H

#include "tests/rpcrdma/bed.h"

#define KIB         1024U
#define MIB         (1024U * KIB)
#define MIN_HEAD    32U /* the shortest head of a call: XID, direction and two forms */
#define MAX_HELD    512U
#define PLAIN_REPLY 8U

/* The shape of a message: `head` bytes, an opaque item with its padding, and `tail` bytes. */
struct form {
	uint32_t head; /* default: the minimum */
	uint32_t item;
	uint32_t tail;
};

/* The parameters of one test call. */
struct order {
	struct form call;
	struct form reply;
	uint32_t result_room; /* zero: no write chunk */
	int32_t spare_room;   /* added to the size that the reply buffer needs */
	uint32_t fragments;   /* in the call and in the reply buffer; default 1 */
	uint32_t timeout_ms;
	uint32_t xid; /* default: a new one */
	bool pooled;
	bool retry;
};

/* An engine with one RPC-over-RDMA client or server. */
struct party {
	uint32_t number;
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_rpcrdma_opts opts;
	struct weft_rpcrdma_conn *conn; /* a client's connection, or a server's newest */
	struct weft_worker *conn_worker;
	bool listens;
	bool rejects; /* reject connect requests */
	bool holds;   /* hold requests until party_answer() */
	bool pooled;  /* take replies from the pool */
	bool is_open;
	void (*meddle)(struct party *party); /* optional; runs at the end of every callback */
	uint32_t openings;
	uint32_t closings;
	int last_closing;
	uint32_t requests;
	uint32_t replies_lent;
	int last_sent;
	uint32_t calls_open;
	uint32_t calls_failed;
	uint32_t held_count;
	struct weft_rpcrdma_request *held[MAX_HELD];
};

struct test_call {
	struct test_call *next;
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
struct party *party_connect(uint32_t number, uint32_t to, struct party_config config);
#define LISTEN(number, ...)      party_listen(number, (struct party_config){__VA_ARGS__})
#define CONNECT(number, to, ...) party_connect(number, to, (struct party_config){__VA_ARGS__})
#define AS_IS                    .rpc.size = 0

void party_stop(struct party *party, uint32_t grace_ms);
void party_hang_up(struct party *party);
/* Wait for a held request, and take the oldest. The test must then end it. */
struct weft_rpcrdma_request *party_take(struct party *party);
/* Answer the held requests, and stop holding new ones. */
void party_answer(struct party *party);
struct weft_rpcrdma_info party_info(const struct party *party);
struct weft_stats party_stats(const struct party *party);
/* Wait until the party has no open call, no reply in flight and no pool buffer. */
void party_settles(const struct party *party);

uint32_t form_length(struct form form);
/* Build the bytes of a call or of a reply. The caller must free() them. */
uint8_t *service_call_bytes(uint32_t xid, struct order order);
uint8_t *service_reply_bytes(uint32_t xid, struct form form);

struct test_call *test_call_start(struct party *party, struct order order);
#define CALL(party, ...) test_call_start(party, (struct order){__VA_ARGS__})
void test_call_ends(const struct test_call *test_call, int status, enum weft_delivery delivery);
void test_call_succeeds(const struct test_call *test_call);

struct sim_random;
/* A random order whose call and reply each have an item of up to @p longest bytes. */
struct order order_random(struct sim_random *random, uint32_t longest);

#endif
