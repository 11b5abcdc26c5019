/*
 * What the machine can do with no library in the way: the limits that weft is measured against.
 * Prints one JSON object whose fields mean what they do in weft-perf's.
 */
#include "bench/protocol.h"
#include "common/cli.h"
#include "common/text.h"
#include "perf/samples.h"
#include "perf/ticks.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOTS        BENCH_MAX_DEPTH
#define RELEASE_STEP 64U /* slots that the rate test's receiver gives back at once */
#define HUGEPAGE     (2U << 20)
#define WARM_UP_NS   20000000U
#define LAST_MESSAGE UINT64_MAX

static const char help[] =
	"Usage: bare TEST SIZE DEPTH TIME CORE CORE\n"
	"\n"
	"  lat       ping-pong of 8 bytes through two rings of 64-byte slots\n"
	"  rate      a stream of 8-byte messages through one such ring\n"
	"  memcpy    SIZE bytes copied again and again by one process\n"
	"  tcp-lat   ping-pong of SIZE bytes through polled sockets on loopback\n"
	"  tcp-flow  a stream through them, with DEPTH messages of SIZE bytes in each call\n";

struct slot {
	alignas(64) _Atomic uint64_t number; /* the message's sequence number, from 1 */
	uint64_t payload;
};

struct ring {
	struct slot slots[SLOTS];
	alignas(128) _Atomic uint64_t released;
};

/* Each process has its own copy; only what the pointers lead to is shared. */
struct run {
	struct ring *forth;
	struct ring *back;
	uint8_t *sources;
	uint8_t *sink;
	uint64_t size;
	uint64_t depth;
	uint64_t sent;
	struct samples *samples;
	int near; /* the sender's socket */
	int far;
};

static _Noreturn void fail(const char *what)
{
	say("cannot %s: %s", what, strerror(errno));
	exit(EXIT_FAILURE);
}

/* Map shared memory, on hugepages if any are free, as weft does for its buffers. */
static void *map_shared(uint64_t bytes)
{
	const size_t length = (bytes / HUGEPAGE + 1) * HUGEPAGE;
	const int flags = MAP_SHARED | MAP_ANONYMOUS;
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_HUGETLB, -1, 0);

	if (memory == MAP_FAILED)
		memory = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, -1, 0);
	if (memory == MAP_FAILED)
		fail("map memory");
	return memset(memory, 0, length);
}

static void pin(const char *core)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(cli_size("CORE", core, CPU_SETSIZE - 1), &cores);
	if (sched_setaffinity(0, sizeof(cores), &cores) != 0)
		fail("run on that core");
}

static void ring_send(struct ring *ring, uint64_t number, uint64_t payload)
{
	struct slot *const slot = &ring->slots[number % SLOTS];

	slot->payload = payload;
	atomic_store_explicit(&slot->number, number, memory_order_release);
}

static uint64_t ring_receive(struct ring *ring, uint64_t number)
{
	struct slot *const slot = &ring->slots[number % SLOTS];

	/* Pairs with the release in ring_send(). */
	while (atomic_load_explicit(&slot->number, memory_order_acquire) != number)
		;
	return slot->payload;
}

static void ring_release(struct ring *ring, uint64_t number)
{
	atomic_store_explicit(&ring->released, number, memory_order_release);
}

/* Wait until at most @p in_flight of the messages sent are still held. */
static void await_release(const struct run *run, uint64_t in_flight)
{
	/* Pairs with the release in ring_release(). */
	while (atomic_load_explicit(&run->forth->released, memory_order_acquire) + in_flight <
	       run->sent)
		;
}

static void copy(const struct run *run, const uint8_t *source)
{
	memcpy(run->sink, source, run->size);
	/* Nobody reads the sink, so the compiler could otherwise drop the copy. */
	__asm__ volatile("" ::: "memory");
}

static void send_pings(struct run *run, uint64_t deadline)
{
	uint64_t last = ticks_now();

	ring_send(run->forth, ++run->sent, 0);
	while (last < deadline) {
		/* As in weft-perf, the clock is read while the next ping travels. */
		const uint64_t payload = ring_receive(run->back, run->sent);

		ring_send(run->forth, ++run->sent, payload);
		const uint64_t now = ticks_now();

		samples_add(run->samples, now - last);
		last = now;
	}
	ring_receive(run->back, run->sent);
}

static void echo_pings(const struct run *run)
{
	uint64_t payload;

	for (uint64_t n = 1; (payload = ring_receive(run->forth, n)) != LAST_MESSAGE; n++)
		ring_send(run->back, n, payload);
}

static void send_stream(struct run *run, uint64_t deadline)
{
	do {
		await_release(run, SLOTS / 2);
		for (uint32_t i = 0; i < SLOTS / 2; i++)
			ring_send(run->forth, ++run->sent, i);
	} while (ticks_now() < deadline);
	await_release(run, 0);
}

static void take_stream(const struct run *run)
{
	for (uint64_t n = 1; ring_receive(run->forth, n) != LAST_MESSAGE; n++) {
		if (n % RELEASE_STEP == 0)
			ring_release(run->forth, n);
	}
}

static void copy_alone(struct run *run, uint64_t deadline)
{
	do {
		for (uint64_t i = 0; i < run->depth; i++, run->sent++)
			copy(run, run->sources);
	} while (ticks_now() < deadline);
}

