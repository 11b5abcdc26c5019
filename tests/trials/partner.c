/*
 * The client and server of trials.py. It checks every byte and every final event, and runs an epoll
 * loop without a timeout. It reads one-letter commands from standard input, answers each with its
 * counters as JSON, and exits at end of input.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include <jansson.h>

#include "common/fabric.h"
#include "common/startup.h"
#include "common/text.h"
#include "tests/trials/payload.h"

#define PORTAL       9U
#define KEYED_PORTAL 10U
#define SINKS        8U
#define MOST_DEPTH   1024U
#define MOST_TARGETS 2U
#define MOST_SENDERS 64U
#define SOURCE       0U         /* the pattern number of the data that clients GET */
#define OFFSETS      (1U << 17) /* distinct GET offsets, 8 bytes apart */
#define SERIAL_BITS  40U        /* low bits of a message number; the sender's PID is above */
#define SLOW_US      20000U

static const char help[] =
	"Usage: partner [TARGET]... [OPTION]...\n"
	"Keep PUTs and GETs in flight to each TARGET, or without one serve them.\n\n"
	"  --depth N    operations in flight to each target\n"
	"  --longest S  of a message\n"
	"  --count N    operations in all\n"
	"  --deadline T of those to the first target\n"
	"  --key N      go for what a server offers under its key\n"
	"  --only-puts\n"
	"  --only-gets\n"
	"  --pool S     the cap of the pool\n"
	"  --paused\n\n"
	"Commands: ? (none), p (pause), g (go on), s (poll slowly), h (exhaust the pool),\n"
	"r (release and check the memory of failed work),\n"
	"w (go on, and answer only once all operations have ended)\n\n" FABRIC_HELP;

#define COUNTS(X)                                                                                  \
	X(started)                                                                                 \
	X(ended)                                                                                   \
	X(corrupt)                                                                                 \
	X(downs)                                                                                   \
	X(last_down)                                                                               \
	X(restarts)                                                                                \
	X(wakeups)                                                                                 \
	X(needless_wakeups)                                                                        \
	X(sinks)                                                                                   \
	X(key) /* a server's match bits for --key */                                               \
	X(senders)                                                                                 \
	X(last_newcomer)  /* PUTs served before the last new sender's first */                     \
	X(first_follower) /* PUTs served before any beyond a sender's first --depth */

static struct {
#define X(name) json_int_t name;
	COUNTS(X)
#undef X
	json_int_t successes[MOST_TARGETS];
	json_int_t failures[MOST_TARGETS];
} counts;

struct slot {
	struct payload payload;
	uint64_t number;
	uint32_t target;
	bool is_open;
};

static struct {
	struct weft_process targets[MOST_TARGETS];
	uint32_t target_count;
	uint32_t depth;
	uint32_t longest;
	json_int_t count;
	uint32_t deadline_ms;
	uint64_t key;
	bool only_puts;
	bool only_gets;
	bool paused;
	bool slow;
	bool owes_answer;
	bool is_ending;
} plan = {.depth = 8};

static struct weft_worker *worker;
static struct slot slots[MOST_TARGETS * MOST_DEPTH];
static uint32_t senders[MOST_SENDERS];

/* ---- Work ---- */

static uint32_t length_of(uint64_t number)
{
	static const uint32_t lengths[] = {8, 800, 4096, 8200, 240000, 56, WEFT_MAX_MESSAGE};

	return MIN(lengths[number % ARRAY_SIZE(lengths)], plan.longest);
}

/* Each GET reads at another offset, so that data from the wrong REPLY is detected. */
static uint32_t offset_of(uint64_t number)
{
	return (uint32_t)((number + (number >> SERIAL_BITS)) % OFFSETS * sizeof(uint64_t));
}

static int start_op(struct slot *slot)
{
	const bool is_get = plan.only_gets || (!plan.only_puts && slot->number % 3 == 0);
	struct weft_op op = {.size = sizeof(op),
	                     .flags = is_get ? 0 : WEFT_OP_ACK,
	                     .target = plan.targets[slot->target],
	                     .portal = plan.key ? KEYED_PORTAL : PORTAL,
	                     .match_bits = plan.key,
	                     .offset = is_get ? offset_of(slot->number) : 0,
	                     .user_data = is_get ? 0 : slot->number,
	                     .cookie = (uintptr_t)slot,
	                     .length = length_of(slot->number),
	                     .timeout_ms = slot->target ? 0 : plan.deadline_ms};

	slot->payload = payload_alloc(worker, (uint32_t)op.length, slot->number % 2);
	payload_fill(slot->payload, slot->number);
	op.addr = slot->payload.words;
	return (is_get ? weft_get : weft_put)(worker, &op, NULL);
}

