/*
 * A socklnd peer on plain sockets, written from the protocol and sharing no code with the link.
 * It runs on the test's thread, and turns the rig whenever it has to wait.
 */
#ifndef WEFT_TESTS_TCP_MOCK_H
#define WEFT_TESTS_TCP_MOCK_H

#include "tests/api/support/buffers.h"

/* Hosts are the last byte of a loopback address. */
#define WEFT_HOST 2U
#define MOCK_HOST 1U

#define KERNEL_START     UINT64_C(0x18f48c7860000000)
#define WEFT_START       UINT64_C(0xd0f48c7860000000) /* marked as a weft node's */
#define NO_HANDLE        UINT64_MAX
#define SHORT_TIMEOUT_MS 500U /* a peer timeout that a loaded machine does not reach by itself */

enum lane {
	ANY,
	CONTROL,
	BULK_IN,
	BULK_OUT,
	REFUSED = -1,
};

enum message_type {
	ACK,
	PUT,
	GET,
	REPLY,
	NOOP,
};

enum {
	REQUEST_BYTES = 16,
	HELLO_BYTES = 56,
	NOOP_BYTES = 24,
	HEADER_BYTES = 96,
	/* In a hello. */
	AT_VERSION = 4,
	AT_SENDER = 8,
	AT_PID = 24,
	AT_INCARNATION = 32,
	AT_LANE = 48,
	AT_ADDRESS_COUNT = 52,
	/* In a frame. */
	AT_DESTINATION = 24,
	AT_TYPE = 48,
	AT_LENGTH = 52,
	AT_HANDLE = 56,
};

struct bytes {
	uint32_t length;
	uint8_t at[508];
};

/* Zeroes give a little-endian kernel of version 3 at MOCK_HOST, which talks to WEFT_HOST. */
struct mock {
	uint32_t host;
	uint32_t from_host; /* where it really dials from, if not at `host` */
	uint32_t weft_host;
	uint32_t pid;
	uint32_t version;
	uint64_t incarnation;
	uint32_t timeout_ms; /* that a weft node announces */
	uint32_t addresses;  /* after its hello */
	bool swapped;
	bool low_port;
};

/* One connection. It is closed when the test ends. */
struct wire {
	struct mock mock;
	int fd;
	uint16_t weft_port;
	struct bytes hello; /* weft's */
};

/* As the mock names them. Those that weft did not dial are NULL. */
struct lanes {
	struct wire *control;
	struct wire *in;
	struct wire *out;
};

struct message {
	enum message_type type;
	uint32_t length;
	uint64_t bits;
	uint64_t handle[2]; /* zeroes: a PUT wants no ACK */
	uint64_t cookie;    /* that an LNet frame asks for, or a NOOP returns */
	uint8_t *payload;   /* of one that was received */
};

struct weft_process process_of(uint32_t host);

/* Listen at @p host, or with zero only initiate. */
struct node *tcp_node(uint32_t host, struct weft_engine_opts opts);
/* At WEFT_HOST, without discovery and by default without keepalives: it sends only what it must. */
struct node *quiet_node(struct weft_engine_opts opts);
/* A PUT without ACK to MOCK_HOST. */
struct work *put_to_mock(const struct node *node, uint64_t bits, void *memory, uint32_t length);

/* Little-endian. */
uint64_t number_at(const struct bytes *bytes, uint32_t offset, uint32_t width);
void set_number(struct bytes *bytes, uint32_t offset, uint32_t width, uint64_t value);
void append(struct bytes *bytes, const void *more, uint32_t length);

struct bytes request_of(struct mock mock);
struct bytes hello_of(struct mock mock, enum lane lane);
struct bytes greeting_of(struct mock mock, enum lane lane);
struct bytes header_of(struct mock mock, struct message message);

/* ---- Connections ---- */

struct wire *wire_new(struct mock mock);
/* Zero or an errno. */
int wire_try_connect(struct wire *wire);
struct wire *wire_connect(struct mock mock);
struct wire *wire_listen(struct mock mock);
struct wire *wire_accept(const struct wire *listener);
void wire_close(struct wire *wire);

/* What fits now. */
uint32_t wire_offer(const struct wire *wire, const void *bytes, uint32_t length);
void wire_send(const struct wire *wire, const void *bytes, uint32_t length);
void wire_say(const struct wire *wire, struct bytes bytes);
struct bytes wire_hear(const struct wire *wire, uint32_t length);
/* Neither a byte nor the end has come. */
bool wire_is_quiet(const struct wire *wire);
/* Wait until weft has closed it. Returns how many bytes came first. */
uint32_t wire_await_end(struct wire *wire);

/* ---- The handshake ---- */

/* Send a greeting and hear the answer, which may be a refusal. */
struct wire *mock_ask(struct mock mock, enum lane lane);
struct wire *mock_dial(struct mock mock, enum lane lane);
struct lanes mock_dial_all(struct mock mock);
/* Take a call, and hear its greeting. */
struct wire *mock_pick_up(const struct wire *listener);
enum lane lane_named_by_weft(const struct wire *wire);
/* Accept that call and those that follow it. */
struct lanes mock_answer_all(const struct wire *listener, struct wire *first);
bool dials_bulk_lanes(const struct wire *first);

/* ---- Messages ---- */

/* A payload is the pattern whose seed is the match bits. */
void mock_send(const struct wire *wire, struct message message);
/* Skips keepalives. */
struct message mock_receive(const struct wire *wire);
/* The next is a PUT of that pattern. */
void mock_expect_put(const struct wire *wire, uint64_t bits, uint32_t length);
/* An acknowledged PUT goes through, so the stream is in step. The ACK comes on @p back. */
void mock_exchange(const struct node *node, const struct wire *forth, const struct wire *back);

/* Once there is nothing to do, the workers and the control thread sleep. */
void assert_rests(const struct node *node);

/* Whether this thread can bind one just now. */
bool has_low_ports(void);

#endif
