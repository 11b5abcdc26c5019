/*
 * Whether a router can reach any peer on each of its networks. A carrier does not prove that: the
 * switch port may be in the wrong VLAN, or its uplink may have failed.
 *
 * While messages arrive from a network, nothing is sent. After a short silence, each worker pings
 * one peer there. If no reply comes, or a connection fails, the network is suspect, and the workers
 * ping all connected peers and dial those that they remember. When that has failed on every worker,
 * the NI is NI_CUT_OFF until the next answer. A network without known peers or failures stays up.
 */
#include <errno.h>

#include "engine/discovery/discovery.h"
#include "engine/router/router.h"
#include "engine/send/op.h"

/* A tick is 1 s by default. Counting ticks, not time, keeps a paused process from blaming peers. */
#define TICKS_PER_TIMEOUT 30U
#define SHORTEST_TICK_MS  50U
#define TICKS_TO_PING     2U /* ticks of silence before one peer is pinged */
#define TICKS_TO_CUT_OFF  7U /* ticks of pinging all peers before giving up */
#define TICKS_PER_DIAL    3U
/* A kernel pings its gateways every 60 s, so a new router may know no peer for that long. */
#define STARTUP_TICKS 61U
/* Leave most internal operations for forwarding and discovery. */
#define MOST_PINGS (MAX_INTERNAL_OPS / 4)

/* A summary of one worker's connections on one NI. */
struct conn_summary {
	uint64_t received;
	bool has_unread; /* the router is holding back a peer's messages, and so its replies */
	bool has_keepalives;
	bool has_conns;
};

static struct worker_reach *own_reach(const struct weft_worker *worker,
                                      const struct worker_ni *worker_ni)
{
	return &worker->router->reach[worker_ni->ni->slot];
}

static bool is_watched(const struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	return engine_routes(worker->engine) && worker_ni->ni->listens &&
	       nid_is_on_network(worker_ni->ni->self.nid);
}

/* A process on this host answers without using the network, so its answer proves nothing. */
static bool is_remote(const struct weft_worker *worker, struct weft_nid nid)
{
	return !topology_find(&worker->topology, nid);
}

/* A host on another of the router's subnets can reach this NI without using this NI's network. */
static bool comes_by_another_subnet(const struct conn *conn)
{
	const struct topology *topology = &conn->worker->topology;

	if (ni_shares_subnet(conn->worker_ni->ni, conn->rail.nid))
		return false;
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (nid_net(topology->nis[i]->self.nid) != nid_net(conn->worker_ni->ni->self.nid) &&
		    ni_shares_subnet(topology->nis[i], conn->rail.nid))
			return true;
	return false;
}

/* Whether traffic on @p conn shows that the network of its NI works. */
static bool tests_network(const struct conn *conn)
{
	return is_watched(conn->worker, conn->worker_ni) &&
	       is_remote(conn->worker, conn->rail.nid) && !comes_by_another_subnet(conn);
}

static struct worker_ni *worker_ni_at(struct weft_worker *worker, uint32_t index)
{
	return &worker->worker_nis[worker->topology.nis[index]->slot];
}

static bool ring_has(const struct nid_ring *ring, struct weft_nid nid)
{
	for (uint32_t i = 0; i < MIN_OF(ring->added, REMEMBERED_PEERS); i++)
		if (ring->nids[i].value == nid.value)
			return true;
	return false;
}

static void ring_add(struct nid_ring *ring, struct weft_nid nid)
{
	if (!ring_has(ring, nid))
		ring->nids[ring->added++ % REMEMBERED_PEERS] = nid;
}

/* ---- The state that all workers share ---- */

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

static void publish_answer(const struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		struct ni *ni = worker->topology.nis[i];

		if (nid_net(ni->self.nid) != nid_net(worker_ni->ni->self.nid))
			continue;
		ni->reach.answers++;
		ni->reach.suspect = false;
		clear_silent(worker->engine, &ni->reach, UINT64_MAX);
	}
}

