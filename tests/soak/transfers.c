/* Starts the soak test's random transfers, and checks their events and their data. */
#include "tests/soak/transfers.h"

#define MAX_TRANSFERS   1024U
#define PLAIN_PORTAL    4U
#define LONG_TIMEOUT_MS 20000U
/*
 * Limit on pool buffers in use, so that the smallest pool still has a bounce buffer for a scattered
 * sink.
 */
#define MOST_POOLED 3
#define NOISE_BITS  0xffU
#define CANARY      0xc0ffeeU
#define BLANK       0xb1a2cU

struct transfer {
	struct job *op;
	struct job *entry; /* NULL until it is posted */
	struct node *target;
	struct weft_process initiator;
	uint32_t target_worker;
	uint32_t tag; /* pattern tag of the data */
	uint64_t match_bits;
	uint64_t ignore_bits;
	uint32_t portal;
	uint32_t offset;
	uint32_t length;
	uint32_t room; /* the entry's length beyond `offset` */
	bool is_get;
	bool acknowledged;
	bool entry_due; /* the entry is posted later, so the PUT waits for it */
	bool must_succeed;
	bool sink_touched;
};

static struct transfer transfers[MAX_TRANSFERS];
static uint32_t transfer_count;
static uint32_t tags_used;
static bool finishing;

void transfers_open(void)
{
	transfer_count = 0;
	tags_used = 0;
	finishing = false;
}

/* Most lengths sit near a point where the protocol changes. */
static uint32_t random_length(void)
{
	const uint32_t draw = below(100);

	if (draw < 30)
		return below(70);
	if (draw < 45)
		return 2000 + below(100);
	if (draw < 65)
		return 3950 + below(170);
	if (draw < 90)
		return below(20000);
	if (draw < 98)
		return below(200000);
	return WEFT_MAX_MESSAGE - 1 + (chance(50) ? below(3) : below(WEFT_MAX_MESSAGE * 3 / 2));
}

static struct memory random_memory(const struct node *node, uint32_t worker, uint32_t length)
{
	const bool may_pool = node_stats(node).buffers < MOST_POOLED;

	if (chance(30))
		return memory_plain(length, 1 + below(chance(50) ? 4 : WEFT_MAX_IOV));
	return may_pool && chance(30) ? memory_pooled(node_worker(node, worker), length)
	                              : memory_plain(length, 0);
}

static uint32_t expected_length(const struct transfer *transfer)
{
	return MIN_OF(transfer->length, transfer->room);
}

/*
 * Overwrite a job's memory at its final event, so that a later read or write by the engine is
 * detected.
 */
static void overwrite_memory(struct job *job)
{
	assert_true(memory_guards_intact(&job->memory));
	pattern_fill(job->memory.span, CANARY, 0);
}

static void act_from_handler(void)
{
	if (chance(15))
		transfers_act();
}

static void on_entry_event(struct job *job, const struct weft_event *event)
{
	struct transfer *transfer = job->arg;

	if (event->type != WEFT_EVENT_UNLINKED) {
		assert_int_equal(event->type, transfer->is_get ? WEFT_EVENT_GET_SERVED
		                                               : WEFT_EVENT_PUT_RECEIVED);
		assert_int_equal(event->match_bits, transfer->match_bits);
		assert_true(job->bytes <= expected_length(transfer));
		assert_true(job->successes + job->failures <=
		            1 + transfer->length / WEFT_MAX_MESSAGE);
	}
	if (event->type == WEFT_EVENT_PUT_RECEIVED && event->status == 0) {
		assert_int_equal(event->user_data, transfer->tag);
		assert_true(
			pattern_holds(span_slice(job->memory.span, event->offset, event->length),
		                      transfer->tag, event->offset));
	}
	if (job->ended) {
		transfer->sink_touched =
			!transfer->is_get && !pattern_holds(job->memory.span, BLANK, 0);
		overwrite_memory(job);
	}
	act_from_handler();
}

static void assert_documented_failure(const struct weft_event *event)
{
	static const uintmax_t statuses[] = {ETIMEDOUT,   ECANCELED, ESHUTDOWN,    EHOSTUNREACH,
	                                     ECONNRESET,  EHOSTDOWN, ECONNABORTED, ECONNREFUSED,
	                                     ENETRESET,   ENODATA,   ENOBUFS,      ENETDOWN,
	                                     ENETUNREACH, ENOTCONN};
	bool documented = false;

	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
		documented |= statuses[i] == (uintmax_t)-event->status;
	if (!documented)
		fail_msg("an operation ended with status %d", event->status);
}

