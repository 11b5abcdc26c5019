/* A client and its session. */
#include "engine/rpc/client.h"

#include <stdlib.h>
#include <sys/random.h>

#include "engine/abi/sized.h"
#include "engine/peer/peer.h"
#include "engine/peer/peer_ni.h"

#define DEFAULT_DEPTH  128U
#define HELLO_EVERY_MS 250U
/* After a failure the engine paces its dials by itself. */
#define HELLO_AGAIN_MS 10U

void client_pause(struct weft_client *client, uint32_t ms)
{
	reactor_start_timer(&client->worker->reactor, &client->pause, ms);
}

static void hello_sent(struct listener *listener, const struct weft_event *event)
{
	struct weft_client *client = CONTAINER_OF(listener, struct weft_client, on_hello_sent);

	client->hello_op.value = 0;
	if (!client->in_session)
		client_pause(client, event->status ? HELLO_AGAIN_MS : HELLO_EVERY_MS);
	client_free_if_done(client);
}

static int await_welcome(struct weft_client *client, uint64_t bits)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK,
	                                 .source = client->opts.server,
	                                 .portal = WEFT_RPC_REPLY_PORTAL,
	                                 .threshold = 1,
	                                 .match_bits = bits,
	                                 .cookie = cookie_of(&client->on_welcome),
	                                 .addr = client->welcome,
	                                 .length = sizeof(client->welcome)};

	client->hello_bits = bits;
	return weft_post(client->worker, &entry, &client->welcome_entry);
}

static void welcomed(struct listener *listener, const struct weft_event *event)
{
	struct weft_client *client = CONTAINER_OF(listener, struct weft_client, on_welcome);

	/* It has been unlinked meanwhile, so the answer is no longer wanted. */
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	client->welcome_entry.value = 0;
	if (client->probing) {
		client->probing = false;
		if (!event->status)
			calls_refresh(client, client->welcome, event->length);
	} else if (!event->status && event->user_data >> 32 == VERDICT_BUSY && !client->stopped) {
		/* The server holds a later copy of the hello, and will answer it to the same bits.
		 */
		client_note_progress(client);
		(void)await_welcome(client, client->hello_bits);
	} else if (!event->status && event->length == SESSION_BYTES && !client->stopped) {
		client->session = session_name_load(client->welcome);
		client->sessions++;
		client->in_session = true;
		timer_stop(&client->pause);
		calls_take_back(client);
	}
	client_advance(client);
	client_free_if_done(client);
}

/* Any of its copies may be the one that is answered. */
static void ask(struct weft_client *client, uint32_t magic, uint32_t request_length,
                uint32_t data_length)
{
	const int status = client->welcome_entry.value
	                           ? 0
	                           : await_welcome(client, weft_unique_bits(client->worker));
	const struct weft_op op = {.size = sizeof(op),
	                           .target = client->opts.server,
	                           .portal = WEFT_RPC_REQUEST_PORTAL,
	                           .match_bits = client->opts.service,
	                           .user_data = client->hello_bits,
	                           .cookie = cookie_of(&client->on_hello_sent),
	                           .addr = client->hello,
	                           .length = data_offset(request_length) + data_length};

	store_le32(client->hello + HEAD_AT_MAGIC, magic);
	store_le32(client->hello + HEAD_AT_REQUEST_LENGTH, request_length);
	store_le32(client->hello + HEAD_AT_DATA_LENGTH, data_length);
	store_le32(client->hello + HEAD_AT_REPLY_ROOM, sizeof(client->welcome));
	client->probing = !status && magic == MAGIC_PROBE;
	session_name_store(client->hello + HEAD_AT_SESSION, client->session);
	if (status || weft_put(client->worker, &op, &client->hello_op) != 0)
		client_pause(client, HELLO_AGAIN_MS);
}

static void send_hello(struct weft_client *client)
{
	store_le64(client->hello + HEAD_BYTES, client->key);
	ask(client, MAGIC_HELLO, HELLO_KEY_BYTES, 0);
}

void client_advance(struct weft_client *client)
{
	if (client->stopped || timer_running(&client->pause))
		return;
	if (LIKELY(client->in_session))
		calls_send(client);
	else if (client->calls.in_use && !client->hello_op.value && !client->probing)
		send_hello(client);
}

static void end_pause(struct timer *timer)
{
	client_advance(CONTAINER_OF(timer, struct weft_client, pause));
}

void client_doubt(struct weft_client *client)
{
	if (!client->in_session)
		return;
	client->in_session = false;
	if (client->probing)
		(void)weft_unlink(client->worker, client->welcome_entry);
	client_pause(client, 0);
}

