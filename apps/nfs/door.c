#include "nfs/door.h"

#include "nfs/session.h"

#include <errno.h>
#include <unistd.h>

/* It is below the number of privileged ports that there are to dial from. */
#define MAX_CLIENTS 256U

static bool admits(struct gateway *gateway, const struct client *client, const char *name)
{
	const struct options *const options = gateway->options;
	const enum scheme scheme = options->listen.scheme;

	if (gateway->loop.drain_until_ms != 0)
		return false;
	if (scheme != SCHEME_SHM && !allow_has(&options->allow, client))
		complain(&gateway->strangers,
		         "refused %s, which is not allowed; to serve it, add --allow %s", name,
		         name);
	else if (scheme != SCHEME_SHM && !options->any_port && client->port >= IPPORT_RESERVED)
		complain(
			&gateway->strangers, "refused %s, whose port %u is not privileged; %s",
			name, client->port,
			scheme == SCHEME_TCP
				? "mount without noresvport, or add --any-port"
				: "Linux's never is on RDMA, so add --any-port if you trust every user of that host");
	else if (gateway->clients == MAX_CLIENTS)
		complain(&gateway->faults,
		         "refused %s, since %u clients are connected; run another weft-nfs", name,
		         MAX_CLIENTS);
	else
		return true;
	gateway->counts.refused++;
	return false;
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
	*arg = admits(gateway, &client, name) ? session_open_for_rdma(gateway, conn, &client, name)
	                                      : NULL;
	return *arg != NULL ? 0 : -ECONNREFUSED;
}

void door_accept_tcp(struct loop *loop)
{
	struct gateway *const gateway = (struct gateway *)loop;
	const int fd = listener_accept(&loop->listener);
	struct client client;
	char name[INET6_ADDRSTRLEN];

	if (fd == -EAGAIN || fd == -ECONNABORTED)
		return;
	if (fd < 0) {
		complain(&gateway->faults, "new clients wait: %s; raise ulimit -n", strerror(-fd));
		loop_pause_listener(loop, true);
		return;
	}
	if (client_of_connection(fd, &client) &&
	    admits(gateway, &client, client_format(&client, name)))
		session_open_for_tcp(gateway, fd, &client, name);
	else
		close(fd);
}

int door_open(struct gateway *gateway, struct weft_error *error)
{
	const struct url *const url = &gateway->options->listen;
	struct weft_rpcrdma_opts opts = gateway_rdma_opts(gateway, url);

	if (url->scheme == SCHEME_TCP)
		return listener_open(&gateway->loop.listener, &url->address, error);
	opts.on_accept = accept_rdma;
	opts.arg = gateway;
	return weft_rpcrdma_listen(gateway->loop.engine, &opts, error);
}
