/*
 * A scripted peer on a raw simulated queue pair. It has one connection at a time, and does nothing
 * by itself: no answers, no credits and no keepalives.
 */
#ifndef WEFT_TESTS_SIM_MOCK_H
#define WEFT_TESTS_SIM_MOCK_H

#include "engine/link/credit/credit.h"
#include "engine/link/wire/incarnation.h"
#include "tests/sim/scenario.h"

#define DEPTH         8U /* the simulated drivers' default */
#define MOCK_INBOX    128U
#define MOCK_REQUESTS 4U

struct mock_message {
	struct link_message message;
	struct link_fragment fragments[LINK_MAX_FRAGMENTS];
	uint32_t length;
	uint8_t bytes[4096];
};

struct mock {
	struct reactor reactor;
	struct link_end end;
	struct qp_device *device;
	struct qp_cq *cq;
	struct qp_request *requests[MOCK_REQUESTS];
	uint32_t request_count;
	bool refuses; /* every caller, at once */
	bool is_raw;  /* it speaks another protocol, so nothing is decoded */

	/* On o2ib. */
	uint64_t handle_owner; /* of its operations; zero: its incarnation */
	bool big_endian;

	/* Of the current connection. */
	struct codec codec;
	uint64_t peer_incarnation;
	struct qp *qp;
	struct link_hello request; /* its own */
	struct link_hello answer;
	struct qp_private raw_answer;
	uint32_t credits_returned;
	uint32_t noops;
	uint32_t pending; /* transfers and exposures */
	uint32_t received;
	uint32_t taken;
	bool dialled;
	bool established;
	bool closed; /* by the other side */
	struct mock_message inbox[MOCK_INBOX];
};

void mock_close_all(void);
/* Use in place of SCENARIO. */
int mock_scenario_close(void **state);
#define MOCK_SCENARIO(test)                                                                        \
	cmocka_unit_test_setup_teardown(test, scenario_open, mock_scenario_close)

/* On o2ib its incarnation is like a kernel's. */
struct mock *mock_open(uint32_t number);

/* Call before it connects. Only such a peer is sent a GET_REQ. */
void mock_pose_as_weft(struct mock *mock);

/* A request that @p node would accept. */
struct link_hello mock_request(const struct mock *mock, const struct node *node);
/* Hang up, dial, and return the verdict. */
enum link_reject mock_dial(struct mock *mock, const struct node *node, struct link_hello request);
struct qp_private mock_encode_hello(const struct mock *mock, const struct link_hello *hello);
enum link_reject mock_dial_raw(struct mock *mock, const struct node *node, struct qp_private data);
void mock_connect(struct mock *mock, struct weft_nid to, struct qp_private data);
/* Open a mock that is connected to @p node. */
struct mock *mock_join(uint32_t number, const struct node *node);
struct mock *mock_join_as_weft(uint32_t number, const struct node *node);
void mock_hang_up(struct mock *mock);

/* The oldest request that has not been answered. */
struct link_hello mock_await_request(struct mock *mock);
/* Accept or reject that request, by the type of @p answer. */
void mock_answer(struct mock *mock, struct link_hello answer);
void mock_accept(struct mock *mock);
void mock_accept_raw(struct mock *mock, struct qp_private data);
void mock_reject_raw(struct mock *mock, struct qp_private data);
/* Set the codec, as a mock that is not raw does by itself. */
void mock_agree(struct mock *mock, const struct link_hello *ours, const struct link_hello *theirs);

/* Returns the length. @p to has room for the longest message. */
uint32_t mock_encode(const struct mock *mock, uint8_t *to, struct link_message message);
void mock_send(struct mock *mock, struct link_message message);
void mock_send_bytes(struct mock *mock, const void *bytes, uint32_t length);
#define MOCK_SEND(mock, ...) mock_send(mock, (struct link_message){__VA_ARGS__})

/* What an initiator would put in front of a message for the entry of @p exchange. */
struct lnet_header header_for(struct exchange exchange);
/* The whole of a short PUT or GET for that entry. */
void mock_put(struct mock *mock, struct exchange exchange);

/* These pass over NOOPs, which are only counted. */
const struct mock_message *mock_receive(struct mock *mock);
struct link_message mock_expect(struct mock *mock, enum link_type type);
uint32_t mock_unread(struct mock *mock);

struct qp_window mock_expose(struct mock *mock, struct span span, enum key_access access);
/* Between @p local and the start of @p window; it has ended on return. */
void mock_move(struct mock *mock, enum key_access access, struct span local,
               const struct link_window *window);

/* Memory with this pattern, which the world frees. */
struct span mock_memory(uint32_t length, uint32_t tag);

#endif
