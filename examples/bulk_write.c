/*
 * A bulk write as Lustre does it: the client posts a block and sends a short request, and the store
 * fetches the block with GET when it has room. Both engines run in this one process.
 *
 * Usage: bulk_write
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft/weft.h>

enum {
	REQUESTS,
	BLOCKS
}; /* portals */

/* Tells the store which match bits to GET the block from. */
static struct request {
	uint64_t bits;
	uint64_t length;
} sent, received;
static char disk[65536];
static int stored;

static void check(int status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s\n", what, weft_status_text(status));
		exit(1);
	}
}

static void on_store_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED && event->length == sizeof(received) &&
	    received.length <= sizeof(disk)) {
		const struct weft_op fetch = {.size = sizeof(fetch),
		                              .target = event->peer,
		                              .portal = BLOCKS,
		                              .match_bits = received.bits,
		                              .addr = disk,
		                              .length = received.length};

		check(weft_get(worker, &fetch, NULL), "weft_get");
	} else if (event->type == WEFT_EVENT_GET_DONE) {
		check(event->status, "fetching");
		printf("stored %u bytes: %.5s\n", event->length, disk);
		stored = 1;
	}
}

static void on_client_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_DONE)
		check(event->status, "requesting");
	else if (event->flags & WEFT_EVENT_FINAL) /* the block's entry has ended */
		check(weft_buf_free(worker, (void *)(uintptr_t)event->cookie), "weft_buf_free");
}

static struct weft_engine *start(const struct weft_nid *nid, weft_event_fn *on_event)
{
	const struct weft_engine_opts opts = {
		.size = sizeof(opts), .nids = nid, .nid_count = nid != NULL, .on_event = on_event};
	struct weft_engine *engine;
	struct weft_error error;

	if (weft_engine_create(&opts, &engine, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		exit(1);
	}
	return engine;
}

static void write_block(struct weft_worker *worker, struct weft_nid store)
{
	void *block;

	check(weft_buf_alloc(worker, sizeof(disk), &block), "weft_buf_alloc");
	memset(block, 0, sizeof(disk));
	memcpy(block, "hello", sizeof("hello"));
	sent = (struct request){.bits = weft_unique_bits(worker), .length = sizeof(disk)};

	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_GET | WEFT_ENTRY_AUTO_UNLINK,
	                                 .portal = BLOCKS,
	                                 .match_bits = sent.bits,
	                                 .threshold = 1,
	                                 .addr = block,
	                                 .length = sent.length,
	                                 .cookie = (uintptr_t)block,
	                                 .timeout_ms = 30000};
	const struct weft_op op = {.size = sizeof(op),
	                           .target.nid = store,
	                           .portal = REQUESTS,
	                           .addr = &sent,
	                           .length = sizeof(sent)};

	check(weft_post(worker, &entry, NULL), "weft_post");
	check(weft_put(worker, &op, NULL), "weft_put");
}

int main(void)
{
	/* One request buffer holds one request at a time. A real service posts many. */
	const struct weft_entry inbox = {.size = sizeof(inbox),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
	                                 .portal = REQUESTS,
	                                 .addr = &received,
	                                 .length = sizeof(received)};
	struct weft_nid nid;

	check(weft_nid_parse("7@shm", &nid, NULL), "weft_nid_parse");

	struct weft_engine *store = start(&nid, on_store_event);
	struct weft_engine *client = start(NULL, on_client_event);

	check(weft_post(weft_engine_worker(store, 0), &inbox, NULL), "weft_post");
	write_block(weft_engine_worker(client, 0), nid);
	while (!stored) {
		check(weft_poll(weft_engine_worker(store, 0), 64), "weft_poll");
		check(weft_poll(weft_engine_worker(client, 0), 64), "weft_poll");
	}
	weft_engine_destroy(client, 1000);
	weft_engine_destroy(store, 1000);
	return 0;
}
