#include "engine/core/discover.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/peer_status.h"

#define MEET_AGAIN_MS 100U
/* The part of the peer timeout after which a first ping through a router is repeated. */
#define PINGS_PER_TIMEOUT 120U

enum purpose {
	TO_MEET,
	TO_MEET_AFAR,
	TO_SCOUT,
	TO_CHECK,
	TO_PROBE,
	TO_ANNOUNCE,
	TO_ANNOUNCE_AFAR,
};

struct discovery {
	struct news news;
	enum purpose purpose;
	struct path *path;
	uint64_t incarnation; /* of that connection */
	struct conn *conn;    /* to meet on, until it closes */
	uint32_t told;        /* the sequence of the topology that it pushes */
	bool status_only;     /* the peer knows these NIDs already */
	bool renames;         /* it tells the peer that this engine has another primary NID */
	uint8_t block[WEFT_PING_BYTES];
};

static bool begin(struct path *path, struct conn *conn, enum purpose purpose);
static void meet_later(struct conn *conn);

static void meet_again(struct timer *timer)
{
	struct conn *conn = CONTAINER_OF(timer, struct conn, meeting);

	if (conn->discovery || !begin(conn->path, conn, TO_MEET))
		meet_later(conn);
}

static void meet_after(struct conn *conn, uint32_t ms)
{
	conn->meets_again = true;
	conn->meeting.fire = meet_again;
	if (conn->link.state == LINK_OPEN && !conn->worker->refusing)
		reactor_start_timer(&conn->worker->reactor, &conn->meeting, ms);
}

/* Else the two would take each other's rails for strangers for as long as the connection lasts. */
static void meet_later(struct conn *conn)
{
	meet_after(conn, MEET_AGAIN_MS);
}

static void finish(struct discovery *discovery)
{
	struct conn *conn = discovery->conn;

	if (conn) {
		conn->discovery = NULL;
		path_conn_ready(conn);
		discover_announce(conn);
	}
	if (discovery->purpose == TO_MEET_AFAR) {
		discovery->path->meeting_first = false;
		ways_changed(discovery->path->worker);
	}
	if (discovery->purpose == TO_PROBE)
		discovery->path->probing = false;
	path_release(discovery->path);
	free(discovery);
}

/* A kernel that has not answered once will not do so later. */
static void fail(struct discovery *discovery, int status)
{
	if (discovery->conn &&
	    (status == -ENOMEM || hello_is_from_weft(&discovery->conn->link.theirs)))
		meet_later(discovery->conn);
	finish(discovery);
}

/* Traffic waits for a meeting, so it is short. A scout also waits for the home worker's dial. */
static uint32_t patience_ms(const struct discovery *discovery)
{
	const uint32_t timeout_ms = discovery->path->worker->engine->opts.peer_timeout_ms;

	if (discovery->purpose == TO_CHECK || discovery->purpose == TO_PROBE)
		return timeout_ms;
	return discovery->purpose == TO_SCOUT ? timeout_ms * 2 : timeout_ms / 2;
}

static bool ask(struct discovery *discovery, enum lnet_type type, uint32_t length, msg_fn *done)
{
	struct op *op = errand_take(discovery->path, done, discovery, patience_ms(discovery));

	if (!op)
		return false;
	op->xfer.header = (struct lnet_header){.type = (uint8_t)type,
	                                       .portal = WEFT_PING_PORTAL,
	                                       .match_bits = WEFT_PING_BITS,
	                                       .length = length};
	op->xfer.span = span_of(discovery->block, length);
	op->wants_ack = true;
	op->pinned = discovery->purpose != TO_MEET_AFAR && discovery->purpose != TO_ANNOUNCE_AFAR;
	if (discovery->conn)
		op_send(op, &discovery->conn->link);
	else if (discovery->purpose == TO_SCOUT)
		relay_send(op, discovery->path);
	else if (!op->pinned)
		ways_send(discovery->path, op);
	else
		path_send_here(discovery->path, op);
	return true;
}

static void conclude(struct news *news)
{
	struct discovery *discovery = CONTAINER_OF(news, struct discovery, news);

	if (news->lost)
		fail(discovery, -ENOMEM);
	else
		finish(discovery);
}

