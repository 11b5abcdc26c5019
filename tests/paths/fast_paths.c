/*
 * The fast paths against the general ones. One seeded script of entries and messages runs twice:
 * once as a program would, and once with every fast path closed. The two logs must be equal.
 *
 * A fault rule that matches nothing closes the receiver's fast paths, and memory that is given as
 * an iovec closes the sender's. With odd seeds, the first run also uses weft_put_burst(). o2ib runs
 * on the mock verbs device.
 */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "engine/control/control.h"
#include "tests/driver/mock/mock.h"
#include "tests/unit/unit.h"

#define SEEDS        4U
#define ROUNDS       250U
#define ENTRIES      12U
#define ENTRY_BYTES  24576U
#define LONGEST_PUT  20000U
#define BURST        40U
#define MAX_PEER_OPS 32U /* less than a burst, so that some PUTs are refused */
#define LAZY_PORTAL  2U
#define LAZY_BURST   10U /* twice this leaves credits over, even on o2ib */
#define FENCE_PORTAL 63U
#define FENCE        UINT64_MAX /* as a cookie */
#define WAIT_LIMIT_S 20

#define PICK(...)                                                                                  \
	((const uint64_t[]){__VA_ARGS__}[random_below(                                             \
		&run.random, sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))])

struct side {
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_nid nid;
	uint32_t changes;
};

struct posted {
	struct weft_entry_id id; /* zero once it has ended */
	struct iovec iov[2];
	uint8_t bytes[ENTRY_BYTES];
};

struct message {
	struct weft_op_id id; /* zero once it has ended */
	struct iovec iov;
	struct weft_event event;
};

static struct run {
	struct random random;
	bool is_general;
	bool uses_bursts;
	uint32_t batched; /* PUTs in `batch` that are not started yet */
	struct weft_op batch[BURST];
	FILE *log;
	struct side sender;
	struct side target;
	uint8_t *memory; /* the sender's, in its pool */
	uint64_t matched;
	uint64_t expected; /* messages that the target has to match, drop or keep waiting */
	uint32_t fences;
	int status_in_destroy;
	struct posted entries[ENTRIES];
	struct message messages[BURST];
} run;

static char folder[] = "/tmp/weft-paths-XXXXXX";

static uint64_t checksum(const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0;

	for (size_t at = 0; at < length; at += sizeof(sum))
		sum = (sum ^ sum >> 29) * HASH_MULTIPLIER + load_le64(bytes + at);
	return sum;
}

static void log_event(const struct weft_event *event)
{
	(void)fprintf(run.log,
	              "event %u of %" PRIu64 ": status %d, from %" PRIx64
	              ", portal %u, bits %" PRIx64 ", data %" PRIx64
	              ", at %u, %u of %u bytes, flags %u, delivery %u\n",
	              event->type, event->cookie, event->status, event->peer.nid.value,
	              event->portal, event->match_bits, event->user_data, event->offset,
	              event->length, event->requested, event->flags, event->delivery);
}

static void on_target_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)arg;
	run.target.changes += event->type == WEFT_EVENT_NET_CHANGED;
	if (event->type > WEFT_EVENT_UNLINKED || event->cookie == FENCE)
		return;
	log_event(event);
	run.matched += event->type != WEFT_EVENT_UNLINKED;
	if (event->flags & WEFT_EVENT_FINAL)
		run.entries[event->cookie].id.value = 0;
}

static void on_sender_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)arg;
	run.sender.changes += event->type == WEFT_EVENT_NET_CHANGED;
	if (event->type > WEFT_EVENT_GET_DONE)
		return;
	if (worker->shutting_down)
		run.status_in_destroy |= weft_put(worker,
		                                  &(struct weft_op){.size = sizeof(struct weft_op),
		                                                    .target.nid = run.target.nid,
		                                                    .addr = run.memory,
		                                                    .length = 8},
		                                  NULL) != -ESHUTDOWN;
	if (event->cookie == FENCE) {
		assert_int_equal(event->status, 0);
		run.fences++;
		return;
	}
	run.messages[event->cookie].id.value = 0;
	run.messages[event->cookie].event = *event;
}

