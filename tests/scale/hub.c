/*
 * The measuring process of the scale benchmark. Its PUTs ask for ACKs, and it answers each command
 * with one number.
 *
 *   connect FIRST PEERS           send one PUT to each peer
 *   stream FIRST PEERS DEPTH MS   keep DEPTH 8-byte PUTs in flight, round-robin; print ns per PUT
 *   ping FIRST BULK MS            send 64 bytes at a time beside BULK 1 MiB PUTs; print p99 in ns
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "perf/samples.h"
#include "perf/ticks.h"
#include "tests/scale/node.h"

#define MOST_OPS   131072U
#define MOST_PEERS 2048U
#define MS_NS      UINT64_C(1000000)

enum kind {
	SHORT,
	BULK,
};

static struct weft_worker *worker;
static struct weft_nid nids[MOST_PEERS];
static uint64_t open_ops[2];
static uint64_t ended[2];
static void *source;

static void on_event(struct weft_worker *own, const struct weft_event *event, void *arg)
{
	(void)own;
	(void)arg;
	if (event->type != WEFT_EVENT_PUT_DONE)
		return;
	if (event->status) {
		say("a PUT failed: %s", strerror(-event->status));
		exit(EXIT_FAILURE);
	}
	open_ops[event->cookie]--;
	ended[event->cookie]++;
}

static void put(uint32_t peer, uint32_t length, uint64_t user_data)
{
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = WEFT_OP_ACK,
	                           .target.nid = nids[peer % MOST_PEERS],
	                           .portal = PORTAL,
	                           .user_data = user_data,
	                           .cookie = length == WEFT_MAX_MESSAGE ? BULK : SHORT,
	                           .addr = source,
	                           .length = length};

	if (weft_put(worker, &op, NULL) != 0)
		abort();
	open_ops[op.cookie]++;
}

static void drain(void)
{
	while (open_ops[SHORT] || open_ops[BULK])
		weft_wait(worker, 256, WEFT_FOREVER);
}

static double connect_all(uint32_t first, uint32_t peers)
{
	for (uint32_t i = 0; i < peers; i++) {
		put(first + i, 8, 0);
		drain();
	}
	return peers;
}

static double stream(uint32_t first, uint32_t peers, uint32_t depth, uint32_t ms)
{
	uint64_t start_ns = 0;
	uint32_t next = 0;

	/* The first round is an untimed warm-up, which wakes the peers and fills the window. */
	for (uint32_t round = 0; round < 2; round++) {
		start_ns = monotonic_ns();
		ended[SHORT] = 0;
		while (monotonic_ns() - start_ns < ms * MS_NS / (round ? 1 : 4)) {
			for (uint32_t polls = 0; polls < 16; polls++) {
				for (; open_ops[SHORT] < depth;
				     next = next + 1 == peers ? 0 : next + 1)
					put(first + next, 8, MEASURED);
				weft_poll(worker, 256);
			}
		}
	}
	const double each_ns = (double)(monotonic_ns() - start_ns) / (double)ended[SHORT];

	drain();
	return each_ns;
}

static double ping(uint32_t peer, uint32_t bulk, uint32_t ms)
{
	struct samples *samples = samples_create();

	(void)stream(peer, 1, 1, 8);
	for (const uint64_t end_ns = monotonic_ns() + ms * MS_NS; monotonic_ns() < end_ns;) {
		const uint64_t start_ns = monotonic_ns();

		put(peer, 64, MEASURED);
		while (open_ops[SHORT]) {
			while (open_ops[BULK] < bulk)
				put(peer, WEFT_MAX_MESSAGE, MEASURED);
			weft_poll(worker, 256);
		}
		samples_add(samples, monotonic_ns() - start_ns);
	}
	drain();
	const double p99 = samples_summarize(samples, 1).p99;

	samples_destroy(samples);
	return p99;
}

static double execute(char *line)
{
	const char *command = strsep(&line, " ");
	uint32_t numbers[4] = {0};

	for (size_t i = 0; i < ARRAY_SIZE(numbers) && line; i++)
		numbers[i] = (uint32_t)strtoul(strsep(&line, " "), NULL, 10);
	if (strcmp(command, "connect") == 0)
		return connect_all(numbers[0], numbers[1]);
	if (strcmp(command, "stream") == 0)
		return stream(numbers[0], numbers[1], numbers[2], numbers[3]);
	return ping(numbers[0], numbers[1], numbers[2]);
}

int hub_main(bool listens)
{
	uint64_t never_busy = 0;
	struct weft_engine *engine;
	char line[128];

	for (uint32_t i = 0; i < MOST_PEERS; i++)
		nids[i] = nid_of(i);
	engine = engine_start((struct weft_engine_opts){.nids = nids,
	                                                .nid_count = listens,
	                                                .on_event = on_event,
	                                                .max_ops = MOST_OPS,
	                                                .max_peer_ops = MOST_OPS});
	worker = weft_engine_worker(engine, 0);
	post_sink(worker, 0);
	if (weft_buf_alloc(worker, WEFT_MAX_MESSAGE, &source) != 0)
		abort();
	puts("ready");
	for (;;) {
		serve_until_command(&engine, 1, &never_busy);
		if (!fgets(line, sizeof(line), stdin))
			return EXIT_SUCCESS;
		printf("%.1f\n", execute(line));
	}
}