static void note_acknowledgement(struct discovery *discovery)
{
	discovery->news.heard = discovery->told;
	if (discovery->conn)
		discovery->conn->heard = discovery->told;
}

static void on_pushed(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const int status = op->status;
	struct discovery *discovery = errand_give(op);

	if (status) {
		fail(discovery, status);
		return;
	}
	note_acknowledgement(discovery);
	if (discovery->news.ping.shm.nid.value)
		identity_send_round(worker_of(here), &discovery->news, conclude);
	else
		finish(discovery);
}

/* An initiator is one peer to a weft node by the addresses from which it would dial its rails. */
static void add_own_sources(const struct conn *conn, const struct ping *theirs, struct ping *ours)
{
	struct weft_worker *worker = conn->worker;

	ours->features |= PING_ONE_PEER;
	ping_add_rail(ours, conn->link.ours.source.nid, true);
	for (uint32_t i = 0; i < theirs->count; i++) {
		const struct weft_process rail = {theirs->rails[i].nid, WEFT_PID_LISTENER, 0};
		const int index = net_iface_for(&worker->topology, rail, 0);
		const struct weft_nid source =
			index < 0 ? (struct weft_nid){0}
				  : net_source(worker->ports[index].iface, rail.nid);
		const struct path *hop = path_find(worker, rail);

		if (hop && hop->open && ni_link_is_down(conn_of_link(hop->open)->ni))
			ping_add_rail(ours, hop->open->ours.source.nid, false);
		if ((uint32_t)source.value)
			ping_add_rail(ours, source, true);
	}
}

/* A list that leaves out the NID that it comes from would make a weft peer forget all the rest. */
static bool would_disown(const struct conn *conn)
{
	return conn->port->leaving && hello_is_from_weft(&conn->link.theirs);
}

static bool wants_push(const struct discovery *discovery, const struct ping *theirs)
{
	const struct conn *conn = discovery->conn;
	const bool weft = conn && hello_is_from_weft(&conn->link.theirs);

	if (!engine_discovers(discovery->path->worker->engine) ||
	    !(ping_node_flags(theirs->features) & WEFT_NODE_MULTI_RAIL))
		return false;
	if (!conn)
		return discovery->purpose == TO_MEET_AFAR &&
		       (discovery->path->worker->follower.had_other_nids ||
		        ping_of_engine(discovery->path->worker, false).count > 1);
	if (would_disown(conn))
		return false;
	if (!conn->port->iface->listens)
		return weft && (theirs->count > 1 || theirs->shm.nid.value);
	/* A weft node that dials has asked by itself. A kernel may remember a former start. */
	return !weft || conn->link.ours.type == HELLO_REQUEST || conn->meets_again;
}

static void push(struct news *news)
{
	struct discovery *discovery = CONTAINER_OF(news, struct discovery, news);
	const struct conn *conn = discovery->conn;

	if (!news->lost && wants_push(discovery, &news->ping)) {
		struct ping ours = ping_of_engine(discovery->path->worker,
		                                  conn && hello_is_from_weft(&conn->link.theirs));

		if (conn && !conn->port->iface->listens)
			add_own_sources(conn, &news->ping, &ours);
		discovery->told = discovery->path->worker->topology.sequence;
		if (ask(discovery, LNET_PUT, ping_encode(discovery->block, &ours), on_pushed))
			return;
		news->lost = true;
	}
	conclude(news);
}

/* A ping may wait behind a router's other work. A weft node shows all the same that it runs. */
static bool is_only_busy(const struct path *gateway)
{
	return gateway->open && hello_is_from_weft(&gateway->open->theirs) &&
	       link_is_lively(gateway->open);
}

static void on_pinged(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const int status = op->status;
	const uint32_t length = status ? 0 : op->moved;
	const bool privileged_afar =
		!status && lnet_is_routed(&op->xfer.header) && op->answer_privileged;
	struct discovery *discovery = errand_give(op);
	struct ping *ping = &discovery->news.ping;
	struct path *path = discovery->path;
	const bool understood = ping_decode(discovery->block, length, path->node.id.nid, ping);

	discovery->news.privileged |= privileged_afar;
	if (understood) {
		path->node_flags = ping_node_flags(ping->features);
		path->answered = true;
	}
	if (understood && discovery->purpose != TO_MEET_AFAR)
		peer_status_take_answer(path, ping);
	else if (path->gateway && (status == 0 || (status == -ETIMEDOUT && !is_only_busy(path))))
		gateway_take_ping(path, NULL);
	if (discovery->purpose == TO_SCOUT)
		path_scouted(path, status == -ETIMEDOUT ? -EHOSTDOWN : status,
		             understood && ping->from_weft);
	if (understood && discovery->purpose <= TO_MEET_AFAR)
		identity_learn(worker_of(here), path->node.id, discovery->incarnation,
		               &discovery->news, push);
	else if (status)
		fail(discovery, status);
	else
		finish(discovery);
}