static void step(uint32_t steps, const char *condition)
{
	static time_t limit;

	if (steps == 0)
		limit = time(NULL) + WAIT_LIMIT_S;
	if (time(NULL) > limit)
		fail_msg("never happened: %s", condition);
	/*
	 * Small budgets end runs of messages part way. They must not draw on the script's numbers.
	 */
	if (weft_poll(run.sender.worker, 64) + weft_poll(run.target.worker, 64 >> steps % 7) == 0 &&
	    steps > 20)
		usleep(50);
}

#define UNTIL(condition)                                                                           \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	step(steps, #condition)

static uint64_t accounted(void)
{
	const struct weft_stats *stats = &run.target.worker->stats;

	return run.matched + stats->dropped + stats->waiting_puts;
}

static void fence(void)
{
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = WEFT_OP_ACK,
	                           .target.nid = run.target.nid,
	                           .portal = FENCE_PORTAL,
	                           .cookie = FENCE};
	const uint32_t before = run.fences;

	UNTIL(weft_put(run.sender.worker, &op, NULL) == 0);
	UNTIL(run.fences > before);
}

/* ---- The script ---- */

static uint64_t pick_bits(void)
{
	return PICK(0, 0, 1, 1, 2, 3, WEFT_PING_BITS, WEFT_PING_BITS | 1);
}

static void replace_entry(uint32_t index)
{
	struct posted *posted = &run.entries[index];
	const uint64_t length = PICK(0, 8, 40, 100, 1000, 5000, ENTRY_BYTES, ENTRY_BYTES);
	const uint64_t split = random_below(&run.random, (uint32_t)length + 1);
	struct weft_entry entry = {.size = sizeof(entry), .cookie = index};

	entry.flags = (uint32_t)PICK(WEFT_ENTRY_PUT, WEFT_ENTRY_GET, 3, 3);
	entry.flags |= (uint32_t)random_next(&run.random) &
	               (WEFT_ENTRY_REMOTE_OFFSET | WEFT_ENTRY_TRUNCATE | WEFT_ENTRY_AUTO_UNLINK |
	                WEFT_ENTRY_NO_ACK);
	entry.source.nid.value = PICK(0, 0, 0, run.sender.nid.value, run.sender.nid.value + 9);
	entry.source.pid = (uint32_t)PICK(0, 0, 0, 0, WEFT_PID_LISTENER, WEFT_PID_INITIATOR | 1);
	entry.portal = random_below(&run.random, LAZY_PORTAL + 1);
	entry.threshold = (uint32_t)PICK(0, 0, 0, 1, 3, 17);
	entry.match_bits = pick_bits();
	entry.ignore_bits = PICK(0, 0, 1, 3, UINT64_MAX, UINT64_MAX);
	entry.max_size = (uint32_t)PICK(0, 0, 0, 12, 2000);
	entry.max_size = MIN_OF(entry.max_size, (uint32_t)length);
	if (posted->id.value)
		assert_int_equal(weft_unlink(run.target.worker, posted->id), 0);
	UNTIL(!posted->id.value);
	posted->iov[0] = (struct iovec){posted->bytes + length - split, split};
	posted->iov[1] = (struct iovec){posted->bytes, length - split};
	if (PICK(0, 0, 1)) {
		entry.iov = posted->iov;
		entry.iov_count = 2;
	} else {
		entry.addr = posted->bytes;
		entry.length = length;
	}
	assert_int_equal(weft_post(run.target.worker, &entry, &posted->id), 0);
	UNTIL(accounted() >= run.expected);
}

struct newer_op {
	struct weft_op op;
	uint64_t later_field;
};

