/* An RPC client and its session: hellos that ask for a session, and probes for slow calls. */
#include "engine/rpc/client.h"

#include <stdlib.h>
#include <sys/random.h>

#include "engine/abi/sized.h"
#include "engine/peer/peer.h"
#include "engine/peer/peer_ni.h"

#define DEFAULT_DEPTH     128U
#define HELLO_INTERVAL_MS 250U
/* A failed hello is retried quickly, since the engine backs off its own connection attempts. */
#define HELLO_RETRY_MS 10U

void client_pause(struct weft_client *client, uint32_t ms)
{
	reactor_start_timer(&client->worker->reactor, &client->pause_timer, ms);
}

static void on_control_sent(struct rpc_handler *handler, const struct weft_event *event)
{
	struct weft_client *client = CONTAINER_OF(handler, struct weft_client, on_control_sent);

	client->control_op.value = 0;
	if (!client->in_session)
		client_pause(client, event->status ? HELLO_RETRY_MS : HELLO_INTERVAL_MS);
	client_free_if_done(client);
}

static int post_control_entry(struct weft_client *client, uint64_t bits)
{
	const struct weft_entry entry =
		client_entry(client, WEFT_ENTRY_PUT, bits, &client->on_control_reply,
	                     client->control_reply, sizeof(client->control_reply));

	client->control_bits = bits;
	return weft_post(client->worker, &entry, &client->control_entry);
}

/* Restart the wait of each call that a keepalive of @p length bytes lists. */
static void take_keepalive(struct weft_client *client, uint32_t length)
{
	for (uint32_t at = 0; at + sizeof(uint64_t) <= length; at += sizeof(uint64_t)) {
		list_for_each (node, &client->sent) {
			struct rpc_call *call = CONTAINER_OF(node, struct rpc_call, link);

			if (call->bits != load_le64(client->control_reply + at))
				continue;
			client_note_progress(client);
			call->sent_ns = client->worker->reactor.now_ns;
			list_remove(node);
			list_append(&client->sent, node);
			break;
		}
	}
}

static void on_control_reply(struct rpc_handler *handler, const struct weft_event *event)
{
	struct weft_client *client = CONTAINER_OF(handler, struct weft_client, on_control_reply);

	/* A non-final event means that the entry was unlinked meanwhile: ignore the reply. */
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	client->control_entry.value = 0;
	if (client->probing) {
		client->probing = false;
		if (!event->status)
			take_keepalive(client, event->length);
	} else if (!event->status && event->user_data >> 32 == REPLY_BUSY && !client->stopped) {
		/* The server will answer a later copy of the hello at the same match bits. */
		client_note_progress(client);
		(void)post_control_entry(client, client->control_bits);
	} else if (!event->status && event->length == SESSION_BYTES && !client->stopped) {
		memcpy(client->session, client->control_reply, SESSION_BYTES);
		client->sessions++;
		client->in_session = true;
		timer_stop(&client->pause_timer);
		calls_end_attempts(client);
	}
	client_advance(client);
	client_free_if_done(client);
}

/* Send a hello or a probe. Repeats share one reply entry, since any of them may be answered. */
static void send_control(struct weft_client *client, uint32_t magic, uint32_t request_length,
                         uint32_t data_length)
{
	const int status = client->control_entry.value
	                           ? 0
	                           : post_control_entry(client, weft_unique_bits(client->worker));
	struct weft_op op = client_op(client, client->control_bits, &client->on_control_sent);

	op.addr = client->control_request;
	op.length = data_offset(request_length) + data_length;
	store_le32(client->control_request + HEAD_AT_MAGIC, magic);
	store_le32(client->control_request + HEAD_AT_REQUEST_LENGTH, request_length);
	store_le32(client->control_request + HEAD_AT_DATA_LENGTH, data_length);
	store_le32(client->control_request + HEAD_AT_REPLY_ROOM, sizeof(client->control_reply));
	client->probing = !status && magic == MAGIC_PROBE;
	memcpy(client->control_request + HEAD_AT_SESSION, client->session, SESSION_BYTES);
	if (status || weft_put(client->worker, &op, &client->control_op) != 0)
		client_pause(client, HELLO_RETRY_MS);
}