static struct discovery *make(struct path *path, struct conn *conn, enum purpose purpose)
{
	/* Zeroed, since the peer may report bytes of `block` that it has not written. */
	struct discovery *discovery = calloc(1, sizeof(*discovery));

	if (!discovery)
		return NULL;
	discovery->news = (struct news){.dialled = conn && conn->link.ours.type == HELLO_REQUEST,
	                                .privileged = conn && conn->privileged};
	discovery->purpose = purpose;
	discovery->path = path;
	discovery->conn = conn;
	discovery->status_only = false;
	discovery->renames = purpose >= TO_ANNOUNCE && path->worker->follower.renamed;
	discovery->incarnation = conn ? conn->link.theirs.incarnation : 0;
	return discovery;
}

/* Its first question. If that cannot be asked, it is freed. */
static bool set_out(struct discovery *discovery, enum lnet_type type, uint32_t length, msg_fn *done)
{
	struct conn *conn = discovery->conn;

	if (conn)
		conn->discovery = discovery;
	if (ask(discovery, type, length, done)) {
		discovery->path->holds++;
		return true;
	}
	if (conn)
		conn->discovery = NULL;
	free(discovery);
	return false;
}

static bool begin(struct path *path, struct conn *conn, enum purpose purpose)
{
	struct discovery *discovery = make(path, conn, purpose);

	return discovery && set_out(discovery, LNET_GET, WEFT_PING_BYTES, on_pinged);
}

bool discover_conn(struct conn *conn)
{
	struct path *path = conn->path;
	const struct weft_process id = path->node.id;

	/* An initiator pushes if it has anything to say. */
	if (!path->gateway && (!engine_discovers(conn->worker->engine) || !conn->ticket ||
	                       !nid_is_on_network(id.nid) || (id.pid & WEFT_PID_INITIATOR)))
		return false;
	if (begin(path, conn, TO_MEET))
		return true;
	meet_later(conn);
	return false;
}

void discover_again(struct path *path)
{
	list_for_each (node, &path->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (conn->privileged && conn->link.state == LINK_OPEN) {
			meet_after(conn, 0);
			return;
		}
	}
}

void discover_conn_closing(struct conn *conn)
{
	if (conn->discovery)
		conn->discovery->conn = NULL;
	conn->discovery = NULL;
	timer_stop(&conn->meeting);
}

/*
 * Either side's messages may come from any of its NIDs. No connection tells when such a peer has
 * restarted and forgotten that, so they meet again as long as there is traffic.
 */
void discover_afar(struct path *path)
{
	struct weft_worker *worker = path->worker;
	const struct weft_engine *engine = worker->engine;
	const bool first = !path->next_meeting_ns;

	if (worker->reactor.now_ns < path->next_meeting_ns)
		return;
	path->next_meeting_ns = worker->reactor.now_ns + engine->opts.peer_timeout_ms * NS_PER_MS;
	if (engine_discovers(engine) && !(path->node.id.pid & WEFT_PID_INITIATOR) &&
	    routes_reach(&worker->topology, path->node.id.nid) && begin(path, NULL, TO_MEET_AFAR))
		path->meeting_first = first;
	path->first_pings = 1;
}

/* A router drops a ping for a peer that is not up yet, and tells nobody. The pauses double. */
void discover_afar_again(struct path *path)
{
	const uint32_t timeout_ms = path->worker->engine->opts.peer_timeout_ms;
	const uint64_t first_ns = path->next_meeting_ns - timeout_ms * NS_PER_MS;
	const uint64_t pause_ns = MAX_OF(timeout_ms / PINGS_PER_TIMEOUT, MEET_AGAIN_MS) * NS_PER_MS;

	if (path->worker->reactor.now_ns < first_ns + (pause_ns << path->first_pings) - pause_ns)
		return;
	path->first_pings++;
	(void)begin(path, NULL, TO_MEET_AFAR);
}