static void spoil(struct newer_op *newer)
{
	struct weft_op *op = &newer->op;

	switch (random_below(&run.random, 100)) {
	case 0:
		op->target.reserved = 1;
		break;
	case 1:
		op->flags |= 0x100;
		break;
	case 2:
		op->portal += (uint32_t)PICK(WEFT_PORTALS, 256, 1U << 31);
		break;
	case 3:
		op->length += UINT64_C(1) << 32;
		break;
	case 4:
		op->addr = NULL;
		break;
	case 5:
		op->size = (uint32_t)PICK(sizeof(*newer), sizeof(*op) - 8);
		newer->later_field = PICK(0, 1);
		break;
	case 6:
		op->target.pid = 7;
		break;
	default:
		break;
	}
}

static void note_start(const struct weft_op *op, int status)
{
	(void)fprintf(run.log, "start %" PRIu64 ": %d\n", op->cookie, status);
	run.expected +=
		!status && !(op->portal == WEFT_PING_PORTAL && op->match_bits == WEFT_PING_BITS);
}

static void start_batch(void)
{
	const struct weft_op *op = run.batch;
	const struct weft_op *end = op + run.batched;

	while (op < end) {
		struct weft_op_id ids[BURST];
		const int started =
			weft_put_burst(run.sender.worker, op, (uint32_t)(end - op), ids);

		if (started < 0)
			note_start(op++, started);
		for (int i = 0; i < started; i++) {
			run.messages[op->cookie].id = ids[i];
			note_start(op++, 0);
		}
	}
	run.batched = 0;
}

/* The caller must call start_batch() before it polls. */
static void start(uint32_t index, bool is_get, struct weft_op op)
{
	struct message *message = &run.messages[index];
	struct newer_op newer = {.op = op};
	struct weft_op *given = &newer.op;

	given->cookie = index;
	given->user_data = random_next(&run.random);
	given->addr = run.memory + (size_t)index * 512;
	spoil(&newer);
	if (run.is_general) {
		message->iov = (struct iovec){given->addr, given->length};
		given->iov = &message->iov;
		given->iov_count = 1;
		given->addr = NULL;
		given->length = 0;
	}
	message->event = (struct weft_event){0};
	if (run.uses_bursts && !is_get && given->size == sizeof(*given)) {
		run.batch[run.batched++] = *given;
		return;
	}
	start_batch();
	note_start(given, (is_get ? weft_get : weft_put)(run.sender.worker, given, &message->id));
}

static struct weft_op pick_op(uint32_t portal)
{
	struct weft_op op = {.size = sizeof(op), .target.nid = run.target.nid, .portal = portal};

	op.match_bits = pick_bits();
	op.offset = (uint32_t)PICK(0, 0, 0, 8, 33, 100, 4990, UINT32_MAX - 3);
	op.flags = portal == LAZY_PORTAL ? 0 : (uint32_t)PICK(0, 0, 0, WEFT_OP_ACK);
	op.length = PICK(8, 8, 8, 12, 16, 16, 0, 1, 28, 29, 100, 400);
	return op;
}

/* Start runs of similar PUTs, which suit the fast path, with a different one now and then. */
static uint32_t start_burst(uint32_t portal)
{
	const uint32_t count =
		1 + random_below(&run.random, portal == LAZY_PORTAL ? LAZY_BURST : BURST);
	struct weft_op op = pick_op(portal);

	for (uint32_t i = 0; i < count; i++) {
		if (random_below(&run.random, 8) == 0)
			op = pick_op(portal == LAZY_PORTAL ? portal : (uint32_t)PICK(0, 1));
		op.offset += (uint32_t)PICK(0, 8);
		/* A PUT whose ACK never comes keeps its place, and the fence needs one. */
		if (i >= MAX_PEER_OPS / 2)
			op.flags = 0;
		start(i, false, op);
	}
	start_batch();
	return count;
}

