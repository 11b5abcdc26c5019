/*
 * Fuzzes RPC-over-RDMA private data and headers, against both the listening and the connecting
 * side.
 */
#include <arpa/inet.h>
#include <stdlib.h>

#include "engine/rpcrdma/wire.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/mock.h"

#define LISTENER   9U
#define MOCK_PEER  10U
#define MOST_BYTES 20000U
#define XIDS       4U

/*
 * The buffers of one call or reply. Its callback frees them, so AddressSanitizer reports any later
 * use.
 */
struct lent {
	struct iovec message;
	struct iovec room;
	struct iovec result;
};

static struct node *node;
static struct mock *mock;
static struct weft_rpcrdma_conn *conn;
static struct rdma_header heard; /* the latest header that the node sent */
static uint32_t lent_count;
static uint32_t memory[MOST_BYTES / XDR_UNIT]; /* the mock peer's RDMA memory */
static struct qp_window windows[2];            /* read and write windows onto `memory` */

/* ---- The node under test ---- */

static struct iovec allocate(uint32_t length)
{
	return (struct iovec){sim_allocate(length), length};
}

static struct lent *lend(uint32_t xid, enum rpc_direction direction, struct weft_rpcrdma_item *item)
{
	struct lent *lent = sim_allocate(sizeof(*lent));

	item->offset = RPC_MIN_BYTES + xdr_padded(feed_length(2000));
	item->length = feed_length(MOST_BYTES);
	lent->message = allocate(item->offset + xdr_padded(item->length));
	memcpy(lent->message.iov_base, (uint32_t[]){htonl(xid), htonl(direction)}, RPC_MIN_BYTES);
	lent_count++;
	return lent;
}

static void take_back(int status, void *arg)
{
	struct lent *lent = arg;

	(void)status;
	free(lent->message.iov_base);
	free(lent->room.iov_base);
	free(lent->result.iov_base);
	free(lent);
	lent_count--;
}

static void on_outcome(const struct weft_rpcrdma_outcome *outcome, void *arg)
{
	const struct lent *lent = arg;

	assert_true(outcome->status || (outcome->reply_length <= lent->room.iov_len &&
	                                outcome->result_length <= lent->result.iov_len));
	take_back(0, arg);
}

static void call(void)
{
	struct weft_rpcrdma_call spec = {
		.size = sizeof(spec), .iov_count = 1, .reply_iov_count = 1, .done = on_outcome};
	struct lent *lent = lend(feed_below(XIDS), RPC_CALL, &spec.argument);

	lent->room = allocate(RPC_MIN_BYTES + feed_length(MOST_BYTES));
	lent->result = allocate(feed_length(MOST_BYTES));
	spec.iov = &lent->message;
	spec.reply_iov = &lent->room;
	spec.result = lent->result.iov_base;
	spec.result_room = (uint32_t)lent->result.iov_len;
	spec.arg = lent;
	if (weft_rpcrdma_call_start(conn, &spec) != 0)
		take_back(0, lent);
}

static void on_request(struct weft_rpcrdma_request *request, void *arg)
{
	static uint8_t whole[WEFT_RPCRDMA_MAX_MESSAGE];
	struct weft_rpcrdma_item result;
	struct lent *lent = lend(request->xid, RPC_REPLY, &result);
	const struct weft_rpcrdma_reply reply = {.size = sizeof(reply),
	                                         .iov = &lent->message,
	                                         .iov_count = 1,
	                                         .results = &result,
	                                         .result_count = 1,
	                                         .done = take_back,
	                                         .arg = lent};
	uint32_t length = 0;

	(void)arg;
	for (const struct iovec *part = request->iov; part < request->iov + request->iov_count;
	     part++) {
		memcpy(whole + length, part->iov_base, part->iov_len);
		length += (uint32_t)part->iov_len;
	}
	assert_true(length == request->length && length >= RPC_MIN_BYTES && length % XDR_UNIT == 0);
	assert_int_equal(weft_rpcrdma_answer(request, &reply), 0);
}

static void close_conn(void)
{
	weft_rpcrdma_close(conn);
	conn = NULL;
}

static int on_accept(struct weft_worker *worker, struct weft_rpcrdma_conn *accepted, void **arg)
{
	(void)worker;
	(void)arg;
	close_conn();
	conn = accepted;
	return 0;
}

static void on_state(struct weft_rpcrdma_conn *changed, int status, void *arg)
{
	(void)arg;
	if (status && changed == conn)
		close_conn();
}

static struct weft_rpcrdma_opts options_for(uint32_t number)
{
	return (struct weft_rpcrdma_opts){.size = sizeof(struct weft_rpcrdma_opts),
	                                  .nid = world_nid(number),
	                                  .credits = XIDS,
	                                  .back_credits = 2,
	                                  .on_accept = on_accept,
	                                  .on_state = on_state,
	                                  .on_request = on_request};
}

/* ---- The mock peer ---- */

static void open_connection(void)
{
	struct qp_private terms =
		terms_encode((struct rdma_terms){INLINE_UNIT_BYTES * (1 + feed_below(4)),
	                                         INLINE_UNIT_BYTES * (1 + feed_below(4)), false});
	const struct weft_rpcrdma_opts opts = options_for(MOCK_PEER);

	terms.length = feed_damage(terms.bytes, terms.length, QP_PRIVATE_MAX);
	memset(windows, 0, sizeof(windows));
	close_conn();
	if (feed_one_in(2)) {
		assert_int_equal(weft_rpcrdma_connect(node_worker(node, 0), &opts, &conn, NULL), 0);
		mock_accept_raw(mock, terms);
	} else {
		mock_connect(mock, world_nid(LISTENER), terms);
	}
}

