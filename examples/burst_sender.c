/*
 * Sends many small PUTs to put_get_server.c in bursts, and handles back-pressure.
 *
 * Usage: burst_sender NID
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

enum {
	PORTAL = 1,
	MATCH_BITS = 42,
	MESSAGES = 100000,
	BURST = 32
};

/* Each PUT has its own source, because a source must not change until its final event. */
static uint64_t payloads[MESSAGES];
static uint32_t started, finished;

static void check(int status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", what, weft_status_text(status));
		exit(1);
	}
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker, (void)arg;
	if (event->type == WEFT_EVENT_PUT_DONE) {
		check(event->status, "a PUT failed");
		finished++;
	}
}

/* Starts PUTs until all are started or weft applies back-pressure. */
static void send_bursts(struct weft_worker *worker, struct weft_nid server)
{
	while (started < MESSAGES) {
		const uint32_t count = MESSAGES - started < BURST ? MESSAGES - started : BURST;
		struct weft_op ops[BURST];

		for (uint32_t i = 0; i < count; i++) {
			ops[i] = (struct weft_op){
				.size = sizeof(ops[i]),
				.target.nid = server,
				.portal = PORTAL,
				.match_bits = MATCH_BITS,
				.addr = &payloads[started + i],
				.length = sizeof(payloads[0]),
			};
		}
		const int accepted = weft_put_burst(worker, ops, count, NULL);

		if (accepted == -EAGAIN)
			return; /* WEFT_EVENT_CAN_SEND follows when there is room again */
		check(accepted, "weft_put_burst");
		started += (uint32_t)accepted; /* may be less than count */
	}
}

int main(int argc, char **argv)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts), .on_event = on_event};
	struct weft_engine *engine;
	struct weft_error error;
	struct weft_nid server;

	if (argc != 2) {
		fprintf(stderr, "usage: burst_sender NID\n");
		return 2;
	}
	if (weft_nid_parse(argv[1], &server, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}
	for (uint32_t i = 0; i < MESSAGES; i++)
		payloads[i] = i;

	struct weft_worker *worker = weft_engine_worker(engine, 0);

	while (finished < MESSAGES) {
		send_bursts(worker, server);
		check(weft_wait(worker, 256, WEFT_FOREVER), "weft_wait");
	}
	printf("client: sent %u messages\n", finished);
	weft_engine_destroy(engine, 1000);
	return 0;
}
