/* Fuzzes the credit link's handshake and messages, in the encoding that NETWORK uses. */
#include "tests/fuzz/victim.h"
#include "tests/sim/mock.h"

#define MOST_MESSAGE 4096U

static struct mock *mock;
static struct mock_message latest[4]; /* the victim's last messages that had a cookie */
static uint32_t latest_count;
static uint8_t memory[MOST_PAYLOAD];

static void open_target(void)
{
	static const struct qp_driver *const drivers[] = {&sim_aborting_driver, &sim_driver,
	                                                  &sim_reading_driver};
	static uint32_t turn;

	fuzz_open_world(drivers[turn++ % ARRAY_SIZE(drivers)], NETWORK);
	victim_open();
	mock = mock_open(PEER);
	mock->is_raw = true;
}

static void close_target(void)
{
	mock_close_all();
	world_close();
}

/* ---- Connections ---- */

static struct qp_private draw_hello(struct link_hello hello)
{
	struct qp_private data;

	if (feed_one_in(4)) {
		hello.terms.version = (uint16_t)(hello.terms.version - feed_below(3));
		hello.terms.depth = (uint16_t)feed_length(300);
		hello.terms.fragments = (uint16_t)feed_length(300);
	}
	data = mock_encode_hello(mock, &hello);
	data.length = feed_damage(data.bytes, data.length, QP_PRIVATE_MAX);
	return data;
}

static void become_someone(void)
{
	const uint64_t start = (1 + (uint64_t)feed_below(3)) << 16;

	mock->end.incarnation = !world_on_shm() && feed_one_in(2)
	                                ? incarnation_marked(WEFT_PID_LISTENER, start)
	                                : start;
	mock->big_endian = !world_on_shm() && feed_one_in(8);
	mock->end.checksum = feed_one_in(8);
}

static void dial(void)
{
	struct link_hello request;
	struct link_hello answer;

	become_someone();
	request = mock_request(mock, victim);
	mock_connect(mock, victim->self.nid, draw_hello(request));
	if (mock->established) {
		assert_true(mock->end.ops->decode_hello(&mock->raw_answer, &answer));
		mock_agree(mock, &request, &answer);
	}
}

static void answer_a_call(void)
{
	const struct link_hello request = mock_await_request(mock);
	const struct link_hello answer = hello_answer(
		&mock->end, &request, feed_one_in(4) ? feed_below(REJECT_EARLY + 2) : 0);

	if (answer.type == HELLO_REJECT) {
		mock_reject_raw(mock, draw_hello(answer));
		return;
	}
	mock_accept_raw(mock, draw_hello(answer));
	mock_agree(mock, &answer, &request);
}

/* ---- Messages ---- */

static void read_messages(void)
{
	while (mock->taken < mock->received) {
		const struct mock_message *raw = mock_receive(mock);
		struct mock_message *kept = &latest[latest_count % ARRAY_SIZE(latest)];

		/* After a damaged hello, the mock may be unable to decode what the victim sends. */
		if (codec_decode(&mock->codec, raw->bytes, raw->length, &kept->message,
		                 kept->fragments))
			kept->message = (struct link_message){0};
		if (link_type_has_header(kept->message.type))
			peer_heard(&kept->message.header);
		latest_count += kept->message.type > LINK_IMMEDIATE;
	}
}

static const struct link_message *draw_latest(void)
{
	return &latest[feed_below(MIN_OF(latest_count, ARRAY_SIZE(latest)))].message;
}

static struct link_window draw_window(struct link_fragment fragments[3])
{
	const struct span span = span_of(memory, 1 + feed_length(MOST_PAYLOAD - 1));
	const enum key_access access =
		world.driver->caps.reads && feed_one_in(2) ? KEY_READ : KEY_WRITE;
	struct qp_window exposed = {0};
	struct link_window window = {.fragments = fragments, .count = 1 + feed_below(3)};

	(void)world.driver->data.expose(mock->qp, &span, access, &exposed, NULL);
	window.key = exposed.key;
	for (uint32_t i = 0; i < window.count; i++) {
		fragments[i] = (struct link_fragment){exposed.addr + window.length,
		                                      span.length / window.count};
		window.length += fragments[i].length;
	}
	return window;
}

static void send_message(void)
{
	static uint8_t payload[MOST_PAYLOAD];
	const struct link_message *cause = draw_latest();
	struct link_message message = {.type = (uint8_t)((LINK_IMMEDIATE + feed_below(8)) % 8),
	                               .payload = payload};
	struct link_fragment fragments[3];
	uint8_t bytes[MOST_MESSAGE];
	uint32_t length;

	message.credits = (uint8_t)(feed_one_in(4) ? feed_below(4) : 0);
	message.cookie = message.type == LINK_PUT_DONE ? cause->sink_cookie : cause->cookie;
	message.sink_cookie = feed_number(1);
	if (link_type_has_header(message.type))
		message.header = peer_draw_message(payload);
	else
		message.status = feed_one_in(4)   ? -(int32_t)feed_below(256)
		                 : feed_one_in(4) ? (int32_t)feed_length(MOST_PAYLOAD)
		                                  : (int32_t)MAX_OF(cause->header.length,
		                                                    cause->window.length);
	if (message.type == LINK_IMMEDIATE && lnet_has_payload(&message.header))
		message.header.length %= MOST_MESSAGE - 200;
	if (message.type == LINK_PUT_ACK || message.type == LINK_GET_REQ ||
	    (message.type == LINK_PUT_REQ && world_on_shm() && feed_one_in(2)))
		message.window = draw_window(fragments);
	length = feed_damage(bytes, mock_encode(mock, bytes, message), sizeof(bytes));
	if (length)
		mock_send_bytes(mock, bytes, length);
}

static void write_to_window(void)
{
	const struct link_window *window = &draw_latest()->window;
	const struct span span = span_of(memory, 1 + feed_length(MOST_PAYLOAD - 1));

	if (window->count)
		(void)world.driver->data.write(
			mock->qp, &span, (struct qp_window){window->key, window->fragments[0].addr},
			NULL);
}

static void run(void)
{
	while (feed_has_more()) {
		const uint32_t choice = feed_below(16);

		if (mock->request_count)
			answer_a_call();
		else if (choice >= 12)
			victim_act();
		else if (!mock->established || mock->closed || choice == 11)
			dial();
		else if (choice == 10)
			write_to_window();
		else
			send_message();
		if (choice % 2)
			fuzz_step();
		read_messages();
	}
	fuzz_step();
	mock_hang_up(mock);
	mock->refuses = true;
	victim_recover();
	mock->refuses = false;
	memset(latest, 0, sizeof(latest));
	latest_count = 0;
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
