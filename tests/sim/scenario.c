/* Runs scripted tests on each simulated driver, and starts and checks single transfers. */
#include "tests/sim/scenario.h"

#define SEEDS 2U

static const struct {
	const char *name;
	const struct qp_driver *driver;
} drivers[] = {
	{"strict", &sim_driver},
	{"reading", &sim_reading_driver},
	{"aborting", &sim_aborting_driver},
};

static uint32_t round_number; /* also serves as the seed */
static uint32_t tags_used;

static uint32_t driver_index(void)
{
	return (round_number - 1) / SEEDS;
}

bool scenario_next_round(enum personality personalities)
{
	while (++round_number <= SEEDS * ARRAY_SIZE(drivers)) {
		if (personalities & 1U << driver_index()) {
			print_message("The %s driver, seed %u\n", drivers[driver_index()].name,
			              round_number);
			return true;
		}
	}
	round_number = 0;
	return false;
}

int scenario_open(void **state)
{
	(void)state;
	tags_used = 0;
	world_open(drivers[driver_index()].driver, round_number);
	return 0;
}

int scenario_close(void **state)
{
	(void)state;
	world_close();
	return 0;
}

static struct exchange new_exchange(struct node *to, struct shape shape)
{
	struct exchange exchange = {.shape = shape, .target = to, .tag = ++tags_used};

	if (!shape.room)
		exchange.shape.room = shape.length;
	exchange.match_bits = shape.unique_bits
	                              ? weft_unique_bits(node_worker(to, shape.entry_worker))
	                              : exchange.tag;
	return exchange;
}

void exchange_post(struct exchange *exchange)
{
	const struct shape *shape = &exchange->shape;
	const bool in_pieces = shape->length > WEFT_MAX_MESSAGE;
	const struct weft_entry entry = {
		.flags = (shape->is_get ? WEFT_ENTRY_GET : WEFT_ENTRY_PUT) | WEFT_ENTRY_TRUNCATE |
	                 (in_pieces ? WEFT_ENTRY_REMOTE_OFFSET : WEFT_ENTRY_AUTO_UNLINK),
		.portal = PORTAL,
		.threshold = !in_pieces,
		.match_bits = exchange->match_bits};

	exchange->entry = job_new(exchange->target, shape->entry_worker,
	                          memory_plain(shape->room, shape->entry_fragments));
	pattern_fill(exchange->entry->memory.span, shape->is_get ? exchange->tag : BLANK, 0);
	assert_int_equal(job_post(exchange->entry, entry), 0);
}

static void start_op(struct exchange *exchange, struct node *from, struct weft_nid to)
{
	const struct shape *shape = &exchange->shape;
	const struct weft_op op = {.flags = shape->is_get || shape->no_ack ? 0 : WEFT_OP_ACK,
	                           .target.nid = to,
	                           .portal = PORTAL,
	                           .match_bits = exchange->match_bits,
	                           .timeout_ms = shape->timeout_ms};

	exchange->op =
		job_new(from, shape->op_worker, memory_plain(shape->length, shape->op_fragments));
	pattern_fill(exchange->op->memory.span, shape->is_get ? BLANK : exchange->tag, 0);
	assert_int_equal((shape->is_get ? job_get : job_put)(exchange->op, op), 0);
}

struct exchange exchange_expect(struct node *to, struct shape shape)
{
	struct exchange exchange = new_exchange(to, shape);

	if (!shape.no_entry)
		exchange_post(&exchange);
	return exchange;
}

struct exchange exchange_send(struct node *from, struct weft_nid to, struct shape shape)
{
	struct exchange exchange = new_exchange(NULL, shape);

	start_op(&exchange, from, to);
	return exchange;
}

struct exchange exchange_start_by(struct node *from, struct node *to, struct weft_nid nid,
                                  struct shape shape)
{
	struct exchange exchange = exchange_expect(to, shape);

	start_op(&exchange, from, nid);
	return exchange;
}

struct exchange exchange_start(struct node *from, struct node *to, struct shape shape)
{
	return exchange_start_by(from, to, to->self.nid, shape);
}

void exchange_succeeds(struct exchange exchange)
{
	const struct shape *shape = &exchange.shape;
	const struct job *sink = shape->is_get ? exchange.op : exchange.entry;
	const uint32_t length = MIN_OF(shape->length, shape->room);

	if (exchange.op) {
		UNTIL(exchange.op->ended);
		assert_int_equal(exchange.op->last.status, 0);
		assert_int_equal(exchange.op->last.delivery,
		                 shape->no_ack ? WEFT_MAYBE_DELIVERED : WEFT_DELIVERED);
		assert_true(shape->no_ack || exchange.op->last.length == length);
	}
	if (exchange.entry) {
		UNTIL(exchange.entry->failures ||
		      (exchange.entry->successes && exchange.entry->bytes >= length));
		assert_int_equal(exchange.entry->failures, 0);
		assert_int_equal(exchange.entry->bytes, length);
		if (shape->length > WEFT_MAX_MESSAGE)
			job_unlink(exchange.entry);
		UNTIL(exchange.entry->ended);
	}
	if (sink)
		assert_true(
			pattern_holds(span_slice(sink->memory.span, 0, length), exchange.tag, 0));
}

void exchange_fails(struct exchange exchange, int status, enum weft_delivery delivery)
{
	UNTIL(exchange.op->ended);
	assert_int_equal(exchange.op->last.status, status);
	assert_int_equal(exchange.op->last.delivery, delivery);
}

void warm_up(struct node *from, struct node *to)
{
	exchange_succeeds(EXCHANGE(from, to, .length = SHORT));
	world_settle();
}
