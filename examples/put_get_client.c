/*
 * An initiator: writes a string into put_get_server's buffer with PUT, and reads it back with GET.
 *
 * Usage: put_get_client NID
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/weft.h>

enum {
	PORTAL = 1,
	MATCH_BITS = 42
};

static bool finished;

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
	if (event->type == WEFT_EVENT_PUT_DONE || event->type == WEFT_EVENT_GET_DONE) {
		check(event->status, "the operation failed");
		finished = true;
	}
}

/* The operation's memory belongs to weft until its final event, so wait for that event. */
static void wait_for_final_event(struct weft_worker *worker)
{
	for (finished = false; !finished;)
		check(weft_wait(worker, 64, WEFT_FOREVER), "weft_wait");
}

int main(int argc, char **argv)
{
	/* An engine that is given no NID does not listen. It only starts operations. */
	const struct weft_engine_opts opts = {.size = sizeof(opts), .on_event = on_event};
	struct weft_engine *engine;
	struct weft_error error;
	struct weft_nid server;

	if (argc != 2) {
		fprintf(stderr, "usage: put_get_client NID\n");
		return 2;
	}
	if (weft_nid_parse(argv[1], &server, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}

	struct weft_worker *worker = weft_engine_worker(engine, 0);
	char text[] = "hello, fabric", copy[sizeof(text)] = "";
	struct weft_op op = {
		.size = sizeof(op),
		.flags = WEFT_OP_ACK,
		.target.nid = server,
		.portal = PORTAL,
		.match_bits = MATCH_BITS,
		.addr = text,
		.length = sizeof(text),
	};

	check(weft_put(worker, &op, NULL), "weft_put");
	wait_for_final_event(worker);
	op.addr = copy;
	check(weft_get(worker, &op, NULL), "weft_get");
	wait_for_final_event(worker);

	printf("client: wrote \"%s\" and read back \"%.*s\"\n", text, (int)sizeof(copy), copy);
	weft_engine_destroy(engine, 1000);
	return 0;
}