/* A new session would hold up every later call, so a slow one first gets a probe. */
static void check_patience(struct timer *timer)
{
	struct weft_client *client = CONTAINER_OF(timer, struct weft_client, patience);
	struct reactor *reactor = &client->worker->reactor;
	const uint64_t patience_ns = client->opts.patience_ms * NS_PER_MS;
	uint64_t waited_ns;

	if (list_empty(&client->sent) || !client->in_session)
		return;
	waited_ns = reactor->now_ns - calls_oldest_sent_ns(client);
	/* The probe gets its own time, however late this worker is. */
	if (waited_ns >= patience_ns &&
	    client->probed_ns > calls_oldest_sent_ns(client) + patience_ns / 2) {
		client_doubt(client);
	} else if (waited_ns >= patience_ns / 2) {
		client->probed_ns = reactor->now_ns + 1;
		if (!client->hello_op.value)
			ask(client, MAGIC_PROBE, 0, calls_list(client, client->hello + HEAD_BYTES));
		timer_start(&reactor->wheel, timer, reactor->now_ns + patience_ns / 2);
	} else {
		timer_start(&reactor->wheel, timer, reactor->now_ns + patience_ns / 2 - waited_ns);
	}
}

void client_lose_link(struct weft_client *client, struct weft_process neighbour)
{
	const struct topology *topology = &client->worker->topology;
	const struct weft_process server = client->opts.server;

	if (!list_empty(&client->sent) &&
	    (process_equal(neighbour, server) ||
	     peer_has_nid(peer_find(client->worker, server), neighbour) ||
	     (routes_reach(topology, server.nid) && routes_use(topology, neighbour)))) {
		client_doubt(client);
		/* An earlier hello may be lost too, or have arrived under a former primary NID. */
		client_pause(client, 0);
	}
}

static int read_options(struct weft_worker *worker, const struct weft_client_opts *given,
                        struct weft_client_opts *opts)
{
	const int status = worker->shutting_down ? -ESHUTDOWN : SIZED_READ(opts, given);
	struct peer_ni *peer_ni;

	if (status)
		return status;
	if (opts->server.reserved)
		return -E2BIG;
	if (opts->depth > WEFT_RPC_MAX_DEPTH || !opts->server.nid.value)
		return -EINVAL;
	if (!opts->depth)
		opts->depth = DEFAULT_DEPTH;
	if (!opts->patience_ms)
		opts->patience_ms = MAX_OF(worker->engine->opts.op_timeout_ms / 4, 1U);
	if (!opts->server.pid)
		opts->server.pid = WEFT_PID_LISTENER;
	return peer_ni_get(worker, opts->server, &peer_ni);
}

int weft_client_open(struct weft_worker *worker, const struct weft_client_opts *given,
                     struct weft_client **opened)
{
	struct weft_client_opts opts;
	struct weft_client *client;
	const int status = read_options(worker, given, &opts);

	if (status)
		return status;
	client = rpc_attach(worker) ? malloc(sizeof(*client)) : NULL;
	if (!client)
		return -ENOMEM;
	*client = (struct weft_client){.worker = worker,
	                               .opts = opts,
	                               .on_hello_sent = {hello_sent},
	                               .on_welcome = {welcomed}};
	if (getrandom(&client->key, sizeof(client->key), 0) != sizeof(client->key) ||
	    slab_init(&client->calls, opts.depth, call_size()) != 0) {
		free(client);
		return -ENOMEM;
	}
	list_init(&client->queued);
	list_init(&client->sent);
	timer_init(&client->pause, end_pause);
	timer_init(&client->patience, check_patience);
	list_append(&rpc_of(worker)->clients, &client->link);
	*opened = client;
	return 0;
}

uint64_t weft_client_silence_ms(const struct weft_client *client)
{
	if (!client->is_unanswered && !client->calls.in_use)
		return 0;
	return (reactor_tick(&client->worker->reactor) - client->progress_ns) / NS_PER_MS;
}

void client_free(struct weft_client *client)
{
	timer_stop(&client->pause);
	timer_stop(&client->patience);
	list_remove(&client->link);
	slab_fini(&client->calls);
	free(client);
}

static void free_from_msg(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	client_free(CONTAINER_OF(msg, struct weft_client, freeing.msg));
}

static bool is_done(const struct weft_client *client)
{
	return !client->calls.in_use && !client->hello_op.value && !client->welcome_entry.value;
}

void client_free_if_done(struct weft_client *client)
{
	if (UNLIKELY(client->closed) && is_done(client))
		worker_notify(client->worker, &client->freeing, free_from_msg);
}

bool client_stop(struct weft_client *client)
{
	client->stopped = true;
	client->in_session = false;
	calls_cancel(client, client->worker->shutting_down ? -ESHUTDOWN : -ECANCELED);
	(void)weft_cancel(client->worker, client->hello_op);
	(void)weft_unlink(client->worker, client->welcome_entry);
	return !is_done(client) || client->closed;
}

void weft_client_close(struct weft_client *client)
{
	if (!client)
		return;
	client->closed = true;
	(void)client_stop(client);
	client_free_if_done(client);
}
