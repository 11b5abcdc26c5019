/* Keeping a connection to a neighbour: dialling, backing off, and what waits meanwhile. */
#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/peer.h"
#include "engine/core/privilege.h"

#define FIRST_BACKOFF_MS   10U
#define LONGEST_BACKOFF_MS 250U
#define MAX_RENEGOTIATIONS 8U
#define MOST_DOUBLINGS     16U
/* How long traffic waits for a privileged dial, while a fallback connection is open. */
#define FALLBACK_AFTER_MS 2000U

static void forget_terms(struct path *path)
{
	path->terms = net_end(path->worker->engine, path->port->iface).best;
	path->renegotiations = 0;
}

/* The next interface in turn that suits the peer and has its carrier, or NULL. */
static struct port *find_working_port(const struct path *path)
{
	struct weft_worker *worker = path->worker;

	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		const int slot =
			net_iface_for(&worker->topology, path->node.id, path->port_turn + i);

		if (slot >= 0 && !ni_link_is_down(&worker->ports[slot].iface->ni))
			return &worker->ports[slot];
	}
	return NULL;
}

/*
 * A peer with several rails on the network is reached by its others, each from its own interface.
 * For an initiator the host's routing chooses the interface.
 */
static bool may_change_port(const struct path *path)
{
	const struct identity *identity = path->identity;
	uint32_t on_network = 0;

	for (uint32_t i = 0; identity && i < identity->count; i++)
		on_network += nid_net(identity->rails[i].node.id.nid) == nid_net(path->node.id.nid);
	return path->worker->engine->listens && on_network <= 1 && path_is_dialable(path) &&
	       find_working_port(path);
}

void path_aim(struct path *path)
{
	struct weft_worker *worker = path->worker;
	const int slot = net_iface_for(&worker->topology, path->node.id, path->port_turn);

	path->port = slot < 0 ? NULL : &worker->ports[slot];
	if (path->port && ni_link_is_down(&path->port->iface->ni) && may_change_port(path))
		path->port = find_working_port(path);
	if (path->port)
		forget_terms(path);
}

static void fail_waiting(struct path *path, int status)
{
	while (!list_empty(&path->waiting))
		op_abort(LIST_FIRST_OF(&path->waiting, struct op, queue), status);
}

