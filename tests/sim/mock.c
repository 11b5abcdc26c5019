/*
 * The mock peer of mock.h: drives a raw simulated queue pair, and encodes and decodes link
 * messages.
 */
#include "tests/sim/mock.h"

#include <stdlib.h>

#include "tests/wire/swap.h"

#define MOCKS 3U

static struct mock *mocks[MOCKS];
static uint32_t mock_count;

static void take_message(struct mock *mock, const struct qp_event *event)
{
	struct mock_message *slot = &mock->inbox[mock->received % MOCK_INBOX];

	assert_true(mock->received - mock->taken < MOCK_INBOX);
	memcpy(slot->bytes, event->data, event->length);
	slot->length = event->length;
	if (mock->is_raw) {
		mock->received++;
		return;
	}
	assert_null(codec_decode(&mock->codec, slot->bytes, event->length, &slot->message,
	                         slot->fragments));
	assert_true(!slot->message.stray || slot->message.header.destination.value ||
	            mock->handle_owner);
	mock->credits_returned += slot->message.credits;
	if (slot->message.type == LINK_NOOP)
		mock->noops++;
	else
		mock->received++;
}

void mock_agree(struct mock *mock, const struct link_hello *ours, const struct link_hello *theirs)
{
	mock->codec = codec_for(!world_on_shm(), ours->checksum);
	mock->peer_incarnation = theirs->incarnation;
	o2ib_ends_init(&mock->codec.o2ib, ours, theirs, theirs->terms.version);
}

static void take_event(struct mock *mock, const struct qp_event *event)
{
	switch (event->type) {
	case QP_RECEIVED:
		take_message(mock, event);
		break;
	case QP_MOVED:
	case QP_EXPOSED:
		mock->pending--;
		break;
	case QP_REQUEST:
		assert_true(mock->request_count < MOCK_REQUESTS);
		mock->requests[mock->request_count++] = event->context;
		break;
	case QP_ESTABLISHED:
	case QP_REJECTED:
		mock->established = event->type == QP_ESTABLISHED;
		mock->closed = !mock->established;
		if (mock->dialled)
			mock->raw_answer = *(const struct qp_private *)event->data;
		if (!mock->dialled || mock->is_raw)
			break;
		assert_true(mock->end.ops->decode_hello(event->data, &mock->answer));
		mock_agree(mock, &mock->request, &mock->answer);
		break;
	case QP_DISCONNECTED:
		mock->closed = true;
		break;
	case QP_DRAINED:
		world.driver->control.destroy(mock->qp);
		mock->qp = NULL;
		break;
	default:
		break;
	}
}

static void step_mocks(void)
{
	for (uint32_t i = 0; i < mock_count; i++) {
		struct qp_event events[32];
		bool busy = false;
		const uint32_t count =
			world.driver->data.poll(mocks[i]->cq, events, ARRAY_SIZE(events), &busy);

		for (uint32_t j = 0; j < count; j++)
			take_event(mocks[i], &events[j]);
		while (mocks[i]->refuses && mocks[i]->request_count)
			mock_reject_raw(mocks[i], (struct qp_private){0});
		world.driver->data.flush(mocks[i]->cq);
	}
}

struct mock *mock_open(uint32_t number)
{
	const struct qp_device_config config = {
		.self = {.nid = world_nid(number), .pid = WEFT_PID_LISTENER},
		.listens = true,
		.fabric = world.fabric};
	const uint16_t version = world_on_shm() ? COMPACT_VERSION : O2IB_VERSION;
	struct mock *mock = aligned_alloc(CACHE_LINE, sizeof(*mock));

	if (!mock || mock_count == MOCKS)
		abort();
	memset(mock, 0, sizeof(*mock));
	mock->end = (struct link_end){.self = config.self,
	                              .incarnation = 1000,
	                              .best = {version, DEPTH, LINK_MAX_FRAGMENTS},
	                              .oldest_version = version,
	                              .ops = world_on_shm() ? &compact_link_ops : &o2ib_link_ops,
	                              .max_message = world.driver->caps.max_message};
	assert_int_equal(reactor_init(&mock->reactor, 0, sim_clock(world.fabric)), 0);
	assert_int_equal(world.driver->control.open(&config, &mock->device, NULL), 0);
	assert_int_equal(world.driver->control.open_cq(mock->device, &mock->reactor, &mock->cq), 0);
	mocks[mock_count++] = mock;
	world.step_mocks = step_mocks;
	return mock;
}

