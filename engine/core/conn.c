/* A link as the engine holds it: making one, and what follows from its opening and closing. */
#include <errno.h>
#include <stdlib.h>

#include "engine/core/arrival.h"
#include "engine/core/forward.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/peer.h"
#include "engine/core/privilege.h"

/*
 * A stream's answers queue behind its requests. Two sides that flood each other stay out of a
 * deadlock because each can hold all that the other may have in flight.
 */
#define MOST_HELD_FOR(peer_ops) (MIN_OF(MAX_OF(peer_ops, 1024U), 16384U) * PIECES_AT_ONCE + 512)

static struct link_config config_for(struct weft_worker *worker, const struct port *port)
{
	return (struct link_config){.worker = &worker->links,
	                            .cq = port->cq,
	                            .timeout_ms = worker->engine->opts.peer_timeout_ms,
	                            .concurrent_sends = worker->engine->opts.concurrent_sends,
	                            .arrival_size = sizeof(struct arrival),
	                            .most_held = MOST_HELD_FOR(worker->max_peer_ops),
	                            .paused = port->paused};
}

/* A loopback goes by the name that it is called by, and an initiator by its route's source. */
static struct link_end end_for(const struct weft_worker *worker, const struct port *port,
                               struct weft_process peer)
{
	const struct iface *iface = port->iface;
	struct link_end end = net_end(worker->engine, iface);

	if (iface->driver->caps.local)
		end.self = peer;
	else
		end.self.nid = net_source(iface, peer.nid);
	return end;
}

static void stop_lingering(struct timer *timer)
{
	dispatch_drop_waiting(CONTAINER_OF(timer, struct conn, linger), true);
}

static struct conn *conn_new(struct weft_worker *worker, const struct port *port)
{
	if (worker->stats.connections >= worker->engine->opts.max_connections &&
	    !port->iface->driver->caps.local) {
		REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING,
		            "worker %u has no room for a connection; raise max_connections",
		            worker->index);
		return NULL;
	}
	return aligned_alloc(CACHE_LINE, ROUND_UP(sizeof(struct conn), CACHE_LINE));
}

static void enrol(struct conn *conn, struct path *path, struct port *port, struct ticket *ticket)
{
	struct weft_worker *worker = path->worker;

	conn->peer = conn->rail = path->node.id;
	conn->event_flags = 0;
	conn->privileged = conn->own_port_privileged = false;
	conn->worker = worker;
	conn->port = port;
	conn->path = path;
	conn->ticket = ticket;
	conn->discovery = NULL;
	conn->serial = ++worker->conns_made;
	conn->long_transfers = 0;
	conn->told = conn->heard = worker->topology.sequence;
	timer_init(&conn->meeting, NULL);
	conn->meets_again = false;
	conn->ready = conn->parting = conn->answered = conn->parted = conn->leaving = false;
	conn->forwarding = 0;
	list_init(&conn->to_forward);
	list_init(&conn->of_forward_queue);
	list_init(&conn->awaiting);
	timer_init(&conn->linger, stop_lingering);
	list_append(&path->conns, &conn->of_path);
	list_append(&worker->conns, &conn->of_worker);
	timer_stop(&path->timer);
	worker->stats.connections++;
	worker_use_port(worker, port);
}

int conn_dial(struct path *path)
{
	struct weft_worker *worker = path->worker;
	struct port *port = path->port;
	const bool local = port->iface->driver->caps.local;
	const struct link_config config = config_for(worker, port);
	const struct link_end end = end_for(worker, port, path->node.id);
	const struct link_hello request =
		hello_request(&end, path->terms, path->node.id.nid, path->incarnation);
	struct conn *conn = conn_new(worker, port);
	struct ticket *ticket = local ? NULL : ticket_new(worker, path->node.id);

	if (!conn || (!local && !ticket) || link_dial(&conn->link, &config, &request) != 0) {
		free(conn);
		ticket_free(ticket);
		return -ENOMEM;
	}
	worker->stats.connect_attempts++;
	enrol(conn, path, port, ticket);
	if (ticket)
		peer_report_dialling(worker, ticket);
	return 0;
}