static int post_sink(struct slot *slot)
{
	struct weft_entry entry = {.size = sizeof(entry),
	                           .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK,
	                           .portal = PORTAL,
	                           .threshold = 1,
	                           .cookie = (uintptr_t)slot,
	                           .length = plan.longest};

	slot->payload = payload_alloc(worker, plan.longest, slot->number % 2);
	entry.addr = slot->payload.words;
	return weft_post(worker, &entry, NULL);
}

static void fill_slots(void)
{
	const uint32_t used = plan.target_count ? plan.target_count * plan.depth : SINKS;

	for (struct slot *slot = slots; slot < slots + used && !plan.paused; slot++) {
		if (slot->is_open || counts.started == plan.count)
			continue;
		slot->number = (uint64_t)getpid() << SERIAL_BITS | (uint64_t)counts.started;
		slot->target = plan.target_count ? (uint32_t)(slot - slots) / plan.depth : 0;
		if ((plan.target_count ? start_op : post_sink)(slot) != 0)
			abort();
		slot->is_open = true;
		counts.started++;
	}
}

static void record_sender(uint32_t pid, uint64_t number)
{
	if (!counts.first_follower && number % (UINT64_C(1) << SERIAL_BITS) >= plan.depth)
		counts.first_follower = counts.ended;
	for (json_int_t i = 0; i < counts.senders; i++)
		if (senders[i] == pid)
			return;
	counts.last_newcomer = counts.ended;
	if (counts.senders < MOST_SENDERS)
		senders[counts.senders++] = pid;
}

static bool is_intact(const struct slot *slot, const struct weft_event *event)
{
	const struct payload moved = {slot->payload.words, event->length, false};

	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		record_sender(event->peer.pid, event->user_data);
		/* The sender checks this length too, when the ACK reports it. */
		return event->length == event->requested &&
		       payload_holds(moved, event->user_data, 0);
	}
	return event->length == slot->payload.length &&
	       (event->type == WEFT_EVENT_GET_DONE
	                ? payload_holds(moved, SOURCE, offset_of(slot->number))
	                : payload_holds(moved, slot->number, 0));
}

static void end(struct slot *slot, const struct weft_event *event)
{
	if (!slot->is_open)
		abort();
	slot->is_open = false;
	if (event->status) {
		counts.failures[slot->target]++;
		(plan.is_ending ? payload_free : payload_quarantine)(worker, slot->payload);
	} else {
		counts.successes[slot->target]++;
		counts.corrupt += !is_intact(slot, event);
		payload_free(worker, slot->payload);
	}
	counts.ended++;
}

static void on_event(struct weft_worker *own, const struct weft_event *event, void *arg)
{
	(void)own;
	(void)arg;
	if (event->type <= WEFT_EVENT_UNLINKED && event->cookie)
		end((struct slot *)(uintptr_t)event->cookie, event);
	counts.restarts += event->type == WEFT_EVENT_PEER_RESTARTED;
	if (event->type == WEFT_EVENT_PEER_DOWN) {
		counts.downs++;
		counts.last_down = -event->status;
	}
}

static void offer(uint32_t flags, uint64_t key, struct payload payload)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = flags | WEFT_ENTRY_REMOTE_OFFSET,
	                                 .portal = key ? KEYED_PORTAL : PORTAL,
	                                 .match_bits = key,
	                                 .addr = payload.words,
	                                 .length = payload.length};

	if (weft_post(worker, &entry, NULL) != 0)
		abort();
}

static void begin_serving(struct weft_engine *engine)
{
	static uint64_t reply_room[WEFT_MAX_MESSAGE / sizeof(uint64_t)];
	const uint64_t key = weft_unique_bits(worker);
	struct payload source = {.length = WEFT_MAX_MESSAGE + OFFSETS * sizeof(uint64_t)};
	void *region;

	if (weft_region_alloc(engine, source.length, &region, NULL) != 0 ||
	    weft_portal_set_lazy(engine, PORTAL, 1) != 0)
		abort();
	source.words = region;
	payload_fill(source, SOURCE);
	offer(WEFT_ENTRY_GET, 0, source);
	offer(WEFT_ENTRY_GET, key, source);
	offer(WEFT_ENTRY_PUT, key, (struct payload){reply_room, sizeof(reply_room), false});
	counts.key = (json_int_t)key;
	counts.sinks = SINKS;
}

/* ---- Commands ---- */

static struct weft_stats stats_now(void)
{
	struct weft_stats stats = {.size = sizeof(stats)};

	weft_worker_stats(worker, &stats);
	return stats;
}

static void report(bool releases)
{
	const json_int_t spoiled = releases ? payload_release_quarantined(worker) : 0;
	const struct weft_stats stats = stats_now();
	json_t *all =
		json_pack("{sI s[II] s[II] sI sI sI sI sI sI}", "spoiled", spoiled, "successes",
	                  counts.successes[0], counts.successes[1], "failures", counts.failures[0],
	                  counts.failures[1], "ops", (json_int_t)stats.ops, "entries",
	                  (json_int_t)stats.entries, "connections", (json_int_t)stats.connections,
	                  "waiting_puts", (json_int_t)stats.waiting_puts, "buffers",
	                  (json_int_t)stats.buffers, "stalls", (json_int_t)stats.credit_stalls);

	json_object_set_new(all, "dropped", json_integer((json_int_t)stats.dropped));
	json_object_set_new(all, "pooled", json_integer(payload_pool_buffers()));
#define X(name) json_object_set_new(all, #name, json_integer(counts.name));
	COUNTS(X)
#undef X
	json_dumpf(all, stdout, 0);
	json_decref(all);
	(void)puts("");
	(void)fflush(stdout);
}

