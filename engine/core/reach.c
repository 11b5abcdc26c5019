#include "engine/core/reach.h"

#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"

/* A tick is a second by default. Ticks are counted, so a router that was stopped blames nobody. */
#define TICKS_PER_TIMEOUT 30U
#define SHORTEST_TICK_MS  50U
#define TICKS_TO_PING     2U /* of silence, before one peer is pinged */
#define TICKS_TO_CUT_OFF  7U /* of asking everyone */
#define TICKS_PER_DIAL    3U
/* A kernel pings its gateways every 60 s. Until then a new router may not know who is there. */
#define TICKS_TO_BE_FOUND 61U
/* The rest of the engine's own operations are for forwarding and discovery. */
#define MOST_PINGS (MAX_ERRANDS / 4)

/* What one worker's connections on one interface show. */
struct census {
	uint64_t received;
	bool has_unread; /* the router itself holds a peer's messages back, and so its answers */
	bool has_keepalives;
	bool has_conns;
};

static bool is_watched(const struct weft_worker *worker, const struct port *port)
{
	return engine_routes(worker->engine) && port->iface->listens &&
	       nid_is_on_network(port->iface->self.nid);
}

/* A process on this host answers without the network. */
static bool is_remote(const struct weft_worker *worker, struct weft_nid nid)
{
	return !topology_find(&worker->topology, nid);
}

static bool is_on_subnet_of(const struct iface *iface, struct weft_nid nid)
{
	return iface->netmask && !((iface->self.nid.value ^ nid.value) & iface->netmask);
}

/* A host on one of the router's other subnets can reach this address without using this network. */
static bool comes_by_another_subnet(const struct conn *conn)
{
	const struct topology *topology = &conn->worker->topology;

	if (is_on_subnet_of(conn->port->iface, conn->rail.nid))
		return false;
	for (uint32_t i = 0; i < topology->iface_count; i++)
		if (nid_net(topology->ifaces[i]->self.nid) !=
		            nid_net(conn->port->iface->self.nid) &&
		    is_on_subnet_of(topology->ifaces[i], conn->rail.nid))
			return true;
	return false;
}

static bool counts(const struct conn *conn)
{
	return is_watched(conn->worker, conn->port) && is_remote(conn->worker, conn->rail.nid) &&
	       !comes_by_another_subnet(conn);
}

static struct port *port_at(struct weft_worker *worker, uint32_t index)
{
	return &worker->ports[worker->topology.ifaces[index]->slot];
}

static bool share_a_network(const struct iface *one, const struct iface *other)
{
	return nid_net(one->self.nid) == nid_net(other->self.nid);
}

static bool remembers(const struct nid_ring *ring, struct weft_nid nid)
{
	for (uint32_t i = 0; i < MIN_OF(ring->added, REMEMBERED_PEERS); i++)
		if (ring->nids[i].value == nid.value)
			return true;
	return false;
}

static void remember(struct nid_ring *ring, struct weft_nid nid)
{
	if (!remembers(ring, nid))
		ring->nids[ring->added++ % REMEMBERED_PEERS] = nid;
}

/* ---- The shared verdict ---- */

static void clear_silent(struct weft_engine *engine, struct reach *reach, uint64_t workers)
{
	const uint64_t all = (UINT64_C(1) << engine->worker_count) - 1;

	if (atomic_fetch_and(&reach->silent_workers, ~workers) == all)
		reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
}

static void set_silent(struct weft_engine *engine, struct reach *reach, uint64_t worker)
{
	if (!(atomic_fetch_or(&reach->silent_workers, worker) & worker) &&
	    reach_is_cut_off(reach, engine->worker_count))
		reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
}

static void publish_answer(const struct weft_worker *worker, const struct port *port)
{
	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct iface *iface = worker->topology.ifaces[i];

		if (!share_a_network(iface, port->iface))
			continue;
		iface->reach.answers++;
		iface->reach.suspect = false;
		clear_silent(worker->engine, &iface->reach, UINT64_MAX);
	}
}

static void publish_suspicion(const struct weft_worker *worker, const struct port *port)
{
	for (uint32_t i = 0; i < worker->topology.iface_count; i++)
		if (share_a_network(worker->topology.ifaces[i], port->iface))
			worker->topology.ifaces[i]->reach.suspect = true;
}

/* ---- Asking ---- */

static void ping_peers(struct weft_worker *worker, const struct port *port, uint32_t most)
{
	list_for_each (node, &worker->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (!most || worker->errands >= MOST_PINGS + worker->forwards.in_use)
			return;
		if (conn->port == port && conn->path && conn->path->open == &conn->link &&
		    !conn->path->probing && counts(conn))
			most -= discover_probe(conn->path);
	}
}

/* An initiator cannot be dialled, but its host's refusal is an answer too. */
static void dial(struct weft_worker *worker, struct weft_nid nid)
{
	struct path *path;

	if (is_remote(worker, nid) &&
	    path_get(worker, (struct weft_process){nid, WEFT_PID_LISTENER, 0}, &path) == 0)
		(void)path_probe(path);
}

static void dial_ring(struct weft_worker *worker, const struct nid_ring *ring)
{
	for (uint32_t i = 0; i < MIN_OF(ring->added, REMEMBERED_PEERS); i++)
		dial(worker, ring->nids[i]);
}

