/* An RPC client: opening and closing it, and failures that concern all of its calls. */
#include "engine/rpc/client.h"

#include <stdlib.h>
#include <sys/random.h>

#include "engine/abi/sized.h"
#include "engine/peer/peer.h"
#include "engine/peer/peer_ni.h"

#define DEFAULT_DEPTH 128U

void client_report_failure(struct weft_client *client, const struct channel *channel, int status)
{
	/* These come from this side, and say nothing about the server. */
	if (!status || status == -ECANCELED || status == -ECONNABORTED || status == -ESHUTDOWN)
		return;
	client->cause = status == -ETIMEDOUT ? -EHOSTDOWN : status;
	for (uint32_t i = 0; i < client->calls.touched; i++) {
		struct rpc_call *call = slab_at(&client->calls, i);
		const bool is_lost = call->may_run && call->loss && status == -EHOSTUNREACH;

		if (channel && call->channel != channel)
			continue;
		if (call->given.flags & WEFT_CALL_FAIL_FAST)
			call_abort(call, is_lost ? call->loss : client->cause);
		else if (is_lost && !(call->given.flags & WEFT_CALL_RETRY))
			call_abort(call, -ECONNRESET);
	}
}

void client_report_loss(struct weft_client *client, int status)
{
	if (status != -ECONNRESET && status != -ENOTCONN) {
		client_report_failure(client, NULL, status);
		return;
	}
	client->cause = status;
	for (uint32_t i = 0; i < client->calls.touched; i++)
		((struct rpc_call *)slab_at(&client->calls, i))->loss = status;
}

void client_lose_link(struct weft_client *client, struct weft_process neighbour, int status)
{
	const struct topology *topology = &client->worker->topology;
	const struct weft_process server = client->opts.server;
	const bool is_server = process_equal(neighbour, server) ||
	                       peer_has_nid(peer_find(client->worker, server), neighbour);
	bool had_calls = false;

	if (!is_server && !(routes_reach(topology, server.nid) && routes_use(topology, neighbour)))
		return;
	for (uint32_t i = 0; i < client->opts.server_workers; i++) {
		struct channel *channel = &client->channels[i];

		if (!channel->attempts)
			continue;
		had_calls = true;
		channel_end_session(channel);
		/* Repeat any hello now: it may be lost, or from a former primary NID. */
		channel_pause(channel, 0);
	}
	if (had_calls && is_server)
		client_report_loss(client, status);
}

bool client_is_busy(const struct weft_client *client)
{
	for (uint32_t i = 0; i < client->opts.server_workers; i++)
		list_for_each (node, &client->channels[i].sent)
			if (CONTAINER_OF(node, struct rpc_call, link)->state == CALL_OPEN)
				return true;
	return false;
}

static int read_options(struct weft_worker *worker, const struct weft_client_opts *given,
                        struct weft_client_opts *opts)
{
	const int status = worker->shutting_down ? -ESHUTDOWN : SIZED_READ(opts, given);
	struct peer_ni *peer_ni;

	if (status)
		return status;
	if (opts->server.reserved || opts->reserved)
		return -E2BIG;
	if (opts->depth > WEFT_RPC_MAX_DEPTH || opts->server_workers > WEFT_MAX_WORKERS ||
	    !opts->server.nid.value)
		return -EINVAL;
	if (!opts->depth)
		opts->depth = DEFAULT_DEPTH;
	if (!opts->server_workers)
		opts->server_workers = 1;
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
	client = rpc_attach(worker)
	                 ? calloc(1, sizeof(*client) + opts.server_workers * sizeof(struct channel))
	                 : NULL;
	if (!client)
		return -ENOMEM;
	/* Abandoned calls are limited by the attempts that the channels allow. */
	if (getrandom(&client->key, sizeof(client->key), 0) != sizeof(client->key) ||
	    slab_init(&client->calls, opts.depth + opts.server_workers * WEFT_RPC_MAX_DEPTH,
	              sizeof(struct rpc_call)) != 0) {
		free(client);
		return -ENOMEM;
	}
	client->worker = worker;
	client->opts = opts;
	client->unknown_since_ns = NEVER;
	list_init(&client->abandoned);
	list_init(&client->blocked);
	for (uint32_t i = 0; i < opts.server_workers; i++)
		channel_init(&client->channels[i], client);
	list_append(&rpc_of(worker)->clients, &client->link);
	*opened = client;
	return 0;
}

uint64_t weft_client_silence_ms(const struct weft_client *client)
{
	if (!client->awaits_reply && !client->open_calls)
		return 0;
	return (reactor_tick(&client->worker->reactor) - client->progress_ns) / NS_PER_MS;
}

void client_free(struct weft_client *client)
{
	for (uint32_t i = 0; i < client->opts.server_workers; i++) {
		timer_stop(&client->channels[i].pause_timer);
		timer_stop(&client->channels[i].probe_timer);
	}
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
	for (uint32_t i = 0; i < client->opts.server_workers; i++)
		if (client->channels[i].control_op.value || client->channels[i].control_entry.value)
			return false;
	return !client->calls.in_use;
}

void client_free_if_done(struct weft_client *client)
{
	if (UNLIKELY(client->closed) && is_done(client))
		worker_notify(client->worker, &client->free_msg, free_from_msg);
}

bool client_stop(struct weft_client *client)
{
	client->stopped = true;
	for (uint32_t i = 0; i < client->calls.touched; i++)
		call_abort(slab_at(&client->calls, i),
		           client->worker->shutting_down ? -ESHUTDOWN : -ECANCELED);
	for (uint32_t i = 0; i < client->opts.server_workers; i++) {
		struct channel *channel = &client->channels[i];

		channel->in_session = false;
		/* Only abandoned calls are left here. Their abandon messages may still be sent. */
		list_for_each (node, &channel->sent) {
			struct rpc_call *call = CONTAINER_OF(node, struct rpc_call, link);

			call->op.value = 0;
			attempt_end(call);
		}
		(void)weft_cancel(client->worker, channel->control_op);
		(void)weft_unlink(client->worker, channel->control_entry);
	}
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