static void draw_chunk(struct rdma_header *header, struct chunk *chunk, enum key_access access,
                       uint32_t position)
{
	const struct span span = span_of(memory, sizeof(memory));
	struct qp_window *window = &windows[access == KEY_WRITE];

	if (!window->key)
		(void)world.driver->data.expose(mock->qp, &span, access, window, NULL);
	header_open_chunk(header, chunk, position);
	for (uint32_t count = 1 + feed_below(3); count; count--)
		header_add_segment(header, chunk,
		                   (struct segment){(uint32_t)window->key,
		                                    feed_length(MOST_BYTES / 3),
		                                    window->addr + chunk->length});
}

static void draw_call(struct rdma_header *header)
{
	header_start(header, feed_below(XIDS), feed_below(8));
	header->type = feed_one_in(4) ? RDMA_NOMSG : RDMA_MSG;
	for (uint32_t position = header->type == RDMA_MSG ? RPC_MIN_BYTES : 0;
	     header->read_count < WEFT_RPCRDMA_MAX_CHUNKS && (!position || feed_one_in(2));) {
		struct chunk *chunk = &header->reads[header->read_count++];

		draw_chunk(header, chunk, KEY_READ, position);
		position += position ? xdr_padded(chunk->length) : RPC_MIN_BYTES;
	}
	while (header->write_count < WEFT_RPCRDMA_MAX_CHUNKS && feed_one_in(2))
		draw_chunk(header, &header->writes[header->write_count++], KEY_WRITE, 0);
	header->has_reply = feed_one_in(2);
	if (header->has_reply)
		draw_chunk(header, &header->reply, KEY_WRITE, 0);
}

/* Build a reply that echoes the call's chunks, with lengths taken from the input. */
static void draw_reply(struct rdma_header *header)
{
	*header = heard;
	header->read_count = 0;
	header->credits = feed_below(8);
	header->type = header->has_reply && feed_one_in(2) ? RDMA_NOMSG : RDMA_MSG;
	header->has_reply = header->type == RDMA_NOMSG;
	if (feed_one_in(8)) {
		header->type = RDMA_ERROR;
		header->error = ERR_VERS + feed_below(2);
	}
	for (struct segment *segment = header->segments;
	     segment < header->segments + header->segment_count; segment++)
		segment->length = feed_length(segment->length + 8);
}

static void write_reply_chunk(const struct rdma_header *header)
{
	const struct span start = span_of(memory, RPC_MIN_BYTES);

	if (!header->has_reply || !header->reply.count)
		return;
	const struct segment *sink = &header->segments[header->reply.first];

	(void)world.driver->data.write(mock->qp, &start,
	                               (struct qp_window){sink->handle, sink->offset}, NULL);
}

static void send_message(bool replies)
{
	uint8_t bytes[INLINE_MAX_BYTES] = {0};
	struct rdma_header header;
	uint32_t length;

	(replies ? draw_reply : draw_call)(&header);
	memory[0] = htonl(header.xid);
	memory[1] = htonl(replies);
	if (replies)
		write_reply_chunk(&header);
	header_encode(&header, bytes);
	length = header_bytes(&header);
	if (header.type == RDMA_MSG) {
		memcpy(bytes + length, memory, RPC_MIN_BYTES);
		length += RPC_MIN_BYTES + xdr_padded(feed_length(2000));
	}
	length = feed_damage(bytes, length, sizeof(bytes));
	if (length)
		mock_send_bytes(mock, bytes, length);
}

static void read_messages(void)
{
	while (mock->taken < mock->received) {
		const struct mock_message *message = mock_receive(mock);
		struct rdma_header header;

		if (header_decode(message->bytes, message->length, &header) &&
		    header.type != RDMA_ERROR)
			heard = header;
	}
}

static void open_target(void)
{
	struct weft_rpcrdma_opts opts;

	fuzz_open_world(&sim_reading_driver, "o2ib");
	opts = options_for(LISTENER);
	node = START_NODE(1, .opts.peer_timeout_ms = 200, .opts.op_timeout_ms = 200,
	                  .opts.max_ops = 64);
	assert_int_equal(weft_rpcrdma_listen(node->engine, &opts, NULL), 0);
	mock = mock_open(MOCK_PEER);
	mock->is_raw = true;
}

static void close_target(void)
{
	mock_close_all();
	world_close();
}

static void run(void)
{
	header_start(&heard, 0, 1);
	while (feed_has_more()) {
		const uint32_t choice = feed_below(16);

		if (!mock->established || mock->closed || choice == 15)
			open_connection();
		else if (choice == 14 && conn)
			(void)weft_rpcrdma_cancel(conn, feed_below(XIDS));
		else if (choice >= 11 && conn)
			call();
		else
			send_message(choice >= 6);
		for (uint32_t steps = feed_below(4); steps; steps--)
			fuzz_step();
		read_messages();
	}
	mock_hang_up(mock);
	close_conn();
	mock->refuses = true;
	FUZZ_UNTIL(!lent_count && node_is_idle(node));
	mock->refuses = false;
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