void mock_close_all(void)
{
	const struct qp_private why = {0};

	for (uint32_t i = 0; i < mock_count; i++)
		mock_hang_up(mocks[i]);
	while (mock_count) {
		struct mock *mock = mocks[--mock_count];

		while (mock->request_count)
			world.driver->control.reject(mock->cq,
			                             mock->requests[--mock->request_count], &why);
		world.driver->control.close(mock->device);
		reactor_fini(&mock->reactor);
		free(mock);
	}
}

int mock_scenario_close(void **state)
{
	mock_close_all();
	return scenario_close(state);
}

/* ---- Connections ---- */

void mock_hang_up(struct mock *mock)
{
	if (mock->qp)
		world.driver->control.disconnect(mock->qp);
	UNTIL(!mock->qp);
	mock->credits_returned = mock->noops = mock->received = mock->taken = 0;
	mock->established = mock->closed = false;
}

static struct qp_params params_of(struct mock *mock, struct qp_private data)
{
	/* Post as many receives as kernel o2iblnd does. */
	const bool pays_for_noops = mock->end.best.version == O2IB_OLD_VERSION;

	return (struct qp_params){.owner = mock,
	                          .receives = 2 * DEPTH + (pays_for_noops ? 0 : 2),
	                          .windows = MOCK_INBOX,
	                          .private_data = data};
}

struct link_hello mock_request(const struct mock *mock, const struct node *node)
{
	return hello_request(&mock->end, mock->end.best, node->self.nid, 0);
}

struct qp_private mock_encode_hello(const struct mock *mock, const struct link_hello *hello)
{
	struct qp_private data = mock->end.ops->encode_hello(hello);

	if (mock->big_endian)
		swap_o2ib(data.bytes);
	/* rdma_cm pads private data to its maximum length. */
	data.length = QP_PRIVATE_MAX;
	return data;
}

void mock_connect(struct mock *mock, struct weft_nid to, struct qp_private data)
{
	const struct qp_params params = params_of(mock, data);

	mock_hang_up(mock);
	mock->dialled = true;
	mock->answer = (struct link_hello){0};
	mock->qp = world.driver->control.connect(mock->cq, to, &params);
	UNTIL(mock->established || mock->closed);
}

enum link_reject mock_dial_raw(struct mock *mock, const struct node *node, struct qp_private data)
{
	mock_connect(mock, node->self.nid, data);
	assert_int_equal(mock->answer.type, mock->established ? HELLO_ACCEPT : HELLO_REJECT);
	return mock->answer.reason;
}

enum link_reject mock_dial(struct mock *mock, const struct node *node, struct link_hello request)
{
	mock_hang_up(mock);
	mock->request = request;
	sim_dial_from(mock->device, request.source.nid);
	return mock_dial_raw(mock, node, mock_encode_hello(mock, &request));
}

void mock_pose_as_weft(struct mock *mock)
{
	mock->end.incarnation = incarnation_marked(WEFT_PID_LISTENER, mock->end.incarnation);
}

static struct mock *join(struct mock *mock, const struct node *node)
{
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	world_settle();
	return mock;
}

struct mock *mock_join(uint32_t number, const struct node *node)
{
	return join(mock_open(number), node);
}

struct mock *mock_join_as_weft(uint32_t number, const struct node *node)
{
	struct mock *mock = mock_open(number);

	mock_pose_as_weft(mock);
	return join(mock, node);
}

struct link_hello mock_await_request(struct mock *mock)
{
	struct link_hello request;

	UNTIL(mock->request_count > 0);
	assert_true(mock->end.ops->decode_hello(&mock->requests[0]->private_data, &request));
	assert_int_equal(request.type, HELLO_REQUEST);
	return request;
}

static struct qp_request *take_request(struct mock *mock)
{
	UNTIL(mock->request_count > 0);

	struct qp_request *request = mock->requests[0];

	for (uint32_t i = 1; i < mock->request_count; i++)
		mock->requests[i - 1] = mock->requests[i];
	mock->request_count--;
	return request;
}

void mock_accept_raw(struct mock *mock, struct qp_private data)
{
	const struct qp_params params = params_of(mock, data);
	struct qp_request *request = take_request(mock);

	mock_hang_up(mock);
	mock->dialled = false;
	mock->qp = world.driver->control.accept(mock->cq, request, &params);
	UNTIL(mock->established || mock->closed);
}