/* A GET or a long PUT goes alone: its data may be overtaken. */
static uint32_t start_one(uint32_t portal)
{
	const bool is_get = PICK(0, 1);
	const uint64_t matched = run.matched;
	struct weft_op op = pick_op(portal);

	op.length = PICK(0, 8, 900, 1024, 3000, 4096, 16384, LONGEST_PUT);
	/* The answer to a ping differs from one engine to the next. */
	op.match_bits += is_get && op.match_bits == WEFT_PING_BITS;
	start(0, is_get, op);
	start_batch();
	UNTIL(accounted() >= run.expected);
	if (is_get ? run.matched > matched
	           : !op.flags || (portal == WEFT_PING_PORTAL && op.match_bits == WEFT_PING_BITS))
		UNTIL(!run.messages[0].id.value);
	return 1;
}

static void finish_messages(uint32_t count)
{
	UNTIL(accounted() >= run.expected);
	fence();
	for (struct message *message = run.messages; message < run.messages + count; message++) {
		if (message->id.value)
			assert_int_equal(weft_cancel(run.sender.worker, message->id), 0);
		UNTIL(!message->id.value);
		log_event(&message->event);
	}
	(void)fprintf(run.log, "%" PRIu64 " dropped, %u waiting, memory %" PRIx64,
	              run.target.worker->stats.dropped, run.target.worker->stats.waiting_puts,
	              checksum(run.memory, LONGEST_PUT));
	for (uint32_t i = 0; i < ENTRIES; i++)
		(void)fprintf(run.log, " %" PRIx64, checksum(run.entries[i].bytes, ENTRY_BYTES));
	(void)fputc('\n', run.log);
}

static void set_quiesced(struct side *side, bool quiesced)
{
	const uint32_t before = side->changes;

	assert_int_equal((quiesced ? weft_net_quiesce : weft_net_resume)(side->engine, side->nid),
	                 0);
	UNTIL(side->changes > before);
}

static uint32_t start_while_quiesced(struct side *side, uint32_t portal)
{
	const uint64_t before = accounted();
	uint32_t count;

	set_quiesced(side, true);
	count = start_burst(portal);
	for (uint32_t steps = 0; steps < 20; steps++)
		step(steps, "");
	assert_int_equal(accounted(), before);
	set_quiesced(side, false);
	return count;
}

static void play_round(void)
{
	const uint32_t portal = random_below(&run.random, LAZY_PORTAL + 1);
	const uint32_t kind = random_below(&run.random, 16);

	replace_entry(random_below(&run.random, ENTRIES));
	if (run.target.worker->stats.waiting_puts > LAZY_BURST) {
		assert_int_equal(weft_portal_set_lazy(run.target.engine, LAZY_PORTAL, 0), 0);
		UNTIL(!run.target.worker->stats.waiting_puts);
		assert_int_equal(weft_portal_set_lazy(run.target.engine, LAZY_PORTAL, 1), 0);
	}
	if (kind < 2)
		finish_messages(start_while_quiesced(kind ? &run.sender : &run.target, portal));
	else if (kind < 8 && portal != LAZY_PORTAL)
		finish_messages(start_one(portal));
	else
		finish_messages(start_burst(portal));
}

/* ---- Engines ---- */

static int add_idle_rule(struct weft_engine *engine, void *arg)
{
	const struct fault_rule rule = {.portal = FENCE_PORTAL - 1, .type = FAULT_ANY, .rate = 1};

	(void)arg;
	return fault_add(engine, &rule, NULL);
}

static void open_side(struct side *side, const char *nid, weft_event_fn *on_event)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .flags = WEFT_ENGINE_NO_DISCOVERY,
	                                      .nids = &side->nid,
	                                      .nid_count = 1,
	                                      .workers = 1,
	                                      .on_event = on_event,
	                                      .runtime_dir = folder,
	                                      .hugepages = WEFT_HUGEPAGES_NEVER,
	                                      .max_peer_ops = MAX_PEER_OPS,
	                                      .port = 21000 + (uint32_t)getpid() % 8000};
	struct weft_error error;

	assert_int_equal(weft_nid_parse(nid, &side->nid, NULL), 0);
	if (weft_engine_create(&opts, &side->engine, &error) != 0)
		fail_msg("%s", error.text);
	side->worker = weft_engine_worker(side->engine, 0);
}