static void publish_suspicion(const struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	for (uint32_t i = 0; i < worker->topology.ni_count; i++)
		if (nid_net(worker->topology.nis[i]->self.nid) == nid_net(worker_ni->ni->self.nid))
			worker->topology.nis[i]->reach.suspect = true;
}

/* ---- Pinging and dialling peers ---- */

static void ping_peers(struct weft_worker *worker, const struct worker_ni *worker_ni, uint32_t most)
{
	list_for_each (node, &worker->peers->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (!most ||
		    worker->send->internal_ops >= MOST_PINGS + worker->router->forwards.in_use)
			return;
		if (conn->worker_ni == worker_ni && conn->peer_ni &&
		    conn->peer_ni->open == &conn->link && !conn->peer_ni->probing &&
		    tests_network(conn))
			most -= discover_probe(conn->peer_ni);
	}
}

/* Dial the listener at @p nid. If only an initiator was there, the host's refusal is an answer. */
static void dial(struct weft_worker *worker, struct weft_nid nid)
{
	struct peer_ni *peer_ni;

	if (is_remote(worker, nid) &&
	    peer_ni_get(worker, (struct weft_process){nid, WEFT_PID_LISTENER, 0}, &peer_ni) == 0)
		(void)peer_ni_try_dial(peer_ni);
}

static void dial_ring(struct weft_worker *worker, const struct nid_ring *ring)
{
	for (uint32_t i = 0; i < MIN_OF(ring->added, REMEMBERED_PEERS); i++)
		dial(worker, ring->nids[i]);
}

static void dial_configured(struct weft_worker *worker, uint32_t net)
{
	uint32_t dialled = 0;

	list_for_each (node, &worker->peers->configured) {
		const struct peer *peer = CONTAINER_OF(node, struct peer, link);

		for (uint32_t i = 0; i < peer->count && dialled < REMEMBERED_PEERS; i++) {
			if (nid_net(peer->nids[i].node.id.nid) != net)
				continue;
			dial(worker, peer->nids[i].node.id.nid);
			dialled++;
		}
	}
}

static void ping_and_dial_all(struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	ping_peers(worker, worker_ni, UINT32_MAX);
	if (own_reach(worker, worker_ni)->suspect_ticks % TICKS_PER_DIAL != 0)
		return;
	dial_ring(worker, &own_reach(worker, worker_ni)->known);
	dial_ring(worker, &own_reach(worker, worker_ni)->wanted);
	if (worker->index == 0)
		dial_configured(worker, nid_net(worker_ni->ni->self.nid));
}

/* ---- Each tick ---- */

/* A ping can be delayed at a busy weft peer, whose keepalives show that the network works. */
static bool has_keepalives(const struct link *link)
{
	return hello_is_from_weft(&link->theirs) && link_heard_recently(link) &&
	       link->silent_ticks < 2;
}

static void summarise_conns(const struct weft_worker *worker, struct conn_summary all[MAX_NIS])
{
	list_for_each (node, &worker->peers->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);
		struct conn_summary *summary = &all[conn->worker_ni - worker->worker_nis];

		if (conn->link.state > LINK_OPEN || !tests_network(conn))
			continue;
		summary->has_conns = true;
		summary->received += conn->link.counts.messages_received;
		summary->has_unread |= !list_empty(&conn->to_forward);
		summary->has_keepalives |=
			conn->link.state == LINK_OPEN && has_keepalives(&conn->link);
	}
}

static void look_for_answers(const struct weft_worker *worker, struct worker_ni *worker_ni,
                             const struct conn_summary *summary)
{
	struct worker_reach *own = own_reach(worker, worker_ni);
	const uint64_t received = summary->received + own->received_closed;

	if (received != own->received || summary->has_unread)
		publish_answer(worker, worker_ni);
	own->received = received;
}

