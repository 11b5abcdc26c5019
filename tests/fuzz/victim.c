/* Drives the node under test of the link fuzzers, and builds its peer's LNet messages. */
#include "tests/fuzz/victim.h"

#include "engine/send/piece.h"

#include <stdio.h>

#include "engine/net/nid.h"
#include "engine/net/ping_block.h"

#define JOBS        16U
#define LAZY_PORTAL 8U
#define MATCHES     3U
#define TIMEOUT_MS  100U
#define FAR_SIDE    "198.51.100.1@o2ib1"
#define BYSTANDER   "198.51.100.3@o2ib1"
#define DRAIN_MARK  UINT64_C(0x6c6c657765726166)

struct node *victim;

static struct node *bystander;
static struct job *jobs[JOBS];
static bool is_entry[JOBS];
static uint32_t job_count;
static struct lnet_header heard[4];
static uint32_t heard_count;

void victim_open(void)
{
	static char nids[2 * WEFT_NID_TEXT];
	static uint32_t turn;
	const struct weft_engine_opts opts = {.peer_timeout_ms = TIMEOUT_MS,
	                                      .op_timeout_ms = TIMEOUT_MS,
	                                      .max_ops = 64,
	                                      .lazy_max_bytes = MOST_PAYLOAD};

	(void)snprintf(nids, sizeof(nids), "%s " FAR_SIDE, NID_TEXT(world_nid(1)));
	struct node_config config = {.opts = opts, .nids = nids, .discovers = true};

	config.opts.workers = 1 + turn++ % 2;
	config.opts.flags = WEFT_ENGINE_ROUTER;
	victim = node_start(1, config);
	bystander = START_NODE(3, .opts = opts, .nids = BYSTANDER);
	fuzz_set_handler(bystander, NULL);
}

static void take_back(struct job *job, const struct weft_event *event)
{
	assert_true(event->status || event->length <= job->memory.span.length);
	if (job->ended)
		pattern_fill(job->memory.span, CANARY, 0);
}

static void start_job(void)
{
	const uint32_t kind = feed_below(3);
	const uint32_t worker = feed_below(2) % victim->config.opts.workers;
	const uint32_t length = feed_length(MOST_PAYLOAD);
	struct job *job = job_new(victim, worker, memory_plain(length, feed_below(3)));
	const struct weft_op op = {.flags = kind == 1 ? feed_below(2) : 0,
	                           .target.nid = world_nid(PEER)};
	struct weft_entry entry = {.flags = 1 + feed_below(2 * WEFT_ENTRY_ONE_EVENT - 1)};

	job->on_event = take_back;
	is_entry[job_count] = kind == 0;
	jobs[job_count++] = job;
	if (kind != 0) {
		(void)(kind == 1 ? job_put : job_get)(job, op);
		return;
	}
	entry.portal = PORTAL + feed_below(2);
	entry.match_bits = feed_below(MATCHES);
	entry.threshold = feed_below(3);
	entry.max_size = feed_one_in(4) ? feed_length(length) : 0;
	(void)job_post(job, entry);
}

static void end_job(uint32_t index)
{
	if (jobs[index]->accepted)
		(is_entry[index] ? job_unlink : job_cancel)(jobs[index]);
}

void victim_act(void)
{
	if (job_count && feed_one_in(4))
		end_job(feed_below(job_count));
	else if (feed_one_in(8))
		assert_int_equal(weft_portal_set_lazy(victim->engine, LAZY_PORTAL, 1), 0);
	else if (job_count < JOBS)
		start_job();
}

static bool is_pinged(void)
{
	static uint8_t block[WEFT_PING_BYTES];
	const struct weft_op ping = {.size = sizeof(ping),
	                             .target.nid = nid_of(FAR_SIDE),
	                             .match_bits = WEFT_PING_BITS,
	                             .addr = block,
	                             .length = sizeof(block)};
	struct weft_node node = {.size = sizeof(node)};

	memset(block, 0, sizeof(block));
	assert_int_equal(weft_get(node_worker(bystander, 0), &ping, NULL), 0);
	FUZZ_UNTIL(!node_stats(bystander).ops);
	return weft_ping_read(block, sizeof(block), &node) == 0;
}