static void send_probe(struct weft_client *client)
{
	uint32_t length = 0;

	list_for_each (node, &client->sent) {
		store_le64(client->control_request + HEAD_BYTES + length,
		           CONTAINER_OF(node, struct rpc_call, link)->bits);
		length += sizeof(uint64_t);
	}
	send_control(client, MAGIC_PROBE, 0, length);
}

void client_advance(struct weft_client *client)
{
	if (client->stopped || timer_running(&client->pause_timer))
		return;
	if (LIKELY(client->in_session)) {
		calls_send(client);
	} else if (client->calls.in_use && !client->control_op.value && !client->probing) {
		store_le64(client->control_request + HEAD_BYTES, client->key);
		send_control(client, MAGIC_HELLO, HELLO_KEY_BYTES, 0);
	}
}

static void end_pause(struct timer *timer)
{
	client_advance(CONTAINER_OF(timer, struct weft_client, pause_timer));
}

void client_end_session(struct weft_client *client)
{
	if (!client->in_session)
		return;
	client->in_session = false;
	if (client->probing)
		(void)weft_unlink(client->worker, client->control_entry);
	client_pause(client, 0);
}

/*
 * Probe when the oldest call has waited for half of `patience_ms`, and end the session after all of
 * it. The probe comes first because a change of session holds up every later call.
 */
static void check_slow_calls(struct timer *timer)
{
	struct weft_client *client = CONTAINER_OF(timer, struct weft_client, probe_timer);
	struct reactor *reactor = &client->worker->reactor;
	const uint64_t timeout_ns = client->opts.patience_ms * NS_PER_MS;
	uint64_t sent_ns;

	if (list_empty(&client->sent) || !client->in_session)
		return;
	sent_ns = LIST_FIRST_OF(&client->sent, struct rpc_call, link)->sent_ns;
	/* Give up only after a probe has had its time, even if this timer fires very late. */
	if (reactor->now_ns - sent_ns >= timeout_ns &&
	    client->probed_ns > sent_ns + timeout_ns / 2) {
		client_end_session(client);
	} else if (reactor->now_ns - sent_ns >= timeout_ns / 2) {
		client->probed_ns = reactor->now_ns + 1;
		if (!client->control_op.value)
			send_probe(client);
		timer_start(&reactor->wheel, timer, reactor->now_ns + timeout_ns / 2);
	} else {
		timer_start(&reactor->wheel, timer, sent_ns + timeout_ns / 2);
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
		client_end_session(client);
		/* Repeat any hello now: it may be lost, or from a former primary NID. */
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
	                               .on_control_sent = {on_control_sent},
	                               .on_control_reply = {on_control_reply}};
	if (getrandom(&client->key, sizeof(client->key), 0) != sizeof(client->key) ||
	    slab_init(&client->calls, opts.depth, sizeof(struct rpc_call)) != 0) {
		free(client);
		return -ENOMEM;
	}
	list_init(&client->queued);
	list_init(&client->sent);
	timer_init(&client->pause_timer, end_pause);
	timer_init(&client->probe_timer, check_slow_calls);
	list_append(&rpc_of(worker)->clients, &client->link);
	*opened = client;
	return 0;
}

uint64_t weft_client_silence_ms(const struct weft_client *client)
{
	if (!client->awaits_reply && !client->calls.in_use)
		return 0;
	return (reactor_tick(&client->worker->reactor) - client->progress_ns) / NS_PER_MS;
}

void client_free(struct weft_client *client)
{
	timer_stop(&client->pause_timer);
	timer_stop(&client->probe_timer);
	list_remove(&client->link);
	slab_fini(&client->calls);
	free(client);
}

static void free_from_msg(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	client_free(CONTAINER_OF(msg, struct weft_client, free_msg.msg));
}

static bool is_done(const struct weft_client *client)
{
	return !client->calls.in_use && !client->control_op.value && !client->control_entry.value;
}

void client_free_if_done(struct weft_client *client)
{
	if (UNLIKELY(client->closed) && is_done(client))
		worker_notify(client->worker, &client->free_msg, free_from_msg);
}

bool client_stop(struct weft_client *client)
{
	client->stopped = true;
	client->in_session = false;
	calls_cancel(client, client->worker->shutting_down ? -ESHUTDOWN : -ECANCELED);
	(void)weft_cancel(client->worker, client->control_op);
	(void)weft_unlink(client->worker, client->control_entry);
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