/* Read and execute one command. Returns false at end of input. */
static bool execute_command(void)
{
	char command;

	if (read(STDIN_FILENO, &command, 1) != 1)
		return false;
	plan.paused = command == 'p' || (plan.paused && command != 'g' && command != 'w');
	plan.slow = command == 's' || (plan.slow && command != 'g');
	plan.owes_answer = command == 'w';
	if (command == 'h')
		payload_exhaust_pool(worker);
	/*
	 * Refill first, so that the reported counters never show a slot between two pieces of work.
	 */
	fill_slots();
	if (!plan.owes_answer)
		report(command == 'r');
	return true;
}

/* ---- The loop ---- */

static void count_wakeup(void)
{
	const struct weft_stats before = stats_now();
	const int events = weft_poll(worker, 1);

	counts.wakeups++;
	counts.needless_wakeups +=
		!events && stats_now().messages_received == before.messages_received;
}

static void loop(void)
{
	const int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	const int fds[] = {STDIN_FILENO, weft_worker_fd(worker)};

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fds[i],
		          &(struct epoll_event){EPOLLIN, {.fd = fds[i]}});
	for (;;) {
		struct epoll_event ready;

		fill_slots();
		if (plan.owes_answer && counts.ended == plan.count) {
			plan.owes_answer = false;
			report(false);
		}
		const bool sleeps =
			weft_poll(worker, plan.slow ? 1 : 64) == 0 && weft_arm(worker) == 0;

		if (plan.slow)
			usleep(SLOW_US);
		if (epoll_wait(epoll_fd, &ready, 1, sleeps ? -1 : 0) != 1)
			continue;
		if (ready.data.fd == STDIN_FILENO && !execute_command())
			return;
		if (ready.data.fd != STDIN_FILENO && sleeps)
			count_wakeup();
	}
}

static struct eal_args read_options(int argc, char **argv, struct fabric *fabric)
{
	uint64_t longest = WEFT_MAX_MESSAGE;
	uint64_t count = INT64_MAX;
	const struct cli_option table[] = {
		{"--depth", .count = &plan.depth, .min = 1, .max = MOST_DEPTH},
		{"--longest", .size = &longest, .max = WEFT_MAX_MESSAGE},
		{"--count", .count64 = &count, .min = 1, .max = UINT32_MAX},
		{"--deadline", .ms = &plan.deadline_ms, .min = 1, .max = UINT32_MAX},
		{"--key", .count64 = &plan.key, .min = 1, .max = INT64_MAX},
		{"--pool", .size = &fabric->opts.pool_max_bytes, .min = 1, .max = FABRIC_MAX_BYTES},
		{"--only-puts", .flag = &plan.only_puts},
		{"--only-gets", .flag = &plan.only_gets},
		{"--paused", .flag = &plan.paused},
		{0},
	};
	struct cli cli = {.help = help, .max_operands = MOST_TARGETS};

	cli_add(&cli, table);
	fabric_add_options(&cli, fabric);
	const struct eal_args eal = cli_parse(&cli, argc, argv);

	for (; cli.operands[plan.target_count] != NULL; plan.target_count++)
		plan.targets[plan.target_count].nid = cli_nid(cli.operands[plan.target_count]);
	plan.longest = (uint32_t)longest;
	plan.count = (json_int_t)count;
	return eal;
}

int main(int argc, char **argv)
{
	struct fabric fabric = {0};
	const struct eal_args eal = read_options(argc, argv, &fabric);
	struct weft_engine_opts opts;
	struct weft_engine *engine;
	struct weft_error error;

	opts = fabric_engine_opts(&fabric);
	opts.on_event = on_event;
	if (startup_eal(eal, &error) != 0 || startup_engine(eal, opts, &engine, &error) != 0) {
		say("%s", error.text);
		return EXIT_FAILURE;
	}
	worker = weft_engine_worker(engine, 0);
	if (!plan.target_count)
		begin_serving(engine);
	report(false);
	loop();
	/* Release the quarantined buffers now, because destroying the engine frees the pool. */
	counts.corrupt += payload_release_quarantined(worker);
	plan.is_ending = true;
	weft_engine_destroy(engine, 0);
	if (counts.corrupt || counts.started != counts.ended)
		say("%lld corrupt, %lld without an end", counts.corrupt,
		    counts.started - counts.ended);
	return counts.corrupt || counts.started != counts.ended;
}