static void open_engines(const char *const *nids)
{
	const struct weft_entry for_fences = {.size = sizeof(for_fences),
	                                      .flags = WEFT_ENTRY_PUT,
	                                      .portal = FENCE_PORTAL,
	                                      .cookie = FENCE};
	void *memory;

	mock_reset();
	open_side(&run.sender, nids[0], on_sender_event);
	open_side(&run.target, nids[1], on_target_event);
	if (run.is_general) {
		UNTIL(control_call(run.sender.engine, add_idle_rule, NULL) > 0);
		UNTIL(control_call(run.target.engine, add_idle_rule, NULL) > 0);
		UNTIL(run.sender.worker->has_faults && run.target.worker->has_faults);
	}
	assert_int_equal(weft_buf_alloc(run.sender.worker, 64U << 10, &memory), 0);
	run.memory = memory;
	for (uint32_t i = 0; i < 64U << 10; i++)
		run.memory[i] = (uint8_t)random_next(&run.random);
	assert_int_equal(weft_portal_set_lazy(run.target.engine, LAZY_PORTAL, 1), 0);
	assert_int_equal(weft_post(run.target.worker, &for_fences, NULL), 0);
	fence();
}

/* Returns the log, from malloc(). */
static char *play(const char *const *nids, uint64_t seed, bool is_general)
{
	struct weft_op last = {.size = sizeof(last), .portal = FENCE_PORTAL, .length = 8};
	size_t length;
	char *log;

	memset(&run, 0, sizeof(run));
	run.random = random_start(seed);
	run.is_general = is_general;
	run.uses_bursts = !is_general && seed % 2;
	run.log = open_memstream(&log, &length);
	open_engines(nids);
	for (uint32_t round = 0; round < ROUNDS; round++)
		play_round();
	assert_true(run.matched > ROUNDS && run.target.worker->stats.dropped > ROUNDS);

	/* The handler is refused even in the middle of a burst. */
	last.target.nid = run.target.nid;
	for (uint32_t i = 0; i < 8; i++)
		start(i, false, last);
	start_batch();
	weft_engine_destroy(run.sender.engine, 0);
	assert_int_equal(run.status_in_destroy, 0);
	weft_engine_destroy(run.target.engine, 0);
	assert_int_equal(fclose(run.log), 0);
	return log;
}

static void both_paths_give_the_same_log(void **state)
{
	for (uint64_t seed = 0; seed < (getenv("WEFT_TEST_LONG") ? 25 * SEEDS : SEEDS); seed++) {
		char *general = play(*state, seed, true);
		char *fast = play(*state, seed, false);

		for (char *ours = fast, *theirs = general; ours && theirs;) {
			const char *fast_line = strsep(&ours, "\n");
			const char *general_line = strsep(&theirs, "\n");

			if (strcmp(fast_line, general_line) != 0)
				fail_msg("seed %" PRIu64 "\nfast:    %s\ngeneral: %s", seed,
				         fast_line, general_line);
		}
		free(fast);
		free(general);
	}
}

/* An argument names the one test to run. */
int main(int argc, char **argv)
{
	static const char *shm[] = {"1@shm", "2@shm"};
	static const char *tcp[] = {"127.0.0.1@tcp", "127.0.0.2@tcp"};
	static const char *o2ib[] = {"127.0.0.1@o2ib", "127.0.0.2@o2ib"};
	const struct CMUnitTest tests[] = {
		{"on_shm", both_paths_give_the_same_log, NULL, NULL, shm},
		{"on_tcp", both_paths_give_the_same_log, NULL, NULL, tcp},
		{"on_o2ib", both_paths_give_the_same_log, NULL, NULL, o2ib},
	};
	int failures;

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	if (!mkdtemp(folder))
		return 1;
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	return (rmdir(folder) | failures) != 0;
}
