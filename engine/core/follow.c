/*
 * A worker follows a change. A connection that has to go first gets no new operations, then its
 * peer is told, and it closes once it is quiet. So what is in flight on it is not lost.
 */
#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/farewell.h"
#include "engine/core/gateway.h"
#include "engine/core/identity.h"

/* For what is still in a socket, and for a kernel, which takes no farewell. */
#define QUIET_MS 20U
#define LOOK_MS  1U

static struct conn *conn_at(struct list *node)
{
	return CONTAINER_OF(node, struct conn, of_worker);
}

static uint32_t grace_ms(const struct weft_worker *worker)
{
	return MIN_OF(worker->engine->opts.peer_timeout_ms, CHANGE_GRACE_MS);
}

/* ---- Adopting ---- */

static void take_topology(struct weft_worker *worker, const struct topology *topology)
{
	const struct topology before = worker->topology;

	worker->topology = *topology;
	for (uint32_t i = 0; i < before.iface_count; i++) {
		struct port *port = &worker->ports[before.ifaces[i]->slot];

		port->leaving = !topology_has(topology, port->iface);
		port->accepts &= !port->leaving;
	}
	for (uint32_t i = 0; i < topology->iface_count; i++) {
		struct iface *iface = topology->ifaces[i];
		struct port *port = &worker->ports[iface->slot];

		if (topology_has(&before, iface))
			continue;
		/* Messages that came by the slot's last interface may still be being forwarded. */
		*port = (struct port){.iface = iface,
		                      .cq = iface->cqs[worker->index],
		                      .forward_bytes = port->forward_bytes};
	}
	gateways_follow(worker, &before);
}

static void on_spread(struct news *news)
{
	if (news->lost)
		REACTOR_LOG(&news->origin->reactor, WEFT_LOG_ERROR,
		            "no memory for the configured peer %s; delete it and add it again",
		            NID_TEXT(news->ping.rails[0].nid));
	news->origin->follower.news_out--;
}

/* Zero if it is on no network. */
static uint64_t name_among_peers(const struct topology *topology)
{
	for (uint32_t i = 0; i < topology->iface_count; i++)
		if (nid_is_on_network(topology->ifaces[i]->self.nid))
			return topology->ifaces[i]->self.nid.value;
	return 0;
}

static uint64_t shm_name(const struct topology *topology)
{
	for (uint32_t i = 0; i < topology->iface_count; i++)
		if (nid_type(topology->ifaces[i]->self.nid) == NET_SHM)
			return topology->ifaces[i]->self.nid.value;
	return 0;
}

static void compare_nids(struct weft_worker *worker, const struct topology *after)
{
	struct follower *follower = &worker->follower;
	const uint64_t name = name_among_peers(&worker->topology);

	follower->has_other_nids = after->sequence != worker->topology.sequence;
	follower->had_other_nids |= follower->has_other_nids;
	follower->renamed = name && name != name_among_peers(after);
	if (shm_name(after) && shm_name(after) != shm_name(&worker->topology))
		follower->shm_sequence = after->sequence;
}

static void adopt(struct weft_worker *worker, const struct change *change)
{
	compare_nids(worker, &change->topology);
	/* This is the last that it hears of those that are deleted. */
	worker_follow_nets(worker);
	take_topology(worker, &change->topology);
	worker_follow_nets(worker);
	faults_follow(worker);
	list_for_each (node, &worker->paths.all)
		path_follow_topology(CONTAINER_OF(node, struct path, node.all));
	ways_changed(worker);
	for (uint32_t i = 0; worker->index == 0 && i < change->news_count; i++) {
		worker->follower.news_out++;
		identity_send_round(worker, &change->news[i], on_spread);
	}
}

static void accept_peers(struct weft_worker *worker, bool reports)
{
	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct port *port = &worker->ports[worker->topology.ifaces[i]->slot];

		if (!port->iface->listens || port->accepts)
			continue;
		port->accepts = true;
		worker_use_port(worker, port);
		if (reports)
			port_report_change(worker, port);
	}
}

void follow_first_topology(struct weft_worker *worker)
{
	take_topology(worker, &worker->engine->topology);
	accept_peers(worker, false);
	reach_start(worker);
}

/* ---- Parting ---- */

/* One that had closed before the change may still hold messages. */
static bool must_go(const struct conn *conn)
{
	return conn->port->leaving || (conn->path && !path_may_use(conn->path, conn->port));
}

/*
 * After a farewell a router sends nothing more, and it may choose any worker's connection for an
 * answer. So none says farewell before all have theirs.
 */
static bool routers_have_answered(const struct weft_worker *worker)
{
	if (worker->refusing || worker->reactor.now_ns >= worker->follower.grace_end_ns)
		return true;
	list_for_each (node, &worker->conns)
		if (must_go(conn_at(node)) && conn_awaits_router(conn_at(node)))
			return false;
	return true;
}

/* Tell its peer, and return whether both sides are done with it. */
static bool take_leave(struct conn *conn)
{
	if (conn->link.state != LINK_OPEN)
		return conn->link.state > LINK_OPEN;
	if (hello_is_from_weft(&conn->link.theirs) && !conn->parting)
		farewell_send(conn, grace_ms(conn->worker));
	return conn->parting == conn->answered && conn_is_drained(conn) && !link_held(&conn->link);
}