static void delay_dial(struct path *path)
{
	path->backoff_ms =
		MIN_OF(MAX_OF(2 * path->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
	path->next_dial_ns = reactor_tick(&path->worker->reactor) + path->backoff_ms * NS_PER_MS;
}

/* Nothing waits for a probe, so a rail that stays down gets them ever more seldom. */
static void distrust(struct path *path)
{
	struct weft_worker *worker = path->worker;
	const uint32_t longest_ms =
		MAX_OF(worker->engine->opts.peer_timeout_ms / 4, LONGEST_BACKOFF_MS);
	const uint32_t wait_ms = FIRST_BACKOFF_MS << MIN_OF(path->failures, MOST_DOUBLINGS);

	path->failures++;
	path->next_probe_ns =
		reactor_tick(&worker->reactor) + MIN_OF(wait_ms, longest_ms) * NS_PER_MS;
	path->relayed = false;
	path->is_weft = false;
	ways_changed(worker);
}

void path_failed(struct path *path, int status)
{
	path->failure = status;
	path->failed_at = ++path->worker->failures;
	path->wanted = false;
	distrust(path);
}

/*
 * What is sent on a connection that came to a high port arrives unprivileged. An engine that has
 * privileged ports dials its own, and starts operations on that one only if the dial fails.
 */
static bool is_fallback(const struct conn *conn)
{
	return conn->port->iface->must_dial && conn->link.ours.type != HELLO_REQUEST &&
	       hello_is_from_weft(&conn->link.theirs) && !(conn->rail.pid & WEFT_PID_INITIATOR);
}

/* Without its carrier, a connection serves only while no other interface could. */
static bool is_usable(const struct conn *conn)
{
	return conn->link.state == LINK_OPEN && conn->ready && !conn->leaving &&
	       !(ni_link_is_down(conn->ni) && may_change_port(conn->path));
}

static struct link *find_usable_link(const struct path *path, bool fallback)
{
	struct link *found = NULL;

	list_for_each (node, &path->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (is_usable(conn) && is_fallback(conn) == fallback &&
		    (!found || !ni_link_is_down(conn->ni)))
			found = &conn->link;
	}
	return found;
}

static void use_link(struct path *path, struct link *link)
{
	path->open = link;
	path_reset_link(path);
	path_recall_link(path);
}

static void become_ready(struct path *path);

static void use_conn(struct path *path, struct conn *conn)
{
	/* A peer that knows only one of this engine's NIDs expects to hear from that one. */
	path->port = conn->port;
	use_link(path, &conn->link);
}

static bool use_fallback(struct path *path)
{
	struct link *link = path->open ? NULL : find_usable_link(path, true);

	if (!link)
		return false;
	REACTOR_LOG(
		&path->worker->reactor, WEFT_LOG_NOTICE,
		"cannot dial %s, so messages to it are unprivileged; check that it is reachable",
		PROCESS_TEXT(path->node.id));
	use_conn(path, conn_of_link(link));
	become_ready(path);
	return true;
}

static void limit_wait_for_dial(struct path *path)
{
	struct reactor *reactor = &path->worker->reactor;
	const uint32_t wait_ms =
		MIN_OF(path->worker->engine->opts.peer_timeout_ms / 4, FALLBACK_AFTER_MS);
	const uint64_t until_ns = path->dialled_ns + wait_ms * NS_PER_MS;

	if (path->open || !find_usable_link(path, true))
		return;
	if (reactor_tick(reactor) < until_ns)
		timer_start(&reactor->wheel, &path->timer, until_ns);
	else
		(void)use_fallback(path);
}

static void back_off(struct path *path, int status)
{
	if (use_fallback(path))
		return;
	delay_dial(path);
	path_failed(path, status);
	/* It may be this end of the rail that is broken. */
	path->port_turn++;
	path_aim(path);
	fail_waiting(path, status);
	path_retire(path);
}

static bool connecting(const struct path *path)
{
	list_for_each (node, &path->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (conn->link.state <= LINK_OPEN && !conn->ready && !conn->leaving)
			return true;
	}
	return path->scouting;
}

static bool is_dialling(const struct path *path)
{
	list_for_each (node, &path->conns)
		if (CONTAINER_OF(node, struct conn, of_path)->link.state == LINK_DIALLING)
			return true;
	return false;
}

/* A kernel takes one set of TCP connections from a peer, and closes all of them if one closes. */
static bool must_scout(const struct path *path)
{
	return nid_type(path->node.id.nid) == NET_TCP && !path->is_weft &&
	       !path->port->iface->driver->caps.local &&
	       peer_home(path->worker->engine, path->node.id) != path->worker->index;
}

static void dial(struct path *path)
{
	path->port = path_spread(path);
	path->wanted = false;
	path->dialled_ns = reactor_tick(&path->worker->reactor);
	if (must_scout(path)) {
		path->scouting = discover_scout(path);
		if (!path->scouting)
			back_off(path, -ENOBUFS);
	} else if (conn_dial(path) != 0) {
		back_off(path, -ENOBUFS);
	}
	limit_wait_for_dial(path);
}

void path_connect_if_needed(struct path *path)
{
	struct reactor *reactor = &path->worker->reactor;

	if (!path->port)
		fail_waiting(path, -ENETUNREACH);
	else if (is_dialling(path))
		limit_wait_for_dial(path);
	if (!path->port || path->open || path->relayed || connecting(path) ||
	    path->worker->engine->phase == ENGINE_CLOSING) {
		path->wanted = false;
		return;
	}
	if (list_empty(&path->waiting) && !path->wanted)
		return;
	if (!path_is_dialable(path))
		fail_waiting(path, -EHOSTUNREACH);
	else if (reactor_tick(reactor) < path->next_dial_ns)
		timer_start(&reactor->wheel, &path->timer, path->next_dial_ns);
	else
		dial(path);
}

void path_want(struct path *path)
{
	if (!path->wanted && !connecting(path))
		path->wanted_ns = reactor_tick(&path->worker->reactor);
	path->wanted = true;
	path_connect_if_needed(path);
}

bool path_probe(struct path *path)
{
	if (path_is_dialable(path) && path->worker->reactor.now_ns >= path->next_probe_ns &&
	    !path->worker->refusing)
		path_want(path);
	return connecting(path) || path->wanted;
}

/* Its owner chose this rail, perhaps before the discovery that has now shown it to be another's. */
static bool is_astray(const struct path *path, const struct op *proxy)
{
	const struct weft_process meant = proxy->owner->meant;

	return !lnet_is_routed(&proxy->xfer.header) && !process_equal(meant, path->node.id) &&
	       !identity_includes(identity_find(path->worker, meant), path->node.id);
}

void path_send_here(struct path *path, struct op *op)
{
	struct link *link = path->open;

	/* A server's answer has no use for a privileged port of its own. */
	if (!link && (op->xfer.header.privilege & LNET_TO_PRIVILEGED))
		link = privilege_find_link(path);
	if (link && op->owner && is_astray(path, op)) {
		op->status = -EHOSTUNREACH;
		op_settle(op);
	} else if (link) {
		op_send(op, link);
	} else if (!op->owner &&
	           (path->relayed || (!path_is_dialable(path) && !connecting(path)))) {
		relay_send(op, path);
	} else {
		path->relayed = false;
		op->waiting = OP_WAITS_CONNECTION;
		list_append(&path->waiting, &op->queue);
		path_connect_if_needed(path);
	}
}

/* What was addressed to the peer may, now that it is known, have a better way. */
static void become_ready(struct path *path)
{
	struct list waiting;

	path->answered = true;
	path->failures = 0;
	path->backoff_ms = 0;
	path->next_dial_ns = 0;
	path->next_probe_ns = 0;
	path->wanted = false;
	ways_changed(path->worker);
	list_take_all(&waiting, &path->waiting);
	while (!list_empty(&waiting)) {
		struct op *op = LIST_FIRST_OF(&waiting, struct op, queue);

		op_stop_waiting(op);
		if (op_keeps_to_its_nid(op) || op->forwarded || op->hop)
			path_send_here(path, op);
		else
			path_send(path, op);
	}
}

void path_scouted(struct path *path, int status, bool is_weft)
{
	path->scouting = false;
	if (path->open)
		return;
	if (status || !path->port) {
		back_off(path, status ? status : -ENETUNREACH);
	} else if (is_weft) {
		path->is_weft = true;
		path_want(path);
	} else {
		path->relayed = true;
		become_ready(path);
	}
}

void path_conn_ready(struct conn *conn)
{
	struct path *path = conn->path;

	if (conn->ready || conn->leaving || conn->link.state != LINK_OPEN)
		return;
	conn->ready = true;
	path->relayed = false;
	if (!is_fallback(conn) && (!path->open || is_fallback(conn_of_link(path->open)))) {
		use_conn(path, conn);
	} else if (!path->open) {
		path->port = conn->port;
		path->is_weft = true;
	}
	forget_terms(path);
	become_ready(path);
}

/*
 * A caller's NID is all that matters, unless it would take the traffic of other NIDs too, or be
 * refused as a gateway for what it said on a former connection.
 */
static bool waits_for_meeting(const struct conn *conn)
{
	return conn->link.ours.type == HELLO_REQUEST || conn->path->identity ||
	       (conn->path->gateway && conn->worker->routes_down);
}

void path_conn_opened(struct conn *conn)
{
	const struct link *link = &conn->link;

	conn->ni = ni_of_source(conn->worker->engine, conn->port->iface, link->ours.source.nid);
	conn->told_status = conn->worker->status_changes;
	reach_heard(conn);
	conn->path->said_down = false;
	conn->path->incarnation = link->theirs.incarnation;
	if (conn->leaving)
		return;
	if (!discover_conn(conn) || !waits_for_meeting(conn))
		path_conn_ready(conn);
}

static void take_rejection(struct path *path, const struct link_hello *rejection)
{
	const struct link_end end = net_end(path->worker->engine, path->port->iface);

	path->incarnation = rejection->incarnation;
	if (rejection->reason == REJECT_RACE) {
		/* The peer's own connection will most likely be here before then. */
		path->next_dial_ns =
			reactor_tick(&path->worker->reactor) + FIRST_BACKOFF_MS * NS_PER_MS;
		/* A kernel on tcp says the same for as long as it has connections that are dead. */
		if (rejection->encoding == ENCODING_SOCK && !hello_is_from_weft(rejection)) {
			delay_dial(path);
			distrust(path);
		}
	} else if (path->renegotiations++ == MAX_RENEGOTIATIONS ||
	           !hello_renegotiate(&end, rejection, &path->terms)) {
		REACTOR_LOG(&path->worker->reactor, WEFT_LOG_WARNING,
		            "%s refused the connection: %s", PROCESS_TEXT(path->node.id),
		            hello_explain(rejection->reason));
		back_off(path, -ECONNREFUSED);
	} else {
		/* A probe has nothing waiting, and is to be seen through all the same. */
		path->wanted = true;
	}
}

static void lose_link(struct path *path)
{
	use_link(path, find_usable_link(path, false));
	if (!path->open)
		distrust(path);
}

void path_conn_closing(struct conn *conn)
{
	struct path *path = conn->path;
	const struct link *link = &conn->link;

	reach_conn_closing(conn);
	discover_conn_closing(conn);
	if (path->open == link)
		lose_link(path);
	if (!conn->ready && !conn->leaving && link->ours.type == HELLO_REQUEST) {
		if (link->theirs.type == HELLO_REJECT)
			take_rejection(path, &link->theirs);
		else if (!connecting(path) && !path->open)
			back_off(path, link->failure);
	}
	ways_changed(path->worker);
	path_connect_if_needed(path);
}

bool path_is_down(const struct path *hop)
{
	return hop->said_down || (hop->open ? ni_link_is_down(conn_of_link(hop->open)->ni)
	                                    : hop->port && ni_link_is_down(&hop->port->iface->ni));
}

void path_follow_status(struct path *path)
{
	struct link *link;

	if (!path->port || (path->open && !ni_link_is_down(conn_of_link(path->open)->ni)))
		return;
	link = find_usable_link(path, false);
	if (link == path->open) {
		/* An interface that is back is tried at once, and not after the back-off. */
		path->next_probe_ns = 0;
		if (!link && ni_link_is_down(&path->port->iface->ni))
			path_aim(path);
		return;
	}
	use_link(path, link);
	if (link) {
		path->port = conn_of_link(link)->port;
		become_ready(path);
	} else {
		path_aim(path);
		path_want(path);
	}
}

bool path_may_use(const struct path *path, const struct port *port)
{
	const struct weft_worker *worker = path->worker;
	const int slot = net_iface_for(&worker->topology, path->node.id, 0);

	return slot >= 0 && !port->leaving &&
	       port_is_local(&worker->ports[slot]) == port_is_local(port);
}

void path_conn_leaves(struct conn *conn)
{
	struct path *path = conn->path;

	conn->leaving = true;
	if (path->open == &conn->link)
		lose_link(path);
	ways_changed(path->worker);
}

void path_follow_topology(struct path *path)
{
	list_for_each (node, &path->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (!path_may_use(path, conn->port))
			path_conn_leaves(conn);
	}
	if (!path->port || !path_may_use(path, path->port)) {
		path->relayed = false;
		path_aim(path);
		/* The peer has done nothing to be distrusted for. */
		path->next_probe_ns = 0;
		if (path->open)
			path->port = conn_of_link(path->open)->port;
	}
	path->gateway = routes_use(&path->worker->topology, path->node.id);
	path->stalled = false;
	path_reset_link(path);
	path_connect_if_needed(path);
}
