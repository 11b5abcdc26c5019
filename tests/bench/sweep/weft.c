/* The sweep on weft: one weft_put() for each message, into one entry that covers the sink. */
#include "library.h"

#include <stdio.h>
#include <unistd.h>

#include <weft/weft.h>

static struct weft_worker *worker;
static struct weft_process peer;

static void on_event(struct weft_worker *here, const struct weft_event *event, void *arg)
{
	(void)here;
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		side.arrived[event->user_data] = true;
		peer = event->peer; /* the client does not listen, so this tells the server its name
		                     */
	} else if (event->type == WEFT_EVENT_PUT_DONE) {
		side.source_is_free[event->cookie] = true;
	} else {
		return;
	}
	require(event->status == 0, "cannot finish a PUT");
}

const char *library_open(void)
{
	struct weft_nid nid;
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .nids = &nid,
	                                      .nid_count = !side.is_client,
	                                      .workers = 1,
	                                      .on_event = on_event,
	                                      .port = side.port};
	struct weft_entry entry = {.size = sizeof(entry),
	                           .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
	                           .length = BUFFER_BYTES};
	struct weft_engine *engine;
	struct weft_error error = {""};
	char text[WEFT_NID_TEXT] = "127.0.0.1@tcp";

	if (!side.on_tcp)
		(void)snprintf(text, sizeof(text), "%d@shm", (int)getpid());
	require(weft_nid_parse(text, &nid, &error) == 0 &&
	                weft_engine_create(&opts, &engine, &error) == 0,
	        error.text);
	worker = weft_engine_worker(engine, 0);
	if (!side.source) {
		void *memory;

		require(weft_region_alloc(engine, 2 * BUFFER_BYTES, &memory, &error) == 0,
		        error.text);
		side.source = memory;
		side.sink = side.source + BUFFER_BYTES;
	}
	entry.addr = side.sink;
	require(weft_post(worker, &entry, NULL) == 0, "cannot post an entry");
	swap_with_peer(&nid, &peer.nid, sizeof(nid));
	return weft_version();
}

void library_expect(uint32_t slot, uint32_t offset, uint32_t length)
{
	(void)slot;
	(void)offset;
	(void)length;
}

void library_send(uint32_t slot, uint32_t offset, uint32_t length)
{
	const struct weft_op op = {.size = sizeof(op),
	                           .target = peer,
	                           .offset = offset,
	                           .user_data = slot,
	                           .cookie = slot,
	                           .addr = side.source + offset,
	                           .length = length};

	require(weft_put(worker, &op, NULL) == 0, "cannot start a PUT");
}

void library_poll(void)
{
	weft_poll(worker, 64);
}