bool discover_scout(struct path *path)
{
	return begin(path, NULL, TO_SCOUT);
}

void discover_check(struct path *gateway)
{
	(void)begin(gateway, NULL, TO_CHECK);
}

bool discover_probe(struct path *path)
{
	path->probing = begin(path, NULL, TO_PROBE);
	return path->probing;
}

static void on_announced(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const int status = op->status;
	struct discovery *discovery = errand_give(op);
	struct weft_worker *worker = worker_of(here);
	const struct identity *identity = identity_find(worker, discovery->path->node.id);

	/* The peer can no longer reply to what it has received under the former name. */
	if (discovery->renames && worker->layer)
		worker->layer->lose_link(worker, discovery->path->node.id);
	/* Finishing then pushes the status again. */
	if (status == -ETIMEDOUT && discovery->conn && discovery->status_only)
		discovery->conn->told_status = worker->status_changes - 1;
	if (discovery->status_only) {
		finish(discovery);
		return;
	}
	if (status) {
		fail(discovery, status);
		return;
	}
	note_acknowledgement(discovery);
	/* Only a meeting lets the other workers know that shared memory may be used. */
	if (discovery->conn && identity && identity->shm.identity &&
	    !identity_knows_our_shm(identity, worker))
		meet_after(discovery->conn, 0);
	finish(discovery);
}

static bool announce(struct path *path, struct conn *conn, bool status_only)
{
	const struct weft_worker *worker = path->worker;
	struct discovery *discovery = make(path, conn, conn ? TO_ANNOUNCE : TO_ANNOUNCE_AFAR);
	struct ping ours = ping_of_engine(worker, conn && hello_is_from_weft(&conn->link.theirs));

	if (!discovery)
		return false;
	/* A kernel drops a push without this bit, which it sets itself even with discovery off. */
	ours.features |= PING_MULTI_RAIL;
	discovery->told = worker->topology.sequence;
	discovery->status_only = status_only;
	discovery->renames &= !status_only;
	return set_out(discovery, LNET_PUT, ping_encode(discovery->block, &ours), on_announced);
}

static bool takes_nids(const struct conn *conn)
{
	return engine_discovers(conn->worker->engine) && nid_is_on_network(conn->rail.nid) &&
	       (hello_is_from_weft(&conn->link.theirs) ||
	        (conn->path->node_flags & WEFT_NODE_MULTI_RAIL));
}

/*
 * Any neighbour may have a route through a router, whether it discovers or not, and on shared
 * memory too. A connection that cannot send now is told when that changes.
 */
static bool lacks_status(const struct conn *conn)
{
	const struct weft_worker *worker = conn->worker;

	return conn->told_status != worker->status_changes && !worker->refusing &&
	       (takes_nids(conn) || engine_routes(worker->engine)) && !conn->port->paused &&
	       !conn->port->leaving && !ni_link_is_down(conn->ni);
}

void discover_announce(struct conn *conn)
{
	const struct weft_worker *worker = conn->worker;
	bool lacks_nids;

	/* A push says that the peer is known here, so it waits for the meeting. */
	if (conn->link.state != LINK_OPEN || !conn->ticket || conn->discovery ||
	    timer_running(&conn->meeting) || would_disown(conn))
		return;
	lacks_nids = conn->told != worker->topology.sequence && takes_nids(conn);
	if (!lacks_nids && !lacks_status(conn))
		return;
	conn->told_status = worker->status_changes;
	/* An initiator's list depends on the peer's, so it pings first. */
	if (!conn->port->iface->listens) {
		if (conn->path->identity && hello_is_from_weft(&conn->link.theirs))
			meet_after(conn, 0);
		return;
	}
	conn->told = worker->topology.sequence;
	if (announce(conn->path, conn, !lacks_nids))
		return;
	conn->told_status--;
	meet_later(conn);
}

void discover_announce_afar(struct path *path)
{
	if (!path->port && path->next_meeting_ns && engine_discovers(path->worker->engine) &&
	    (path->node_flags & WEFT_NODE_MULTI_RAIL))
		(void)announce(path, NULL, false);
}
