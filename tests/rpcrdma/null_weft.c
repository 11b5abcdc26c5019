/* weft on shared memory, with its default settings. Each call and reply is encoded and checked. */
#include <arpa/inet.h>
#include <string.h>

#include <weft/rpcrdma.h>

#include "tests/rpcrdma/null.h"

#define MOST_DEPTH  64U
#define CALL_WORDS  10U
#define REPLY_WORDS 6U

struct slot {
	uint32_t call[CALL_WORDS];
	uint32_t reply[REPLY_WORDS];
};

static struct weft_engine *engine;
static struct weft_worker *worker;
static struct weft_rpcrdma_conn *server;
static struct slot slots[2 * MOST_DEPTH];
static uint32_t xids_used, unsent, unanswered;

static void encode_call(uint32_t call[CALL_WORDS], uint32_t xid)
{
	const uint32_t words[CALL_WORDS] = {htonl(xid), 0, htonl(2), htonl(NULL_PROGRAM),
	                                    htonl(NULL_VERSION)};

	memcpy(call, words, sizeof(words));
}

static void encode_reply(uint32_t reply[REPLY_WORDS], uint32_t xid)
{
	const uint32_t words[REPLY_WORDS] = {htonl(xid), htonl(1)};

	memcpy(reply, words, sizeof(words));
}

static void on_event(struct weft_worker *here, const struct weft_event *event, void *arg)
{
	(void)here;
	(void)event;
	(void)arg;
}

static struct weft_rpcrdma_opts start(void)
{
	const struct weft_engine_opts opts = {
		.size = sizeof(opts), .workers = 1, .on_event = on_event};
	struct weft_rpcrdma_opts rpc = {.size = sizeof(rpc)};
	struct weft_error error;

	require(weft_engine_create(&opts, &engine, &error) == 0, error.text);
	require(weft_nid_parse("1@shm", &rpc.nid, &error) == 0, error.text);
	worker = weft_engine_worker(engine, 0);
	return rpc;
}

/* ---- The server ---- */

static int on_accept(struct weft_worker *here, struct weft_rpcrdma_conn *conn, void **arg)
{
	(void)here;
	(void)conn;
	(void)arg;
	return 0;
}

static void on_state(struct weft_rpcrdma_conn *conn, int status, void *arg)
{
	(void)arg;
	if (status)
		weft_rpcrdma_close(conn);
}

/* A slot is reused only long after its previous reply was received. */
static void on_request(struct weft_rpcrdma_request *request, void *arg)
{
	struct slot *slot = &slots[request->xid % (2 * MOST_DEPTH)];
	const struct iovec iov = {slot->reply, sizeof(slot->reply)};
	const struct weft_rpcrdma_reply reply = {
		.size = sizeof(reply), .iov = &iov, .iov_count = 1};

	(void)arg;
	encode_call(slot->call, request->xid);
	require(request->iov[0].iov_len == sizeof(slot->call) &&
	                memcmp(request->iov[0].iov_base, slot->call, sizeof(slot->call)) == 0,
	        "a call is not a null call");
	encode_reply(slot->reply, request->xid);
	require(weft_rpcrdma_answer(request, &reply) == 0, "cannot reply");
}

static void serve(void)
{
	struct weft_rpcrdma_opts opts = start();
	struct weft_error error;

	opts.on_accept = on_accept;
	opts.on_state = on_state;
	opts.on_request = on_request;
	require(weft_rpcrdma_listen(engine, &opts, &error) == 0, error.text);
	for (;;)
		weft_wait(worker, MOST_DEPTH, UINT64_MAX);
}

/* ---- The client ---- */

static void send_call(struct slot *slot);

static void on_outcome(const struct weft_rpcrdma_outcome *outcome, void *arg)
{
	struct slot *slot = arg;
	uint32_t expected[REPLY_WORDS];

	encode_reply(expected, outcome->xid);
	require(outcome->reply_length == sizeof(expected) &&
	                memcmp(slot->reply, expected, sizeof(expected)) == 0,
	        "a call failed");
	unanswered--;
	if (unsent)
		send_call(slot);
}

static void send_call(struct slot *slot)
{
	const struct iovec iov[] = {{slot->call, sizeof(slot->call)},
	                            {slot->reply, sizeof(slot->reply)}};
	const struct weft_rpcrdma_call call = {.size = sizeof(call),
	                                       .iov = &iov[0],
	                                       .reply_iov = &iov[1],
	                                       .iov_count = 1,
	                                       .reply_iov_count = 1,
	                                       .done = on_outcome,
	                                       .arg = slot};

	unsent--;
	encode_call(slot->call, ++xids_used);
	require(weft_rpcrdma_call_start(server, &call) == 0, "cannot call");
}

static void dial(void)
{
	const struct weft_rpcrdma_opts opts = start();
	struct weft_error error;

	require(weft_rpcrdma_connect(worker, &opts, &server, &error) == 0, error.text);
}

static void call(uint32_t count, uint32_t depth)
{
	require(depth >= 1 && depth <= MOST_DEPTH, "the depth is from 1 to 64");
	unsent = unanswered = count;
	for (uint32_t i = 0; i < depth; i++)
		send_call(&slots[i]);
	while (unanswered)
		weft_wait(worker, MOST_DEPTH, UINT64_MAX);
}

const struct contender weft_contender = {"weft", NULL, serve, dial, call};
