/*
 * A target: posts one buffer that any peer may write with PUT and read with GET.
 * put_get_client.c and burst_sender.c are its clients. Stop it with SIGINT or SIGTERM.
 *
 * Usage: put_get_server NID
 */
#include <signal.h>
#include <stdio.h>

#include <weft/weft.h>

enum {
	PORTAL = 1,
	MATCH_BITS = 42
};

static struct weft_engine *engine;
static char buffer[4096];
static unsigned put_count, get_count;

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker, (void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		put_count++;
	} else if (event->type == WEFT_EVENT_GET_SERVED) {
		get_count++;
	} else if (event->type == WEFT_EVENT_PEER_DOWN) {
		printf("server: a client left; %u PUT, %u GET so far\n", put_count, get_count);
		fflush(stdout);
	}
}

static void on_signal(int number)
{
	(void)number;
	/* NOLINTNEXTLINE(bugprone-signal-handler): weft.h allows this call in a signal handler. */
	weft_engine_stop(engine);
}

int main(int argc, char **argv)
{
	struct weft_nid nid;
	struct weft_error error;
	const struct weft_engine_opts opts = {
		.size = sizeof(opts),
		.nids = &nid,
		.nid_count = 1,
		.on_event = on_event,
	};

	if (argc != 2) {
		fprintf(stderr, "usage: put_get_server NID\n");
		return 2;
	}
	if (weft_nid_parse(argv[1], &nid, &error) < 0 ||
	    weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		return 1;
	}

	struct weft_worker *worker = weft_engine_worker(engine, 0);
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET,
		.portal = PORTAL,
		.match_bits = MATCH_BITS,
		.addr = buffer,
		.length = sizeof(buffer),
	};
	int status = weft_post(worker, &entry, NULL);

	if (status < 0) {
		fprintf(stderr, "weft_post: %s\n", weft_status_text(status));
		return 1;
	}
	signal(SIGINT, on_signal);
	signal(SIGTERM, on_signal);
	printf("server: ready on %s\n", argv[1]);
	fflush(stdout);

	/* weft_wait() calls on_event(), and returns -ESHUTDOWN after weft_engine_stop(). */
	while (status >= 0)
		status = weft_wait(worker, 64, WEFT_FOREVER);
	weft_engine_destroy(engine, 1000);
	return 0;
}