void victim_recover(void)
{
	assert_int_equal(weft_portal_set_lazy(victim->engine, LAZY_PORTAL, 0), 0);
	for (uint32_t i = 0; i < job_count; i++)
		end_job(i);
	FUZZ_UNTIL(node_is_idle(victim) && node_stats(victim).connections <= 2);
	/*
	 * Try twice, because a long step may have timed out the connection that the first ping
	 * uses.
	 */
	assert_true(is_pinged() || is_pinged());
	for (uint32_t i = 0; i < job_count; i++) {
		assert_true(!jobs[i]->accepted || pattern_holds(jobs[i]->memory.span, CANARY, 0));
		assert_true(memory_guards_intact(&jobs[i]->memory));
	}
	job_count = heard_count = 0;
}

/* ---- The peer's messages ---- */

void peer_heard(const struct lnet_header *header)
{
	if (!lnet_is_answer(header))
		heard[heard_count++ % ARRAY_SIZE(heard)] = *header;
}

static struct weft_nid draw_nid(void)
{
	static const char *const others[] = {BYSTANDER,
	                                     FAR_SIDE,
	                                     "192.0.2.12@o2ib",
	                                     "192.0.2.12@tcp",
	                                     "203.0.113.2@tcp7",
	                                     "2@shm",
	                                     "0@lo",
	                                     "192.0.2.12:7001@tcp",
	                                     "2001:db8::12@tcp",
	                                     "[2001:db8::12]:7001@tcp7"};
	const uint32_t choice = feed_below(ARRAY_SIZE(others) + 2);

	return choice < 2 ? world_nid(PEER - choice) : nid_of(others[choice - 2]);
}

static uint32_t draw_ping_block(uint8_t *to)
{
	struct ping ping = {.features = PING_ONE_PEER ^ feed_below(64), .pid = WEFT_PID_LISTENER};

	ping.sequence = feed_below(4);
	for (uint32_t count = 1 + feed_below(4); count; count--)
		ping_add_rail(&ping, draw_nid(), true);
	ping.from_weft = feed_one_in(2);
	if (feed_one_in(2))
		ping.shm = (struct weft_process){nid_of("2@shm"), WEFT_PID_LISTENER, 0};
	return feed_damage(to, ping_encode(to, &ping), WEFT_PING_BYTES);
}

static struct lnet_header draw_answer(uint8_t *payload)
{
	const struct lnet_header *request =
		&heard[feed_below(MIN_OF(heard_count, ARRAY_SIZE(heard)))];

	if (request->type == LNET_GET && is_ping_or_push(request))
		return lnet_answer(request, draw_ping_block(payload));
	return lnet_answer(request, feed_one_in(3) ? feed_length(MOST_PAYLOAD)
	                                           : MIN_OF(request->length, MOST_PAYLOAD));
}

struct lnet_header peer_draw_message(uint8_t *payload)
{
	const uint32_t kind = feed_below(8);
	struct lnet_header header = {.type = LNET_PUT + kind % 2, .portal = PORTAL};

	if (kind >= 6 && heard_count)
		return draw_answer(payload);
	header.handle = feed_one_in(2) ? feed_number(1) : LNET_NO_HANDLE;
	if (kind == 4 || kind == 5) {
		header.portal = WEFT_PING_PORTAL;
		header.match_bits = WEFT_PING_BITS;
		header.user_data = feed_one_in(4) ? DRAIN_MARK : 0;
		header.length = header.user_data ? 0 : draw_ping_block(payload);
	} else {
		header.portal += (uint8_t)feed_below(2);
		header.match_bits = feed_below(MATCHES);
		header.length = feed_length(MOST_PAYLOAD);
	}
	header.offset = feed_one_in(4) ? feed_length(UINT32_MAX - 1) : 0;
	header.piece = feed_one_in(16);
	if (header.piece && header.type == LNET_PUT && feed_one_in(2))
		header.handle = PIECE_MARK + feed_below(2) * MAX_PIECES + feed_below(2);
	if (feed_one_in(8)) {
		header.destination = draw_nid();
		header.source = draw_nid();
		header.destination_pid = header.source_pid = WEFT_PID_LISTENER;
	}
	return header;
}
