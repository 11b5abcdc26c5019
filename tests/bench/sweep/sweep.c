/*
 * Times messages of new data between two processes. The sender fills each message, the receiver
 * checks every byte of it, and each message in flight has its own source and sink. This file is
 * built once with each library. It prints one JSON object for each test and size.
 */
#include "library.h"

#include "common/cli.h"
#include "common/text.h"
#include "perf/ticks.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define REPLY_BYTES 8U

static const char help[] =
	"Usage: sweep-LIBRARY shm|tcp own|plain VARY PORT TIME CORE CORE SIZE...\n"
	"\n"
	"For each SIZE, run two tests for about TIME each, from the library's own memory or from\n"
	"malloc()'s, and print the mean time of one message:\n"
	"\n"
	"  latency   each message is answered by one of the same size\n"
	"  stream    32 messages are answered by one of 8 bytes\n"
	"\n"
	"VARY says what changes from each message to the next:\n"
	"\n"
	"  nothing\n"
	"  sizes     SIZE, SIZE / 8 and SIZE / 64 take turns, but none is below 8 bytes\n"
	"  portals   four portals take turns\n"
	"  peers     four endpoints in the server's process take turns\n";

/* In each round the client sends `count` messages, and the server answers with one. */
struct batch {
	uint32_t size;
	uint32_t count;
	uint32_t reply_size;
	uint32_t rounds; /* zero tells the server to exit */
};

/* One direction of a batch. */
struct flow {
	uint32_t size;           /* of the longest message */
	uint32_t lengths[SLOTS]; /* of the message in each slot */
	uint64_t total;
	uint64_t done;
	uint64_t expected; /* for the receiver: how many it has told the library about */
};

struct side side;

void fail(const char *message)
{
	say("%s", message);
	exit(EXIT_FAILURE);
}

void swap_with_peer(const void *ours, void *theirs, size_t length)
{
	require(send(side.control, ours, length, MSG_NOSIGNAL) == (ssize_t)length &&
	                recv(side.control, theirs, length, 0) == (ssize_t)length,
	        "cannot reach the other process");
}

static struct flow flow_of(uint32_t size, uint64_t total)
{
	struct flow flow = {.size = size, .total = total};

	for (uint32_t slot = 0; slot < SLOTS; slot++)
		flow.lengths[slot] = side.variation == VARY_SIZES
		                             ? MAX_OF(size >> slot % 3 * 3, MIN_OF(size, 8U))
		                             : size;
	return flow;
}

static uint32_t offset_of(const struct flow *flow, uint64_t number)
{
	return (uint32_t)(number % SLOTS) * ROUND_UP(flow->size, CACHE_LINE);
}

/* 251 is prime, so a slot gets other bytes than it had the time before. */
static uint8_t byte_of(uint64_t number)
{
	return (uint8_t)(number % 251 + 1);
}

static void send_next(struct flow *flow)
{
	const uint32_t slot = flow->done % SLOTS;
	const uint32_t offset = offset_of(flow, flow->done);

	while (!side.source_is_free[slot])
		library_poll();
	side.source_is_free[slot] = false;
	memset(side.sources[slot] + offset, byte_of(flow->done++), flow->lengths[slot]);
	library_send(slot, offset, flow->lengths[slot]);
}

static void receive_next(struct flow *flow)
{
	const uint32_t slot = flow->done % SLOTS;
	const uint8_t *bytes = side.sink + offset_of(flow, flow->done);

	while (!side.arrived[slot])
		library_poll();
	side.arrived[slot] = false;
	require(bytes[0] == byte_of(flow->done++) &&
	                memcmp(bytes, bytes + 1, flow->lengths[slot] - 1) == 0,
	        "a message has wrong bytes");
}

/* Tell the library about the next messages, as far as there are free slots. */
static void expect_more(struct flow *flow)
{
	for (; flow->expected < MIN_OF(flow->done + SLOTS, flow->total); flow->expected++)
		library_expect(flow->expected % SLOTS, offset_of(flow, flow->expected),
		               flow->lengths[flow->expected % SLOTS]);
}

/* Send @p batch to the other process, and poll until it has sent one too. */
static struct batch synchronise(struct batch batch)
{
	ssize_t length;

	require(send(side.control, &batch, sizeof(batch), MSG_NOSIGNAL) > 0,
	        "cannot reach the peer");
	while ((length = recv(side.control, &batch, sizeof(batch), MSG_DONTWAIT)) < 0)
		library_poll();
	require(length == sizeof(batch), "cannot hear from the other process");
	return batch;
}