static bool leavers_are_quiet(struct weft_worker *worker)
{
	struct follower *follower = &worker->follower;
	uint64_t traffic = 0;
	bool done = true;

	list_for_each (node, &worker->conns) {
		struct conn *conn = conn_at(node);

		/* A kernel keeps to a NID until a push has left it out. */
		if (!hello_is_from_weft(&conn->link.theirs))
			discover_announce(conn);
		if (!must_go(conn))
			continue;
		done &= take_leave(conn);
		traffic += conn->link.counts.bytes_sent + conn->link.counts.bytes_received;
	}
	if (!done || traffic != follower->traffic)
		follower->quiet_since_ns = worker->reactor.now_ns;
	follower->traffic = traffic;
	return worker->reactor.now_ns - follower->quiet_since_ns >= QUIET_MS * NS_PER_MS;
}

static bool leavers_are_gone(struct weft_worker *worker)
{
	const bool closes = leavers_are_quiet(worker) || worker->refusing ||
	                    worker->reactor.now_ns >= worker->follower.grace_end_ns;
	bool gone = true;

	list_for_each (node, &worker->conns) {
		if (!must_go(conn_at(node)))
			continue;
		gone = false;
		if (closes)
			conn_end(conn_at(node), -ENETDOWN);
	}
	return gone;
}

/* Requests to connect may still be in the completion queue, or on their way between workers. */
static void try_to_let_go(struct weft_worker *worker, struct port *port)
{
	const struct qp_driver *driver = port->iface->driver;

	if (port->iface->requests || !driver->control.arm(port->cq))
		return;
	worker_drop_port(worker, port);
	if (driver->control.leave_cq)
		driver->control.leave_cq(port->cq);
	port->cq = NULL;
	port_report_change(worker, port);
}

static bool has_parted(struct weft_worker *worker)
{
	bool done = true;

	if (!leavers_are_gone(worker))
		return false;
	for (struct port *port = worker->ports; port < worker->ports + MAX_IFACES; port++) {
		if (port->leaving && port->cq)
			try_to_let_go(worker, port);
		/* Its event names the interface, whose slot may then be taken. */
		done &= !port->leaving || !(port->cq || port->changed.queued);
	}
	return done;
}

/* ---- Announcing ---- */

/* Discovery was overruled, and would not come again before the next connection. */
static void meet_again(struct weft_worker *worker, const struct ping *former)
{
	for (uint32_t i = 0; i < former->count; i++) {
		const struct path *path = path_find(
			worker, (struct weft_process){former->rails[i].nid, former->pid, 0});

		if (path && path->open && !conn_of_link(path->open)->discovery)
			(void)discover_conn(conn_of_link(path->open));
	}
}

static void announce(struct weft_worker *worker, const struct change *change)
{
	for (uint32_t i = 0; i < change->news_count; i++)
		if (change->news[i].kind == NEWS_UNCONFIGURED)
			meet_again(worker, &change->news[i].ping);
	list_for_each (node, &worker->conns)
		discover_announce(conn_at(node));
	if (!worker->follower.has_other_nids)
		return;
	list_for_each (node, &worker->paths.all)
		discover_announce_afar(CONTAINER_OF(node, struct path, node.all));
}

/* ---- Stages ---- */

static bool has_ended(struct weft_worker *worker, enum change_stage stage)
{
	if (stage == CHANGE_ADOPT)
		return !worker->follower.news_out && routers_have_answered(worker);
	return stage != CHANGE_PART || has_parted(worker);
}

/* The routers get the first half at most, so that one far peer cannot use up everyone's. */
static void extend_grace(struct weft_worker *worker, enum change_stage stage)
{
	struct follower *follower = &worker->follower;
	const uint64_t now_ns = worker->reactor.now_ns;

	follower->grace_end_ns =
		(stage == CHANGE_PART ? MAX_OF(follower->grace_end_ns, now_ns) : now_ns) +
		grace_ms(worker) * NS_PER_MS / 2;
}

static void look(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct weft_worker, follower.timer);
	struct weft_engine *engine = worker->engine;

	if (has_ended(worker, engine->change.stage))
		reactor_send(&worker->reactor, engine->control.index, &worker->follower.msg,
		             change_on_followed);
	else
		reactor_start_timer(&worker->reactor, timer, LOOK_MS);
}

void follow_change(struct thread_msg *msg, struct reactor *here)
{
	struct follower *follower = CONTAINER_OF(msg, struct follower, msg);
	struct weft_worker *worker = worker_of(here);
	const struct change *change = &worker->engine->change;

	follower->quiet_since_ns = reactor_tick(here);
	extend_grace(worker, change->stage);
	if (change->stage == CHANGE_ADOPT)
		adopt(worker, change);
	else if (change->stage == CHANGE_PART)
		accept_peers(worker, true);
	else
		announce(worker, change);
	timer_init(&follower->timer, look);
	look(&follower->timer);
}