void mock_reject_raw(struct mock *mock, struct qp_private data)
{
	world.driver->control.reject(mock->cq, take_request(mock), &data);
}

void mock_answer(struct mock *mock, struct link_hello answer)
{
	const struct qp_private data = mock_encode_hello(mock, &answer);
	const struct link_hello theirs = mock_await_request(mock);

	if (answer.type == HELLO_REJECT) {
		mock_reject_raw(mock, data);
		return;
	}
	mock_hang_up(mock);
	mock_agree(mock, &answer, &theirs);
	mock_accept_raw(mock, data);
}

void mock_accept(struct mock *mock)
{
	const struct link_hello request = mock_await_request(mock);

	mock_answer(mock, hello_answer(&mock->end, &request, LINK_ACCEPTED));
}

/* ---- Messages and data ---- */

void mock_send_bytes(struct mock *mock, const void *bytes, uint32_t length)
{
	uint8_t *to = NULL;

	/* Retry without stepping the world, so that a test can queue a burst. */
	while (!to)
		to = world.driver->data.reserve(mock->qp, length);
	memcpy(to, bytes, length);
	world.driver->data.commit(mock->qp, length);
}

uint32_t mock_encode(const struct mock *mock, uint8_t *to, struct link_message message)
{
	const bool answer = message.header.type == LNET_ACK || message.header.type == LNET_REPLY;
	const uint32_t length = codec_size(&mock->codec, &message);

	if (!message.header.handle_owner)
		message.header.handle_owner = answer ? mock->peer_incarnation : mock->handle_owner;
	codec_encode(&mock->codec, to, &message);
	codec_seal(&mock->codec, to, length);
	if (mock->big_endian)
		swap_o2ib(to);
	return length;
}

void mock_send(struct mock *mock, struct link_message message)
{
	uint8_t bytes[4096];

	mock_send_bytes(mock, bytes, mock_encode(mock, bytes, message));
}

struct lnet_header header_for(struct exchange exchange)
{
	const bool answered = exchange.shape.is_get || !exchange.shape.no_ack;

	return (struct lnet_header){.type = exchange.shape.is_get ? LNET_GET : LNET_PUT,
	                            .portal = PORTAL,
	                            .match_bits = exchange.match_bits,
	                            .handle = answered ? exchange.tag : LNET_NO_HANDLE,
	                            .length = exchange.shape.length};
}

void mock_put(struct mock *mock, struct exchange exchange)
{
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = header_for(exchange),
	          .payload = mock_memory(exchange.shape.length, exchange.tag).base);
}

const struct mock_message *mock_receive(struct mock *mock)
{
	UNTIL(mock->taken < mock->received || mock->closed);
	assert_true(mock->taken < mock->received);
	return &mock->inbox[mock->taken++ % MOCK_INBOX];
}

struct link_message mock_expect(struct mock *mock, enum link_type type)
{
	const struct link_message *message = &mock_receive(mock)->message;

	assert_int_equal(message->type, type);
	return *message;
}

uint32_t mock_unread(struct mock *mock)
{
	world_settle();
	assert_false(mock->closed);
	return mock->received - mock->taken;
}

struct qp_window mock_expose(struct mock *mock, struct span span, enum key_access access)
{
	struct qp_window window = {0};
	int status;

	do
		status = world.driver->data.expose(mock->qp, &span, access, &window, NULL);
	while (status == -EAGAIN);
	assert_true(status >= 0);
	mock->pending += status == QP_PENDING;
	UNTIL(mock->pending == 0);
	return window;
}

void mock_move(struct mock *mock, enum key_access access, struct span local,
               const struct link_window *window)
{
	const struct qp_data_ops *data = &world.driver->data;
	struct qp_window remote = {.key = window->key, .addr = window->fragments[0].addr};

	assert_int_equal(window->count, 1);
	while (local.length) {
		const struct qp_progress progress = (access == KEY_READ ? data->read : data->write)(
			mock->qp, &local, remote, NULL);

		assert_true(progress.bytes >= 0);
		mock->pending += progress.pending;
		span_advance(&local, (uint32_t)progress.bytes);
		remote.addr += (uint32_t)progress.bytes;
	}
	UNTIL(mock->pending == 0);
}

struct span mock_memory(uint32_t length, uint32_t tag)
{
	const struct span span = world_keep(memory_plain(length, 0));

	pattern_fill(span, tag, 0);
	return span;
}
