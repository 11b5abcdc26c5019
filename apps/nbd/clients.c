/* Decides which clients get one of the gateway's slots, and which ones lose theirs. */
#include "common/node.h"
#include "nbd/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

/* File descriptors kept for the engine, to grow its pool and to reconnect to a target. */
#define SPARE_DESCRIPTORS      24U
#define DESCRIPTORS_PER_EXPORT 3U /* for each further export, which may need its own connection */

#define SILENT_MS 1000U /* a handshake this old is dropped if a new client needs its place */
#define SWEEP_MS  1000  /* how often the clients on TCP are checked for a dead host */

/* Whether the client may use some export, or is on the gateway's own list. Logs a refusal. */
static bool may_connect(struct gateway *gateway, const struct client *client)
{
	bool is_admitted = false;

	pthread_mutex_lock(&gateway->lock);
	const struct options *const options = gateway->options;

	for (uint32_t i = 0; i < options->offer_count && !is_admitted; i++)
		is_admitted = offer_admits(options, &options->offers[i], client);
	is_admitted = is_admitted || allow_has(&options->allow, client);
	pthread_mutex_unlock(&gateway->lock);
	if (!is_admitted)
		allow_log_refusal(client, &gateway->refusal_log);
	return is_admitted;
}

static void pause_accepting(struct nbd_worker *worker, int cause)
{
	struct gateway *const gateway = worker->gateway;
	const uint32_t count = atomic_load(&gateway->client_count);

	for (uint32_t i = 1; i < gateway->worker_count; i++)
		worker_notify(&gateway->workers[i], NOTICE_DROP_SILENT);
	/* The listener stays readable, so pause it until the next tick to avoid spinning. */
	loop_pause_listener(&worker->loop, true);
	if (count == MAX_CLIENTS)
		say_limited(&gateway->full_log,
		            "new clients wait, since %u are connected; close some", MAX_CLIENTS);
	else
		say_limited(&gateway->full_log,
		            "new clients wait, with %" PRIu32
		            " connected: %s; close some, or raise ulimit -n",
		            count, strerror(-cause));
}

void clients_accept(struct loop *loop)
{
	struct nbd_worker *const worker = (struct nbd_worker *)loop;
	struct gateway *const gateway = worker->gateway;
	struct client client;
	int rc = atomic_load(&gateway->client_count) < gateway->max_clients
	                 ? listener_accept_client(&loop->listener, &client)
	                 : -EMFILE;

	if (rc >= 0 && options_use_tcp(gateway->started)) {
		if (!may_connect(gateway, &client)) {
			close(rc);
			return;
		}
		socket_keep_alive(rc, fabric_peer_timeout_ms(&gateway->started->node->fabric));
	}
	if (rc >= 0)
		rc = connection_open(worker, rc, &client);
	if (rc != 0 && rc != -EAGAIN && !clients_drop_silent(worker))
		pause_accepting(worker, rc);
}

bool clients_drop_silent(struct nbd_worker *worker)
{
	list_for_each (node, &worker->loop.clients) {
		struct connection *const connection = connection_of(node);

		if (connection->phase != PHASE_TRANSMISSION && connection->hold_until_ms == 0 &&
		    clock_ms() - connection->accepted_ms >= SILENT_MS) {
			connection_abort(connection);
			return true;
		}
	}
	return false;
}

void clients_drop_vanished(struct nbd_worker *worker, uint64_t now_ms)
{
	const struct options *const started = worker->gateway->started;
	const uint32_t timeout_ms = fabric_peer_timeout_ms(&started->node->fabric);
	char name[INET6_ADDRSTRLEN];

	if (!options_use_tcp(started) || now_ms < worker->swept_ms + SWEEP_MS / 2)
		return;
	worker->swept_ms = now_ms;
	worker->loop.idle_tick_ms = SWEEP_MS;
	list_for_each (node, &worker->loop.clients) {
		struct connection *const connection = connection_of(node);

		if (connection->output_ended || !socket_drop_if_silent(connection->fd, timeout_ms))
			continue;
		say_limited(&worker->log,
		            "disconnected %s, whose host has not answered for the peer timeout",
		            client_format(&connection->client, name));
		connection_abort(connection);
	}
}

/* Returns why a connection may no longer use its export, or NULL if it may. */
static const char *find_exclusion(struct gateway *gateway, const struct connection *connection)
{
	const char *why = "the file no longer has that export";

	pthread_mutex_lock(&gateway->lock);
	const struct options *const options = gateway->options;

	for (uint32_t i = 0; i < options->offer_count; i++) {
		if (options->offers[i].export == connection->export)
			why = offer_admits(options, &options->offers[i], &connection->client)
			              ? NULL
			              : "its address is no longer allowed";
	}
	pthread_mutex_unlock(&gateway->lock);
	return why;
}

void clients_set_limit(struct gateway *gateway, uint32_t exports)
{
	const rlim_t taken = (rlim_t)gateway->own_descriptors + SPARE_DESCRIPTORS +
	                     (rlim_t)(MAX(exports, 1) - 1) * DESCRIPTORS_PER_EXPORT;
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	(void)getrlimit(RLIMIT_NOFILE, &limit);
	gateway->max_clients =
		limit.rlim_cur > taken ? (uint32_t)MIN(limit.rlim_cur - taken, MAX_CLIENTS) : 1;
}

int clients_drop_excluded(void *arg)
{
	struct nbd_worker *const worker = arg;

	list_for_each (node, &worker->loop.clients) {
		struct connection *const connection = connection_of(node);
		const char *const why = connection->export != NULL
		                                ? find_exclusion(worker->gateway, connection)
		                                : NULL;

		if (why == NULL)
			continue;
		say_limited(&worker->log, "disconnected a client of '%s', since %s",
		            connection->export->remote_name, why);
		connection_abort(connection);
	}
	return 0;
}
