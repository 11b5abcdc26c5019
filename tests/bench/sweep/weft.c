/* The sweep on weft: one weft_put() for each message, into an entry that covers the sink. */
#include "library.h"

#include <stdio.h>
#include <unistd.h>

#include <weft/weft.h>

static struct weft_worker *workers[WAYS];
static uint32_t worker_count;

/* How the message in each slot is sent. */
static struct route {
	struct weft_worker *worker;
	struct weft_process target;
	uint32_t portal;
} routes[SLOTS];

static void on_event(struct weft_worker *here, const struct weft_event *event, void *arg)
{
	(void)here;
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED) {
		side.arrived[event->user_data] = true;
		/* The client does not listen, so the server learns its name from its messages. */
		routes[event->user_data].target = event->peer;
	} else if (event->type == WEFT_EVENT_PUT_DONE) {
		side.source_is_free[event->cookie] = true;
	} else {
		return;
	}
	require(event->status == 0, "cannot finish a PUT");
}

static struct weft_nid nid_of(uint32_t number)
{
	struct weft_error error = {""};
	struct weft_nid nid;
	char text[WEFT_NID_TEXT];

	if (side.on_tcp)
		(void)snprintf(text, sizeof(text), "127.0.0.%u@tcp", number + 1);
	else
		(void)snprintf(text, sizeof(text), "%u@shm", (uint32_t)getpid() * WAYS + number);
	require(weft_nid_parse(text, &nid, &error) == 0, error.text);
	return nid;
}

static struct weft_engine *create_engine(const struct weft_nid *nid)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .nids = nid,
	                                      .nid_count = !side.is_client,
	                                      .workers = 1,
	                                      .on_event = on_event,
	                                      .port = side.port};
	struct weft_engine *engine;
	struct weft_error error = {""};

	require(weft_engine_create(&opts, &engine, &error) == 0, error.text);
	return engine;
}

static uint8_t *allocate(struct weft_engine *engine)
{
	struct weft_error error = {""};
	void *memory;

	require(weft_region_alloc(engine, BUFFER_BYTES, &memory, &error) == 0, error.text);
	return memory;
}

const char *library_open(void)
{
	const uint32_t portals = side.variation == VARY_PORTALS ? WAYS : 1;
	struct weft_nid ours[WAYS] = {0};
	struct weft_nid theirs[WAYS];
	uint8_t *sources[WAYS];

	worker_count = side.is_client ? 1 : server_count();
	for (uint32_t i = 0; i < worker_count; i++) {
		ours[i] = nid_of(i);

		struct weft_engine *const engine = create_engine(&ours[i]);

		workers[i] = weft_engine_worker(engine, 0);
		sources[i] = side.plain_memory ? side.plain_memory : allocate(engine);
		if (!side.sink)
			side.sink = allocate(engine);

		struct weft_entry entry = {.size = sizeof(entry),
		                           .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
		                           .addr = side.sink,
		                           .length = BUFFER_BYTES};

		for (; entry.portal < portals; entry.portal++)
			require(weft_post(workers[i], &entry, NULL) == 0, "cannot post an entry");
	}
	swap_with_peer(ours, theirs, sizeof(ours));
	for (uint32_t slot = 0; slot < SLOTS; slot++) {
		routes[slot] = (struct route){.worker = workers[slot % worker_count],
		                              .target.nid = theirs[slot % server_count()],
		                              .portal = slot % portals};
		side.sources[slot] = sources[slot % worker_count];
	}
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
	                           .target = routes[slot].target,
	                           .portal = routes[slot].portal,
	                           .offset = offset,
	                           .user_data = slot,
	                           .cookie = slot,
	                           .addr = side.sources[slot] + offset,
	                           .length = length};

	require(weft_put(routes[slot].worker, &op, NULL) == 0, "cannot start a PUT");
}

void library_poll(void)
{
	for (uint32_t i = 0; i < worker_count; i++)
		weft_poll(workers[i], 64);
}