static void update_reach(struct weft_worker *worker, struct worker_ni *worker_ni,
                         const struct conn_summary *summary)
{
	struct worker_reach *own = own_reach(worker, worker_ni);
	struct reach *shared = &worker_ni->ni->reach;
	const uint64_t bit = UINT64_C(1) << worker->index;

	own->age_ticks += own->age_ticks < STARTUP_TICKS;
	if (own->answers_seen != shared->answers) {
		own->answers_seen = shared->answers;
		own->quiet_ticks = own->suspect_ticks = 0;
		own->has_failure = false;
		own->wanted.added = 0;
		/* This worker may have set these just after another worker cleared them. */
		shared->suspect = false;
		clear_silent(worker->engine, shared, bit);
		return;
	}
	/* A quiesced NI sends no pings, so its silence proves nothing. */
	if (worker_ni->paused) {
		own->quiet_ticks = own->suspect_ticks = 0;
		return;
	}
	if (++own->quiet_ticks == TICKS_TO_PING)
		ping_peers(worker, worker_ni, 1);
	if (own->quiet_ticks > TICKS_TO_PING && (summary->has_conns || own->has_failure))
		publish_suspicion(worker, worker_ni);
	if (!shared->suspect)
		return;
	ping_and_dial_all(worker, worker_ni);
	if (own->suspect_ticks++ >= TICKS_TO_CUT_OFF && !summary->has_keepalives &&
	    (own->answers_seen || own->age_ticks == STARTUP_TICKS))
		set_silent(worker->engine, shared, bit);
}

static void start_timer(struct weft_worker *worker)
{
	const uint32_t timeout_ms = worker->engine->opts.peer_timeout_ms;

	reactor_start_timer(&worker->reactor, &worker->router->reach_timer,
	                    MAX_OF(timeout_ms / TICKS_PER_TIMEOUT, SHORTEST_TICK_MS));
}

static void tick(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct router, reach_timer)->worker;
	struct conn_summary all[MAX_NIS] = {0};

	if (worker->shutting_down)
		return;
	summarise_conns(worker, all);
	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		struct worker_ni *worker_ni = worker_ni_at(worker, i);

		if (is_watched(worker, worker_ni))
			look_for_answers(worker, worker_ni, &all[worker_ni->ni->slot]);
	}
	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		struct worker_ni *worker_ni = worker_ni_at(worker, i);

		if (is_watched(worker, worker_ni))
			update_reach(worker, worker_ni, &all[worker_ni->ni->slot]);
	}
	start_timer(worker);
}

void reach_start(struct weft_worker *worker)
{
	timer_init(&worker->router->reach_timer, tick);
	if (engine_routes(worker->engine))
		start_timer(worker);
}

void reach_heard(const struct conn *conn)
{
	if (tests_network(conn))
		publish_answer(conn->worker, conn->worker_ni);
}

void reach_conn_closing(const struct conn *conn)
{
	const struct link *link = &conn->link;
	struct worker_reach *own = own_reach(conn->worker, conn->worker_ni);

	if (!tests_network(conn))
		return;
	own->received_closed += link->counts.messages_received;
	if (conn->rail.pid & WEFT_PID_INITIATOR)
		ring_add(&own->initiators, conn->rail.nid);
	/*
	 * A refusal shows that the network works. But a refused TCP connection counts only from an
	 * initiator's host: where a listener was expected, it may come from a firewall.
	 */
	if (link->host_refused ? ring_has(&own->initiators, conn->rail.nid)
	                       : link->failure == -ECONNREFUSED) {
		publish_answer(conn->worker, conn->worker_ni);
		ring_add(&own->known, conn->rail.nid);
		return;
	}
	/*
	 * A close by the peer is no failure, unless a ping was pending: RDMA reports a lost ping so
	 * too.
	 */
	own->has_failure |= !conn->ready ||
	                    (link->failure != -ECONNRESET && link->failure != -ENOTCONN) ||
	                    conn->peer_ni->probing;
	ring_add(conn->ready ? &own->known : &own->wanted, conn->rail.nid);
}