static void on_op_event(struct job *job, const struct weft_event *event)
{
	const struct transfer *transfer = job->arg;
	const bool answered = transfer->is_get || transfer->acknowledged;

	assert_int_equal(event->type, transfer->is_get ? WEFT_EVENT_GET_DONE : WEFT_EVENT_PUT_DONE);
	count_outcome(&soak.transfers, event->status);
	if (event->status != 0) {
		if (transfer->must_succeed)
			fail_msg("transfer %u failed with status %d", transfer->tag, event->status);
		assert_documented_failure(event);
		assert_true(event->delivery != WEFT_DELIVERED || event->status == -ENODATA);
	} else if (answered) {
		assert_int_equal(event->delivery, WEFT_DELIVERED);
		assert_int_equal(event->length, expected_length(transfer));
	} else {
		assert_int_equal(event->delivery, WEFT_MAYBE_DELIVERED);
	}
	if (event->status == 0 && transfer->is_get)
		assert_true(pattern_holds(span_slice(job->memory.span, 0, event->length),
		                          transfer->tag, transfer->offset));
	overwrite_memory(job);
	act_from_handler();
}

static void post_entry(struct transfer *transfer)
{
	const bool in_pieces = transfer->length > WEFT_MAX_MESSAGE;
	struct weft_entry entry = {
		.flags = (transfer->is_get ? WEFT_ENTRY_GET : WEFT_ENTRY_PUT) | WEFT_ENTRY_TRUNCATE,
		.portal = transfer->portal,
		.match_bits = transfer->match_bits ^ transfer->ignore_bits,
		.ignore_bits = transfer->ignore_bits,
		.timeout_ms = should_inject(INJECT_DEADLINES, 10) ? 1 + below(20) : 0};

	if (in_pieces || transfer->offset)
		entry.flags |= WEFT_ENTRY_REMOTE_OFFSET;
	if (!in_pieces && chance(70)) {
		entry.flags |= WEFT_ENTRY_AUTO_UNLINK;
		entry.threshold = 1;
	}
	if (transfer->op->node != transfer->target && chance(30))
		entry.source = transfer->initiator;
	transfer->entry_due = false;
	transfer->entry = job_new(transfer->target, transfer->target_worker,
	                          random_memory(transfer->target, transfer->target_worker,
	                                        transfer->offset + transfer->room));
	transfer->entry->on_event = on_entry_event;
	transfer->entry->arg = transfer;
	pattern_fill(transfer->entry->memory.span, transfer->is_get ? transfer->tag : BLANK, 0);
	assert_int_equal(job_post(transfer->entry, entry), 0);
}

static void draw_shape(struct transfer *transfer)
{
	struct node *target = transfer->target;

	transfer->tag = ++tags_used;
	transfer->target_worker = below(target->config.opts.workers);
	transfer->is_get = chance(40);
	transfer->length = random_length();
	transfer->acknowledged = transfer->length > WEFT_MAX_MESSAGE || chance(60);
	transfer->offset = chance(30) ? below(5000) : 0;
	transfer->room = transfer->length + (chance(50) ? below(100) : 0);
	if (transfer->length <= WEFT_MAX_MESSAGE && chance(15))
		transfer->room = chance(20) ? 0 : below(transfer->length);
	transfer->portal = chance(30) ? LAZY_PORTAL : PLAIN_PORTAL;
	transfer->match_bits = (uint64_t)transfer->tag << 8 | below(NOISE_BITS);
	if (node_runs(target) && chance(30))
		transfer->match_bits =
			weft_unique_bits(node_worker(target, transfer->target_worker));
	else if (chance(30))
		transfer->ignore_bits = NOISE_BITS;
}

static int start_op(const struct transfer *transfer)
{
	const bool to_self = transfer->target == transfer->op->node;
	struct weft_op op = {.flags = transfer->acknowledged && !transfer->is_get ? WEFT_OP_ACK : 0,
	                     .target = transfer->target->self,
	                     .portal = transfer->portal,
	                     .offset = transfer->offset,
	                     .match_bits = transfer->match_bits,
	                     .user_data = transfer->is_get ? 0 : transfer->tag,
	                     .timeout_ms = LONG_TIMEOUT_MS};

	if (to_self && chance(50)) {
		op.target.pid = 0;
		assert_int_equal(weft_nid_parse("0@lo", &op.target.nid, NULL), 0);
	}
	if (soak.faults)
		op.timeout_ms = should_inject(INJECT_DEADLINES, 20) ? 1 + below(5) : 2000;
	return transfer->is_get ? job_get(transfer->op, op) : job_put(transfer->op, op);
}