static void dial_configured(struct weft_worker *worker, uint32_t net)
{
	uint32_t dialled = 0;

	list_for_each (node, &worker->configured) {
		const struct identity *peer = CONTAINER_OF(node, struct identity, link);

		for (uint32_t i = 0; i < peer->count && dialled < REMEMBERED_PEERS; i++) {
			if (nid_net(peer->rails[i].node.id.nid) != net)
				continue;
			dial(worker, peer->rails[i].node.id.nid);
			dialled++;
		}
	}
}

static void ask_everyone(struct weft_worker *worker, const struct port *port)
{
	ping_peers(worker, port, UINT32_MAX);
	if (port->reach.suspect_ticks % TICKS_PER_DIAL != 0)
		return;
	dial_ring(worker, &port->reach.known);
	dial_ring(worker, &port->reach.wanted);
	if (worker->index == 0)
		dial_configured(worker, nid_net(port->iface->self.nid));
}

/* ---- Each tick ---- */

/* A ping can wait behind other work at a busy weft peer, whose keepalives still arrive. */
static bool has_keepalives(const struct link *link)
{
	return hello_is_from_weft(&link->theirs) && link_is_lively(link) && link->silent_ticks < 2;
}

static void take_census(const struct weft_worker *worker, struct census all[MAX_IFACES])
{
	list_for_each (node, &worker->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);
		struct census *census = &all[conn->port - worker->ports];

		if (conn->link.state > LINK_OPEN || !counts(conn))
			continue;
		census->has_conns = true;
		census->received += conn->link.counts.messages_received;
		census->has_unread |= !list_empty(&conn->to_forward);
		census->has_keepalives |=
			conn->link.state == LINK_OPEN && has_keepalives(&conn->link);
	}
}

static void look_for_answers(const struct weft_worker *worker, struct port *port,
                             const struct census *census)
{
	const uint64_t received = census->received + port->reach.received_closed;

	if (received != port->reach.received || census->has_unread)
		publish_answer(worker, port);
	port->reach.received = received;
}

static void start_over(const struct weft_worker *worker, struct port *port)
{
	struct reach *shared = &port->iface->reach;

	port->reach.answers_seen = shared->answers;
	port->reach.quiet_ticks = 0;
	port->reach.suspect_ticks = 0;
	port->reach.has_failure = false;
	port->reach.wanted.added = 0;
	/* This worker may have set these just after another had heard the answer. */
	shared->suspect = false;
	clear_silent(worker->engine, shared, UINT64_C(1) << worker->index);
}

static void judge(struct weft_worker *worker, struct port *port, const struct census *census)
{
	struct reach_port *own = &port->reach;
	struct reach *shared = &port->iface->reach;
	const uint64_t bit = UINT64_C(1) << worker->index;

	own->age_ticks += own->age_ticks < TICKS_TO_BE_FOUND;
	if (own->answers_seen != shared->answers) {
		start_over(worker, port);
		return;
	}
	/* Nothing can be asked through a quiesced interface. */
	if (port->paused) {
		own->quiet_ticks = own->suspect_ticks = 0;
		return;
	}
	if (++own->quiet_ticks == TICKS_TO_PING)
		ping_peers(worker, port, 1);
	if (own->quiet_ticks > TICKS_TO_PING && (census->has_conns || own->has_failure))
		publish_suspicion(worker, port);
	if (!shared->suspect)
		return;
	ask_everyone(worker, port);
	if (own->suspect_ticks++ >= TICKS_TO_CUT_OFF && !census->has_keepalives &&
	    (own->answers_seen || own->age_ticks == TICKS_TO_BE_FOUND))
		set_silent(worker->engine, shared, bit);
}

static void start_timer(struct weft_worker *worker)
{
	const uint32_t timeout_ms = worker->engine->opts.peer_timeout_ms;

	reactor_start_timer(&worker->reactor, &worker->reach_timer,
	                    MAX_OF(timeout_ms / TICKS_PER_TIMEOUT, SHORTEST_TICK_MS));
}

static void tick(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct weft_worker, reach_timer);
	struct census all[MAX_IFACES] = {0};

	if (worker->refusing)
		return;
	take_census(worker, all);
	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct port *port = port_at(worker, i);

		if (is_watched(worker, port))
			look_for_answers(worker, port, &all[port->iface->slot]);
	}
	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct port *port = port_at(worker, i);

		if (is_watched(worker, port))
			judge(worker, port, &all[port->iface->slot]);
	}
	start_timer(worker);
}

void reach_start(struct weft_worker *worker)
{
	timer_init(&worker->reach_timer, tick);
	if (engine_routes(worker->engine))
		start_timer(worker);
}

void reach_heard(const struct conn *conn)
{
	if (counts(conn))
		publish_answer(conn->worker, conn->port);
}

void reach_conn_closing(const struct conn *conn)
{
	const struct link *link = &conn->link;
	struct reach_port *own = &conn->port->reach;

	if (!counts(conn))
		return;
	own->received_closed += link->counts.messages_received;
	if (conn->rail.pid & WEFT_PID_INITIATOR)
		remember(&own->initiators, conn->rail.nid);
	/* Where a listener was expected, the refusal may be a firewall's, which other routers pass.
	 */
	if (link->host_refused ? remembers(&own->initiators, conn->rail.nid)
	                       : link->failure == -ECONNREFUSED) {
		publish_answer(conn->worker, conn->port);
		remember(&own->known, conn->rail.nid);
		return;
	}
	/* A peer that hangs up is no failure. RDMA reports a lost ping in the same way, though. */
	own->has_failure |= !conn->ready || link->failure != -ECONNRESET || conn->path->probing;
	remember(conn->ready ? &own->known : &own->wanted, conn->rail.nid);
}