static void connect_sockets(struct run *run)
{
	struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct sockaddr *const any = (struct sockaddr *)&at;
	socklen_t length = sizeof(at);
	const int listener = socket(AF_INET, SOCK_STREAM, 0);
	const int on = 1;

	run->near = socket(AF_INET, SOCK_STREAM, 0);
	if (setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
	    setsockopt(run->near, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
	    bind(listener, any, length) != 0 || listen(listener, 1) != 0 ||
	    getsockname(listener, any, &length) != 0 || connect(run->near, any, length) != 0)
		fail("connect on loopback");
	run->far = accept(listener, NULL, NULL);
	if (run->far < 0)
		fail("accept on loopback");
	close(listener);
}

static void socket_send(int fd, const uint8_t *from, uint64_t length)
{
	for (uint64_t done = 0; done < length;) {
		const ssize_t sent =
			send(fd, from + done, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN)
			fail("send");
		done += sent > 0 ? (uint64_t)sent : 0;
	}
}

/* Receive exactly @p length bytes. Returns false at the end of the stream. */
static bool socket_receive(int fd, uint8_t *to, uint64_t length)
{
	for (uint64_t done = 0; done < length;) {
		const ssize_t received = recv(fd, to + done, length - done, MSG_DONTWAIT);

		if (received == 0 || (received < 0 && errno != EAGAIN))
			return false;
		done += received > 0 ? (uint64_t)received : 0;
	}
	return true;
}

static void send_socket_pings(struct run *run, uint64_t deadline)
{
	for (uint64_t last = ticks_now(); last < deadline; run->sent++) {
		socket_send(run->near, run->sources, run->size);
		if (!socket_receive(run->near, run->sources, run->size))
			fail("hear the echo");
		const uint64_t now = ticks_now();

		samples_add(run->samples, now - last);
		last = now;
	}
}

static void echo_socket_pings(const struct run *run)
{
	while (socket_receive(run->far, run->sink, run->size))
		socket_send(run->far, run->sink, run->size);
}

static void send_socket_stream(struct run *run, uint64_t deadline)
{
	int unsent = 0;

	for (; ticks_now() < deadline; run->sent += run->depth)
		socket_send(run->near, run->sources, run->depth * run->size);
	/* Waiting for the last acknowledgement too would measure the timer that delays it. */
	while (ioctl(run->near, SIOCOUTQNSD, &unsent) == 0 && unsent > 0)
		;
}

static void take_socket_stream(const struct run *run)
{
	while (socket_receive(run->far, run->sink, run->depth * run->size))
		;
}

static const char *const test_names[] = {"lat", "rate", "memcpy", "tcp-lat", "tcp-flow", NULL};

/* The tests, in the order of test_names. */
static const struct test {
	void (*send)(struct run *run, uint64_t deadline); /* returns once all is delivered */
	void (*receive)(const struct run *run);           /* NULL: there is no second process */
	bool on_sockets;
} tests[] = {
	{send_pings, echo_pings, false},
	{send_stream, take_stream, false},
	{copy_alone, NULL, false},
	{send_socket_pings, echo_socket_pings, true},
	{send_socket_stream, take_socket_stream, true},
};

static void start_receiver(const struct test *test, const struct run *run, const char *core)
{
	const pid_t parent = getpid();

	/* Pinned before the fork, so that a wrong core cannot leave the sender waiting. */
	pin(core);
	const pid_t child = fork();

	if (child < 0)
		fail("start the second process");
	if (child > 0)
		return;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
		test->receive(run);
	_exit(EXIT_SUCCESS);
}

static void send_for(const struct test *test, struct run *run, uint64_t ns)
{
	const uint64_t ticks = (uint64_t)((double)ns * ticks_per_ns());

	test->send(run, ticks_now() + ticks);
}

static void measure(const struct test *test, struct run *run, uint64_t ns)
{
	send_for(test, run, WARM_UP_NS);
	run->samples->listed_count = 0;
	memset(run->samples->counts, 0, sizeof(run->samples->counts));

	const uint64_t before = run->sent;
	const uint64_t start = monotonic_ns();

	send_for(test, run, ns);
	const double rate = (double)(run->sent - before) * 1e9 / (double)(monotonic_ns() - start);
	const struct summary half = samples_summarize(run->samples, 0.5 / ticks_per_ns());

	printf("{\"msgs_per_s\": %.1f, \"bytes_per_s\": %.1f", rate, rate * (double)run->size);
	if (test->send == send_pings || test->send == send_socket_pings)
		printf(", \"half_rtt_ns\": {\"p50\": %.2f, \"avg\": %.2f}", half.p50, half.avg);
	puts("}");
}

int main(int argc, char **argv)
{
	cli_begin(&argc, &argv, help);
	if (argc != 7)
		usage_error("give six arguments; see --help");
	const struct test *const test = &tests[cli_choice("the test", argv[1], test_names)];
	const uint64_t ns = cli_time("TIME", argv[4]);
	struct run run = {
		.size = cli_size("SIZE", argv[2], WEFT_MAX_TRANSFER),
		.depth = cli_count("DEPTH", argv[3], SLOTS),
		.forth = map_shared(sizeof(struct ring)),
		.back = map_shared(sizeof(struct ring)),
	};

	run.sources = map_shared(run.depth * run.size);
	run.sink = map_shared(test->on_sockets ? run.depth * run.size : run.size);
	if (test->on_sockets)
		connect_sockets(&run);
	if (test->receive != NULL)
		start_receiver(test, &run, argv[6]);
	pin(argv[5]);
	run.samples = samples_create();
	if (run.samples == NULL)
		fail("keep the samples");
	measure(test, &run, ns);
	samples_destroy(run.samples);
	if (test->on_sockets)
		shutdown(run.near, SHUT_WR);
	else
		ring_send(run.forth, run.sent + 1, LAST_MESSAGE);
	wait(NULL);
	return finish_output(EXIT_SUCCESS);
}