/* Both processes call this. Returns the nanoseconds that one round took. */
static double run_batch(struct batch batch)
{
	struct flow requests = flow_of(batch.size, (uint64_t)batch.rounds * batch.count);
	struct flow replies = flow_of(batch.reply_size, batch.rounds);
	struct flow *const incoming = side.is_client ? &replies : &requests;

	expect_more(incoming);
	synchronise(batch);

	const uint64_t start = monotonic_ns();

	for (uint32_t round = 0; round < batch.rounds; round++) {
		for (uint32_t i = 0; i < batch.count; i++)
			(side.is_client ? send_next : receive_next)(&requests);
		if (!side.is_client)
			send_next(&replies);
		/* Post receives while the peer is busy, so that they delay no message. */
		expect_more(incoming);
		if (side.is_client)
			receive_next(&replies);
	}

	const double round_ns = (double)(monotonic_ns() - start) / batch.rounds;

	for (uint32_t slot = 0; slot < SLOTS; slot++)
		while (!side.source_is_free[slot])
			library_poll();
	return round_ns;
}

static double order_batch(struct batch batch)
{
	synchronise(batch);
	return run_batch(batch);
}

/* The first batch touches every slot, the second estimates the speed, and the third is reported. */
static void measure(const char *test, struct batch batch, double ns, const char *version)
{
	double round_ns;

	batch.rounds = SLOTS / batch.count;
	round_ns = order_batch(batch);
	batch.rounds = (uint32_t)(ns / 4 / round_ns) + 1;
	round_ns = order_batch(batch);
	batch.rounds = (uint32_t)(ns / round_ns) + 2;
	round_ns = order_batch(batch);
	printf("{\"test\": \"%s\", \"size\": %u, \"ns\": %.2f, \"version\": \"%s\"}\n", test,
	       batch.size, round_ns / (batch.count == 1 ? 2 : batch.count), version);
}

static void start_both(const char *client_core, const char *server_core)
{
	const uint64_t cores[] = {cli_size("CORE", server_core, CPU_SETSIZE - 1),
	                          cli_size("CORE", client_core, CPU_SETSIZE - 1)};
	cpu_set_t allowed = {0};
	int pair[2];
	pid_t child;

	side.shared_file = memfd_create("sweep", 0);
	require(side.shared_file >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0,
	        "cannot make a socket");
	child = fork();
	require(child > 0 || (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0), "cannot fork");
	side.is_client = child > 0;
	side.control = pair[side.is_client];
	close(pair[!side.is_client]);
	CPU_SET(cores[side.is_client], &allowed);
	require(sched_setaffinity(0, sizeof(allowed), &allowed) == 0, "cannot run on that core");
}

int main(int argc, char **argv)
{
	cli_begin(&argc, &argv, help);
	if (argc < 9)
		usage_error("give at least eight arguments; see --help");
	side.on_tcp = cli_choice("the network", argv[1], (const char *[]){"shm", "tcp", NULL});
	side.variation = cli_choice("VARY", argv[3],
	                            (const char *[]){"nothing", "sizes", "portals", "peers", NULL});
	side.port = (uint16_t)cli_count("PORT", argv[4], UINT16_MAX);

	const bool plain =
		cli_choice("the memory", argv[2], (const char *[]){"own", "plain", NULL});
	const double ns = (double)cli_time("TIME", argv[5]);

	start_both(argv[6], argv[7]);
	if (plain) {
		side.plain_memory = aligned_alloc(CACHE_LINE, BUFFER_BYTES);
		side.sink = aligned_alloc(CACHE_LINE, BUFFER_BYTES);
		require(side.plain_memory && side.sink, "cannot allocate the buffers");
	}
	memset(side.source_is_free, true, sizeof(side.source_is_free));

	const char *const version = library_open();

	for (struct batch batch; !side.is_client;) {
		batch = synchronise((struct batch){0});
		if (!batch.rounds)
			_exit(EXIT_SUCCESS);
		run_batch(batch);
	}
	/* Long messages make a library connect, and map or register the buffers. */
	order_batch((struct batch){LONGEST, 1, LONGEST, 3 * SLOTS});
	for (int i = 8; i < argc; i++) {
		const uint32_t size = (uint32_t)cli_size("SIZE", argv[i], LONGEST);

		if (!size)
			usage_error("a SIZE cannot be 0; give 1 or more");
		measure("latency", (struct batch){size, 1, size, 0}, ns, version);
		measure("stream", (struct batch){size, SLOTS, REPLY_BYTES, 0}, ns, version);
	}
	synchronise((struct batch){0});
	/* The libraries are not closed, so skip their exit handlers and the leak check. */
	_exit(finish_output(EXIT_SUCCESS));
}