void conn_reject(struct weft_worker *worker, const struct port *port, struct qp_request *request,
                 const struct link_hello *hello, enum link_reject reason)
{
	const struct link_end end = net_end(worker->engine, port->iface);
	const struct link_hello answer = hello_answer(&end, hello, reason);
	const struct qp_private why = codec_encode_hello(&answer);

	worker->stats.rejects_sent++;
	port->iface->driver->control.reject(port->cq, request, &why);
}

static bool join(struct weft_worker *worker, const struct port *port, struct qp_request *request,
                 const struct link_hello *hello)
{
	const struct path *path = path_find(worker, hello->source);

	if (!path)
		return false;
	list_for_each (node, &path->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (conn->port == port && sock_join(&conn->link, request, hello))
			return true;
	}
	return false;
}

void conn_accept(struct weft_worker *worker, struct port *port, struct qp_request *request,
                 const struct link_hello *hello, struct ticket *ticket)
{
	const struct link_config config = config_for(worker, port);
	const struct link_end end = end_for(worker, port, hello->source);
	const struct link_hello answer = hello_answer(&end, hello, LINK_ACCEPTED);
	struct conn *conn;
	struct path *path;

	if (ticket && join(worker, port, request, hello)) {
		peer_report_closed(worker, ticket, 0);
		return;
	}
	conn = worker->engine->phase == ENGINE_CLOSING ? NULL : conn_new(worker, port);
	if (conn && path_get(worker, hello->source, &path) == 0 && path_may_use(path, port) &&
	    link_accept(&conn->link, &config, request, hello, &answer) == 0) {
		enrol(conn, path, port, ticket);
		return;
	}
	free(conn);
	conn_reject(worker, port, request, hello, REJECT_NO_RESOURCES);
	if (ticket)
		peer_report_closed(worker, ticket, -ENOBUFS);
}

static enum link_reject check_request(struct weft_worker *worker, const struct port *port,
                                      const struct link_hello *hello, bool privileged)
{
	const struct link_end end = net_end(worker->engine, port->iface);
	const int iface = net_iface_for(&worker->topology, hello->source, 0);
	const enum link_reject reason = hello_check_request(&end, hello);

	if (!reason && !port->accepts)
		return REJECT_NO_RESOURCES;
	/* Nobody may speak in this engine's own name. */
	if (!reason && (iface < 0 || worker->ports[iface].iface->driver->caps.local))
		return REJECT_FATAL;
	if (!reason && !privileged && privilege_reserves(worker, hello->source))
		return REJECT_RESERVED;
	return !reason && worker->refusing ? REJECT_NO_RESOURCES : reason;
}

void conn_take_request(struct weft_worker *worker, struct port *port, struct qp_request *request)
{
	const enum link_encoding encoding = net_end(worker->engine, port->iface).encoding;
	struct link_hello hello;
	enum link_reject reason = REJECT_FATAL;
	struct ticket *ticket;

	if (codec_decode_hello(encoding, &request->private_data, &hello) && !request->forbidden) {
		if (port->iface->driver->caps.local) {
			conn_accept(worker, port, request, &hello, NULL);
			return;
		}
		/* On tcp the acceptor request has named the target, and the hello's is not checked.
		 */
		if (encoding == ENCODING_SOCK)
			hello.target = port->iface->self.nid;
		/* A privileged port says nothing for a NID at another address. */
		request->privileged &=
			(uint32_t)request->from.value == (uint32_t)hello.source.nid.value;
		reason = check_request(worker, port, &hello, request->privileged);
	}
	if ((reason == REJECT_FATAL && !request->forbidden) || reason == REJECT_RESERVED)
		REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "refused %s: %s",
		            PROCESS_TEXT(hello.source), hello_explain(reason));
	ticket = reason ? NULL : ticket_new(worker, hello.source);
	if (!ticket) {
		conn_reject(worker, port, request, &hello, reason ? reason : REJECT_NO_RESOURCES);
		return;
	}
	ticket->request = request;
	ticket->privileged = request->privileged && nid_is_on_network(hello.source.nid);
	ticket->hello = hello;
	ticket->port = (uint32_t)(port - worker->ports);
	port->iface->requests++;
	peer_report_request(worker, ticket);
}

