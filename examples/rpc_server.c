/*
 * An RPC server in an epoll loop of its own: stores the blocks that rpc_client.c writes.
 * The loop also watches a signalfd, and ends on SIGINT or SIGTERM.
 *
 * Usage: rpc_server NID
 */
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <weft/rpc.h>

enum {
	STORE_SERVICE = 1,
	BLOCKS = 3,
	BLOCK_SIZE = 65536
};

static char disk[BLOCKS][BLOCK_SIZE];

static void check(int status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", what, strerror(-status));
		exit(1);
	}
}

static void on_pulled(int status, void *arg)
{
	struct weft_request *request = arg;
	const uint32_t *index = request->bytes;

	if (status == 0)
		printf("server: block %u now holds \"%.32s\"\n", *index, disk[*index]);
	weft_request_reply(request, status, NULL, 0, NULL, NULL);
}

/* A request is a block number. The block's data stays at the client until it is pulled. */
static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const uint32_t *index = request->bytes;

	(void)worker, (void)arg;
	if (request->length != sizeof(*index) || *index >= BLOCKS ||
	    weft_request_pull(request, disk[*index], BLOCK_SIZE, on_pulled, request) < 0)
		weft_request_reply(request, -EINVAL, NULL, 0, NULL, NULL);
}

static void watch(int epoll_fd, int fd)
{
	struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};

	check(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0, "epoll_ctl");
}

static int open_signal_fd(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, 0);
}

int main(int argc, char **argv)
{
	const int epoll_fd = epoll_create1(0), signal_fd = open_signal_fd();
	struct weft_nid nid;
	const struct weft_engine_opts opts = {.size = sizeof(opts), .nids = &nid, .nid_count = 1};
	const struct weft_service_opts service = {
		.size = sizeof(service),
		.service = STORE_SERVICE,
		.on_request = on_request,
	};
	struct weft_engine *engine;
	struct weft_error error;

	if (argc != 2) {
		fprintf(stderr, "usage: rpc_server NID\n");
		return 2;
	}
	if (weft_nid_parse(argv[1], &nid, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}

	struct weft_worker *worker = weft_engine_worker(engine, 0);

	check(weft_service_open(worker, &service), "weft_service_open");
	watch(epoll_fd, signal_fd);
	watch(epoll_fd, weft_worker_fd(worker));
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("server: ready on %s\n", argv[1]);

	for (bool stop = false; !stop;) {
		struct epoll_event ready[2];

		check(weft_poll(worker, 64), "weft_poll");
		/* weft_arm() must be the last weft call before sleeping. Zero allows the sleep. */
		const int count = epoll_wait(epoll_fd, ready, 2, weft_arm(worker) == 0 ? -1 : 0);

		for (int i = 0; i < count; i++)
			stop |= ready[i].data.fd == signal_fd;
	}
	weft_service_close(worker, STORE_SERVICE);
	weft_engine_destroy(engine, 1000);
	return 0;
}
