#include "engine/core/path.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/op.h"

#define FIRST_BACKOFF_MS   10U
#define LONGEST_BACKOFF_MS 250U
#define RACE_RETRY_MS      10U
#define MAX_RENEGOTIATIONS 8U
/* How long an unused path remembers its back-off. */
#define LINGER_MS 1000U

static void forget_terms(struct path *path)
{
	path->terms = net_end(path->worker->engine, path->port->iface).best;
	path->renegotiations = 0;
}

static void fail_waiting(struct path *path, int status)
{
	while (!list_empty(&path->waiting))
		op_abort(LIST_FIRST_OF(&path->waiting, struct op, queue), status);
}

static void back_off(struct path *path, int status)
{
	path->backoff_ms =
		MIN_OF(MAX_OF(2 * path->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
	path->next_dial_ns = reactor_tick(&path->worker->reactor) + path->backoff_ms * NS_PER_MS;
	forget_terms(path);
	fail_waiting(path, status);
}

static bool connecting(const struct path *path)
{
	list_for_each (node, &path->conns)
		if (CONTAINER_OF(node, struct conn, of_path)->link.state < LINK_OPEN)
			return true;
	return false;
}

static bool dialable(const struct path *path)
{
	return !(path->node.id.pid & WEFT_PID_INITIATOR) || path->port->iface->driver->caps.local;
}

static void connect_if_needed(struct path *path)
{
	struct reactor *reactor = &path->worker->reactor;

	if (path->link || list_empty(&path->waiting) || connecting(path))
		return;
	if (!dialable(path))
		fail_waiting(path, -EHOSTUNREACH);
	else if (reactor_tick(reactor) < path->next_dial_ns)
		timer_start(&reactor->wheel, &path->timer, path->next_dial_ns);
	else if (conn_dial(path) != 0)
		back_off(path, -ENOBUFS);
}

static void free_path(struct path *path)
{
	if (path->worker->last_path == path)
		path->worker->last_path = NULL;
	timer_stop(&path->timer);
	list_remove(&path->blocked_link);
	process_remove(&path->worker->paths, &path->node);
	free(path);
}

static bool unused(const struct path *path)
{
	return !path->ops && !path->blocked && list_empty(&path->conns);
}

static void time_out(struct timer *timer)
{
	struct path *path = CONTAINER_OF(timer, struct path, timer);

	if (unused(path))
		free_path(path);
	else
		connect_if_needed(path);
}

void path_retire(struct path *path)
{
	if (unused(path))
		reactor_start_timer(&path->worker->reactor, &path->timer, LINGER_MS);
}

int path_get(struct weft_worker *worker, struct weft_process id, struct path **found)
{
	struct process_node *node = process_find(&worker->paths, id);
	struct path *path;
	int port;

	if (node) {
		*found = CONTAINER_OF(node, struct path, node);
		return 0;
	}
	port = net_route(worker->engine, id);
	if (port < 0)
		return port;
	path = malloc(sizeof(*path));
	if (!path)
		return -ENOMEM;
	*path = (struct path){.node.id = id, .worker = worker, .port = &worker->ports[port]};
	list_init(&path->conns);
	list_init(&path->waiting);
	list_init(&path->blocked_link);
	timer_init(&path->timer, time_out);
	forget_terms(path);
	process_insert(&worker->paths, &path->node);
	path_retire(path);
	*found = path;
	return 0;
}

void path_send(struct path *path, struct op *op)
{
	if (LIKELY(path->link)) {
		op_send(op, path->link);
	} else if (!dialable(path) && !op->owner && !connecting(path)) {
		relay_send(op);
	} else {
		op->waiting = OP_WAITS_CONNECTION;
		list_append(&path->waiting, &op->queue);
		connect_if_needed(path);
	}
}

void path_conn_opened(struct conn *conn)
{
	struct path *path = conn->path;

	path->incarnation = conn->link.theirs.incarnation;
	path->backoff_ms = 0;
	path->next_dial_ns = 0;
	forget_terms(path);
	if (!path->link)
		path->link = &conn->link;
	while (path->link && !list_empty(&path->waiting)) {
		struct op *op = LIST_FIRST_OF(&path->waiting, struct op, queue);

		list_remove(&op->queue);
		op->waiting = 0;
		op_send(op, path->link);
	}
}

static void take_rejection(struct path *path, const struct link_hello *rejection)
{
	const struct link_end end = net_end(path->worker->engine, path->port->iface);
	struct reactor *reactor = &path->worker->reactor;

	path->incarnation = rejection->incarnation;
	if (rejection->reason == REJECT_RACE) {
		/* The peer's own connection will most likely be here before then. */
		path->next_dial_ns = reactor_tick(reactor) + RACE_RETRY_MS * NS_PER_MS;
	} else if (path->renegotiations++ == MAX_RENEGOTIATIONS ||
	           !hello_renegotiate(&end, rejection, &path->terms)) {
		REACTOR_LOG(reactor, WEFT_LOG_WARNING, "%s refused the connection: %s",
		            PROCESS_TEXT(path->node.id), hello_explain(rejection->reason));
		back_off(path, -ECONNREFUSED);
	}
}

void path_conn_closing(struct conn *conn)
{
	struct path *path = conn->path;
	const struct link *link = &conn->link;

	if (path->link == link) {
		path->link = NULL;
		path->links_lost++;
		list_for_each (node, &path->conns)
			if (CONTAINER_OF(node, struct conn, of_path)->link.state == LINK_OPEN)
				path->link = &CONTAINER_OF(node, struct conn, of_path)->link;
	}
	if (!conn->opened && link->ours.type == HELLO_REQUEST) {
		if (link->theirs.type == HELLO_REJECT)
			take_rejection(path, &link->theirs);
		else if (!connecting(path))
			back_off(path, link->failure);
	}
	connect_if_needed(path);
}

void paths_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->paths.all)
		free_path(CONTAINER_OF(node, struct path, node.all));
}