void transfers_start(struct node *initiator, uint32_t worker, struct node *target)
{
	struct transfer *transfer = &transfers[transfer_count];
	int status;

	if (transfer_count == MAX_TRANSFERS)
		return;
	transfer_count++;
	*transfer = (struct transfer){
		.target = target,
		.initiator = initiator->self,
		/* A node that only initiates is reachable only after it has connected. */
		.must_succeed = !soak.faults && (!target->config.initiator || target == initiator ||
	                                         node_sees_up(target, initiator->self.nid))};
	draw_shape(transfer);
	transfer->op =
		job_new(initiator, worker, random_memory(initiator, worker, transfer->length));
	transfer->op->on_event = on_op_event;
	transfer->op->arg = transfer;
	pattern_fill(transfer->op->memory.span, transfer->is_get ? BLANK : transfer->tag,
	             transfer->offset);
	if (!transfer->is_get && transfer->portal == LAZY_PORTAL)
		transfer->entry_due = true;
	else if (node_runs(target) && !should_inject(INJECT_NO_ENTRY, 10))
		post_entry(transfer);
	status = start_op(transfer);
	assert_true(status == 0 || status == -EAGAIN ||
	            (status == -ENOMEM && (soak.faults & INJECT_NO_MEMORY)));
}

static void post_due_entries(uint32_t most)
{
	for (uint32_t i = 0; i < transfer_count && most; i++) {
		if (transfers[i].entry_due && node_runs(transfers[i].target)) {
			post_entry(&transfers[i]);
			most--;
		}
	}
}

static bool under_way(const struct job *job)
{
	return job && job->accepted && !job->ended && node_runs(job->node);
}

void transfers_act(void)
{
	struct node *initiator = random_running_host();
	struct node *target = &world.nodes[1 + below(HOSTS)];
	const struct transfer *recent;

	if (finishing)
		return;
	if (initiator && chance(60))
		transfers_start(initiator, below(initiator->config.opts.workers), target);
	if (chance(15))
		post_due_entries(1 + below(2));
	if (transfer_count == 0)
		return;
	recent = &transfers[transfer_count - 1 - below(MIN_OF(transfer_count, 12))];
	if (should_inject(INJECT_CANCELS, 15) && under_way(recent->op))
		job_cancel(recent->op);
	if (should_inject(INJECT_UNLINKS, 15) && under_way(recent->entry))
		job_unlink(recent->entry);
}

static bool all_ended(bool entries)
{
	for (uint32_t i = 0; i < transfer_count; i++) {
		const struct job *job = entries ? transfers[i].entry : transfers[i].op;

		if (job && job->accepted && !job->ended)
			return false;
	}
	return true;
}

static bool fully_received(const struct transfer *transfer)
{
	return transfer->entry && transfer->entry->successes > 0 &&
	       transfer->entry->bytes == expected_length(transfer);
}

/*
 * Whether all transfers that must succeed have arrived. A PUT without an ACK completes before it
 * arrives.
 */
static bool all_certain_ones_arrived(void)
{
	for (uint32_t i = 0; i < transfer_count; i++)
		if (transfers[i].must_succeed && transfers[i].op->accepted &&
		    !fully_received(&transfers[i]))
			return false;
	return true;
}

static void release(struct job *job)
{
	if (!job || !job->memory.block)
		return;
	assert_true(!job->accepted || pattern_holds(job->memory.span, CANARY, 0));
	assert_true(memory_guards_intact(&job->memory));
	memory_free(&job->memory, job->worker);
}

static void check_both_ends(const struct transfer *transfer)
{
	const struct job *op = transfer->op;
	const struct job *entry = transfer->entry;

	if (entry && (!op->accepted || op->last.delivery == WEFT_NEVER_SENT) &&
	    (entry->successes + entry->failures > 0 || transfer->sink_touched))
		fail_msg("transfer %u was never sent, and yet it arrived", transfer->tag);
	if (op->successes && transfer->acknowledged && !transfer->is_get &&
	    !fully_received(transfer))
		fail_msg("transfer %u was acknowledged, and yet it did not arrive", transfer->tag);
}

void transfers_finish(void)
{
	finishing = true;
	post_due_entries(UINT32_MAX);
	UNTIL(all_ended(false));
	UNTIL(all_certain_ones_arrived());
	world_settle();
	for (uint32_t i = 0; i < transfer_count; i++)
		if (under_way(transfers[i].entry))
			job_unlink(transfers[i].entry);
	UNTIL(all_ended(true));
	world_settle();
	for (uint32_t i = 0; i < transfer_count; i++) {
		check_both_ends(&transfers[i]);
		release(transfers[i].op);
		release(transfers[i].entry);
	}
	transfer_count = 0;
	finishing = false;
}
