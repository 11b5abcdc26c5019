/*
 * A mock peer on a raw simulated queue pair, scripted by the test. It has one connection at a time,
 * and sends nothing by itself: no answers, credits or keepalives.
 */
#ifndef WEFT_TESTS_SIM_MOCK_H
#define WEFT_TESTS_SIM_MOCK_H

#include "engine/link/credit/credit.h"
#include "engine/link/wire/incarnation.h"
#include "tests/sim/scenario.h"

#define DEPTH         8U /* the simulated drivers' default queue depth */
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
	bool refuses; /* reject every connection request at once */
	bool is_raw;  /* not LNet: leave messages undecoded */

	/* These two apply to the o2ib encoding only. */
	uint64_t handle_owner; /* sent in its requests; zero: its incarnation */
	bool big_endian;

	/* The state of the current connection. */
	struct codec codec;
	uint64_t peer_incarnation;
	struct qp *qp;
	struct link_hello request; /* the request that the mock sent */
	struct link_hello answer;
	struct qp_private raw_answer;
	uint32_t credits_returned;
	uint32_t noops;
	uint32_t pending; /* RDMA operations and exposures in progress */
	uint32_t received;
	uint32_t taken;
	bool dialled;
	bool established;
	bool closed; /* the other side has closed or rejected */
	struct mock_message inbox[MOCK_INBOX];
};

/* Disconnect and free all mocks. */
void mock_close_all(void);
/* The teardown of MOCK_SCENARIO(), which tests with mocks use instead of SCENARIO(). */
int mock_scenario_close(void **state);
#define MOCK_SCENARIO(test)                                                                        \
	cmocka_unit_test_setup_teardown(test, scenario_open, mock_scenario_close)

/* Create a mock at world_nid(number). On o2ib, nodes take it for a kernel peer. */
struct mock *mock_open(uint32_t number);

/* Mark the mock's incarnation as weft's, before it connects. Only weft peers are sent a GET_REQ. */
void mock_pose_as_weft(struct mock *mock);

/* Build a connection request that @p node accepts. */
struct link_hello mock_request(const struct mock *mock, const struct node *node);
/* Disconnect, connect with @p request, and return LINK_ACCEPTED or the reject reason. */
enum link_reject mock_dial(struct mock *mock, const struct node *node, struct link_hello request);
/* Encode a connection request or answer as private data. */
struct qp_private mock_encode_hello(const struct mock *mock, const struct link_hello *hello);
/* Like mock_dial(), with private data that the test has encoded. */
enum link_reject mock_dial_raw(struct mock *mock, const struct node *node, struct qp_private data);
/* Disconnect, connect to @p to, and wait until the connection is established or rejected. */
void mock_connect(struct mock *mock, struct weft_nid to, struct qp_private data);
/* Create a mock and connect it to @p node, as a kernel peer or as a weft peer. */
struct mock *mock_join(uint32_t number, const struct node *node);
struct mock *mock_join_as_weft(uint32_t number, const struct node *node);
/* Close the current connection, and reset its counters. */
void mock_hang_up(struct mock *mock);

/* Wait for a connection request, and return the oldest unanswered one. */
struct link_hello mock_await_request(struct mock *mock);
/* Accept or reject the oldest request, as the type of @p answer says. */
void mock_answer(struct mock *mock, struct link_hello answer);
/* Accept the oldest request. */
void mock_accept(struct mock *mock);
/* Accept or reject the oldest request with private data that the test has encoded. */
void mock_accept_raw(struct mock *mock, struct qp_private data);
void mock_reject_raw(struct mock *mock, struct qp_private data);
/* Set the codec from both hellos. Only a raw mock needs this call. */
void mock_agree(struct mock *mock, const struct link_hello *ours, const struct link_hello *theirs);

/* Encode @p message and return its length. @p to must have room for the longest message. */
uint32_t mock_encode(const struct mock *mock, uint8_t *to, struct link_message message);
/* Send a message, or raw bytes, without checking credits. */
void mock_send(struct mock *mock, struct link_message message);
void mock_send_bytes(struct mock *mock, const void *bytes, uint32_t length);
#define MOCK_SEND(mock, ...) mock_send(mock, (struct link_message){__VA_ARGS__})

/* Build the LNet header of a PUT or GET that matches the entry of @p exchange. */
struct lnet_header header_for(struct exchange exchange);
/* Send an eager PUT or GET that matches the entry of @p exchange. */
void mock_put(struct mock *mock, struct exchange exchange);

/* Wait for the next message. NOOPs are not returned, only counted in `noops`. */
const struct mock_message *mock_receive(struct mock *mock);
/* Wait for the next message, and assert its type. */
struct link_message mock_expect(struct mock *mock, enum link_type type);
/* Let the world settle, assert that the connection is open, and count the unread messages. */
uint32_t mock_unread(struct mock *mock);

/* Expose @p span for RDMA, and wait until its key is valid. */
struct qp_window mock_expose(struct mock *mock, struct span span, enum key_access access);
/* RDMA READ or WRITE between @p local and the start of @p window, and wait for the completion. */
void mock_move(struct mock *mock, enum key_access access, struct span local,
               const struct link_window *window);

/* Allocate memory filled with the pattern of @p tag. world_close() frees it. */
struct span mock_memory(uint32_t length, uint32_t tag);

#endif
