/*
 * An RPC client in an epoll loop of its own: writes one block to rpc_server.c on each tick of a
 * timer. The timer stands for the descriptors that a real gateway watches.
 *
 * Usage: rpc_client NID
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <weft/rpc.h>

enum {
	STORE_SERVICE = 1,
	BLOCKS = 3,
	BLOCK_SIZE = 65536,
	TICK_NS = 1000000
};

static char blocks[BLOCKS][BLOCK_SIZE];
static uint32_t started, written;

static void check(int status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", what, strerror(-status));
		exit(1);
	}
}

static void on_written(const struct weft_outcome *outcome, void *arg)
{
	(void)arg;
	check(outcome->status, "the call failed");
	check(outcome->result, "the server refused the write");
	written++;
}

static void write_block(struct weft_client *client, uint32_t index)
{
	const struct weft_call call = {
		.size = sizeof(call),
		.flags = WEFT_CALL_RETRY, /* writing a block twice does no harm */
		.conflicts = WEFT_CONFLICTS_KEY,
		.key = index,
		.request = &index,
		.request_length = sizeof(index),
		.data = blocks[index],
		.data_length = BLOCK_SIZE,
		.done = on_written,
	};

	snprintf(blocks[index], BLOCK_SIZE, "data %u", index);
	check(weft_call_start(client, &call, NULL), "weft_call_start");
}

static void watch(int epoll_fd, int fd)
{
	struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

	check(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0, "epoll_ctl");
}

int main(int argc, char **argv)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_client_opts client_opts = {.size = sizeof(client_opts),
	                                       .service = STORE_SERVICE};
	struct weft_engine *engine;
	struct weft_client *client;
	struct weft_error error;

	if (argc != 2) {
		fprintf(stderr, "usage: rpc_client NID\n");
		return 2;
	}
	if (weft_nid_parse(argv[1], &client_opts.server.nid, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}

	struct weft_worker *worker = weft_engine_worker(engine, 0);
	const int epoll_fd = epoll_create1(0);
	const int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);

	check(weft_client_open(worker, &client_opts, &client), "weft_client_open");
	watch(epoll_fd, timer_fd);
	watch(epoll_fd, weft_worker_fd(worker));
	timerfd_settime(timer_fd, 0, &(struct itimerspec){{0, TICK_NS}, {0, TICK_NS}}, NULL);

	while (written < BLOCKS) {
		struct epoll_event ready;
		uint64_t ticks;
		const bool had_work = read(timer_fd, &ticks, sizeof(ticks)) > 0 && started < BLOCKS;

		if (had_work)
			write_block(client, started++);
		check(weft_poll(worker, 64), "weft_poll");
		/* weft_rest() is like weft_arm(), but stays awake for a moment after any work. */
		epoll_wait(epoll_fd, &ready, 1, weft_rest(worker, had_work) == 0 ? -1 : 0);
	}
	printf("client: wrote %u blocks\n", written);
	weft_engine_destroy(engine, 1000);
	return 0;
}
