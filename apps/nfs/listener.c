/* Accepts clients, and checks them against --allow, --any-port and the limit on clients. */
#include "nfs/session.h"

#include <errno.h>
#include <unistd.h>

/* Less than PORT_COUNT, so that every client can get a source port toward a TCP server. */
#define MAX_CLIENTS 256U

static bool count_refusal(struct gateway *gateway)
{
	gateway->counts.refused++;
	return false;
}

static bool is_allowed(struct gateway *gateway, const struct client *client, const char *name)
{
	const struct access *const access = &gateway->access;
	const enum scheme scheme = gateway->options->listen.scheme;

	if (scheme != SCHEME_SHM && !allow_has(&access->allow, client)) {
		allow_log_refusal(client, &gateway->refusal_log);
		return count_refusal(gateway);
	}
	if (scheme != SCHEME_SHM && !access->any_port && client->port >= IPPORT_RESERVED) {
		say_limited(
			&gateway->refusal_log, "refused %s, whose port %u is not privileged; %s",
			name, client->port,
			scheme == SCHEME_TCP
				? "mount without noresvport, or add --any-port"
				: "Linux never uses one on RDMA, so add --any-port if you trust every user of that host");
		return count_refusal(gateway);
	}
	return true;
}

static bool admit_client(struct gateway *gateway, const struct client *client, const char *name)
{
	if (gateway->loop.drain_until_ms != 0 || !is_allowed(gateway, client, name))
		return false;
	if (gateway->loop.client_count < MAX_CLIENTS)
		return true;
	say_limited(&gateway->error_log,
	            "refused %s, since %u clients are connected; run another weft-nfs", name,
	            MAX_CLIENTS);
	return count_refusal(gateway);
}

static int accept_rdma(struct weft_worker *worker, struct weft_rpcrdma_conn *conn, void **arg)
{
	struct gateway *const gateway = *arg;
	struct weft_rpcrdma_info info = {.size = sizeof(info)};
	struct client client = {0};
	char name[INET6_ADDRSTRLEN] = "a client on shared memory";

	(void)worker;
	weft_rpcrdma_conn_info(conn, &info);
	if (gateway->options->listen.scheme == SCHEME_RDMA) {
		client = client_of_ipv4(htonl((uint32_t)info.peer.value), (uint16_t)info.peer_port);
		client_format(&client, name);
	}
	*arg = admit_client(gateway, &client, name)
	               ? session_open_for_rdma(gateway, conn, &client, name)
	               : NULL;
	return *arg != NULL ? 0 : -ECONNREFUSED;
}

void gateway_accept_tcp(struct loop *loop)
{
	struct gateway *const gateway = (struct gateway *)loop;
	struct client client;
	const int fd = listener_accept_client(&loop->listener, &client);
	char name[INET6_ADDRSTRLEN];

	if (fd == -EAGAIN)
		return;
	if (fd < 0) {
		say_limited(&gateway->error_log, "new clients wait: %s; raise ulimit -n",
		            strerror(-fd));
		loop_pause_listener(loop, true);
		return;
	}
	if (admit_client(gateway, &client, client_format(&client, name)))
		session_open_for_tcp(gateway, fd, &client, name);
	else
		close(fd);
}

struct new_access {
	struct gateway *gateway;
	struct access access;
};

static int apply_access(void *arg)
{
	const struct new_access *const change = arg;
	struct gateway *const gateway = change->gateway;

	gateway->access = change->access;
	list_for_each (node, &gateway->loop.clients) {
		struct session *const session = session_of(node);

		if (!is_allowed(gateway, &session->remote, session->client))
			session_close(session);
	}
	return 0;
}

bool gateway_reload(void *arg, struct weft_error *error)
{
	struct gateway *const gateway = arg;
	struct new_access change = {.gateway = gateway};

	if (!options_reload(gateway->options, &change.access, error))
		return false;
	worker_call_make(&gateway->loop.call, gateway->loop.worker, apply_access, &change);
	return true;
}

int gateway_listen(struct gateway *gateway, struct weft_error *error)
{
	const struct url *const url = &gateway->options->listen;
	struct weft_rpcrdma_opts opts = gateway_rdma_opts(gateway, url);

	if (url->scheme == SCHEME_TCP)
		return listener_open(&gateway->loop.listener, &url->address, error);
	opts.on_accept = accept_rdma;
	opts.arg = gateway;
	return weft_rpcrdma_listen(gateway->loop.engine, &opts, error);
}