void conn_end(struct conn *conn, int status)
{
	link_close(&conn->link, status);
	faults_release(conn);
	forward_drop_waiting(conn);
	if (conn->link.state == LINK_CLOSED)
		dispatch_drop_waiting(conn, true);
}

void conns_evict(struct weft_worker *worker)
{
	list_for_each (node, &worker->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (conn->ticket && conn->ticket->evicted)
			link_close(&conn->link, -ECONNRESET);
	}
}

void conn_follow_identity(struct conn *conn)
{
	conn->peer = privilege_sender(conn->worker, conn);
	conn->event_flags = privilege_event_flags(conn->worker, conn);
}

void link_on_open(struct link *link)
{
	struct conn *conn = conn_of_link(link);

	if (link->driver->control.privileges) {
		const struct qp_privileges ends = link->driver->control.privileges(link->qp);

		conn->privileged = ends.theirs;
		conn->own_port_privileged = ends.ours;
	}
	if (privilege_is_impostor(conn)) {
		REACTOR_LOG(
			&conn->worker->reactor, WEFT_LOG_WARNING,
			"closing the connection to %s: it is not the privileged process that has "
			"that NID; give each process its own",
			PROCESS_TEXT(conn->rail));
		link_close(link, -ECONNREFUSED);
		return;
	}
	conn_follow_identity(conn);
	if (conn->ticket)
		peer_report_open(conn->worker, conn->ticket, link->theirs.incarnation,
		                 conn->privileged && nid_is_on_network(conn->rail.nid));
	path_conn_opened(conn);
}

void link_on_violation(struct link *link, const char *what)
{
	struct conn *conn = conn_of_link(link);

	conn->worker->stats.protocol_errors++;
	REACTOR_LOG(&conn->worker->reactor, WEFT_LOG_WARNING, "closing the connection to %s: %s",
	            PROCESS_TEXT(conn->rail), what);
}

void link_on_closing(struct link *link)
{
	struct conn *conn = conn_of_link(link);

	if (link->failure == -EHOSTDOWN)
		REACTOR_LOG(&conn->worker->reactor, WEFT_LOG_WARNING,
		            "%s was silent for %u ms; check that it runs and polls its workers",
		            PROCESS_TEXT(conn->rail), link->timeout_ms);
	path_conn_closing(conn);
}

void link_on_closed(struct link *link)
{
	struct conn *conn = conn_of_link(link);
	struct weft_worker *worker = conn->worker;

	while (!list_empty(&conn->awaiting))
		op_abort(LIST_FIRST_OF(&conn->awaiting, struct op, queue), link->failure);
	if (worker->layer && conn->ready && !conn->parted)
		worker->layer->lose_link(worker, conn->rail);
	/* Whole PUTs that wait on a lazy portal outlive their sender, for a while. */
	dispatch_drop_waiting(conn, false);
	reactor_start_timer(&worker->reactor, &conn->linger, worker->engine->opts.op_timeout_ms);
	if (conn->ticket)
		peer_report_closed(worker, conn->ticket, link->failure);
	conn->ticket = NULL;
	list_remove(&conn->of_path);
	link_counts_add(&conn->path->counts, &link->counts);
	path_retire(conn->path);
	conn->path = NULL;
}

static void free_conn(struct thread_msg *msg, struct reactor *here)
{
	struct conn *conn = CONTAINER_OF(msg, struct conn, msg);

	worker_of(here)->stats.connections--;
	worker_move_bookmark(conn->worker, &conn->of_worker);
	list_remove(&conn->of_worker);
	forward_forget_conn(conn);
	link_fini(&conn->link);
	free(conn);
}

void link_on_unused(struct link *link)
{
	struct conn *conn = conn_of_link(link);

	timer_stop(&conn->linger);
	reactor_defer(&conn->worker->reactor, &conn->msg, free_conn);
}
