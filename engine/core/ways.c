/*
 * Choosing among a peer's rails, or the gateways to its network. A way is healthy while it has an
 * open link, so traffic never waits on a doubtful one: that is dialled on the side, and taken back
 * when it answers.
 */
#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/failover.h"
#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/sized.h"

#define MAX_WAYS WEFT_MAX_ROUTES
/* How long traffic waits for a better way that is being dialled, while a worse one is ready. */
#define WAIT_FOR_BETTER_MS 100U
/* The part of the peer timeout that traffic waits for a route that is down: 1 s by default. */
#define ROUTE_WAITS_PER_TIMEOUT 30U

/* The lowest rank wins. A route's priority lies between these. */
#define RANK_RELAYED      (UINT64_C(1) << 1)
#define RANK_NETWORK      UINT64_C(1)
#define RANK_OTHER_SOURCE UINT64_C(1)
#define RANK_PRIORITY     2U
#define RANK_STALLED      (UINT64_C(1) << 40)
#define RANK_QUIESCED     (UINT64_C(1) << 41)
#define RANK_DOWN         (UINT64_C(1) << 42)

struct way {
	struct path *hop;
	uint64_t rank;
	struct weft_process beyond; /* for a gateway, the NID that it is to reach */
	int refusal;                /* its link is open, but must not be used */
};

struct ways {
	uint32_t count;
	struct way all[MAX_WAYS];
};

static struct way *add_way(struct ways *ways, struct weft_worker *worker, struct weft_process id,
                           uint64_t rank)
{
	struct path *hop;

	if (path_get(worker, id, &hop) != 0 || !hop->port || hop->port->iface->driver->caps.local)
		return NULL;
	rank += (hop->port->paused ? RANK_QUIESCED : 0) + (path_is_down(hop) ? RANK_DOWN : 0);
	ways->all[ways->count] = (struct way){.hop = hop, .rank = rank};
	return &ways->all[ways->count++];
}

static void add_rails(struct ways *ways, const struct path *path, bool forwarding)
{
	const struct identity *identity = path->identity;
	const bool shares = identity->shm.identity && !forwarding &&
	                    identity_knows_our_shm(identity, path->worker);
	struct way *shm = shares ? add_way(ways, path->worker, identity->shm.node.id, 0) : NULL;
	/* A kernel takes an initiator on another network for another node, or for a restart. */
	const bool one_network =
		identity->met_on && !identity->is_weft && !path->worker->engine->listens;

	if (shm && shm->hop->open &&
	    !identity_vouches(path->worker, shm->hop->node.id, shm->hop->open->theirs.incarnation))
		shm->refusal = -EHOSTUNREACH;
	for (uint32_t i = 0; i < identity->count; i++) {
		const struct weft_process rail = identity->rails[i].node.id;

		/* The sender chose the network, and may have no route to the peer's others. */
		if (forwarding ? nid_net(rail.nid) == nid_net(path->node.id.nid)
		               : !one_network || nid_net(rail.nid) == identity->met_on)
			add_way(ways, path->worker, rail, RANK_NETWORK);
	}
	/* Another worker is the only way to an initiator that has not connected to this one. */
	for (struct way *way = ways->all; way < ways->all + ways->count; way++)
		way->rank += !path_is_dialable(way->hop) && !way->hop->open ? RANK_RELAYED : 0;
}

static void add_gateways(struct ways *ways, struct weft_worker *worker, struct weft_process beyond)
{
	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		struct way *way = route->net == nid_net(beyond.nid)
		                          ? add_way(ways, worker, route_gateway(route),
		                                    (uint64_t)route->priority << RANK_PRIORITY)
		                          : NULL;

		if (!way)
			continue;
		way->beyond = beyond;
		way->rank += way->hop->stalled ? RANK_STALLED : 0;
		if ((worker->routes_down >> i & 1) && (way->hop->open || way->hop->relayed))
			way->refusal = -ENETUNREACH;
	}
}

static bool is_up(const struct way *way)
{
	return !way->refusal && way->rank < RANK_STALLED && (way->hop->open || way->hop->relayed);
}

static bool have_one_source(const struct path *one, const struct path *other)
{
	return one->open && other->open
	               ? one->open->ours.source.nid.value == other->open->ours.source.nid.value
	               : nid_net(one->node.id.nid) == nid_net(other->node.id.nid);
}

/*
 * Beyond a router, each address of an initiator is a peer of its own. So of equal routes it uses
 * those that it reaches from the same address as the first, for as long as that one is up.
 */
static void keep_to_one_source(struct ways *ways)
{
	const struct way *first = NULL;

	for (const struct way *way = ways->all; way < ways->all + ways->count; way++)
		if (is_up(way) && (!first || way->rank < first->rank))
			first = way;
	for (struct way *way = ways->all; first && way < ways->all + ways->count; way++)
		way->rank += have_one_source(way->hop, first->hop) ? 0 : RANK_OTHER_SOURCE;
}

static void list_ways(struct ways *ways, const struct path *path, const struct op *op)
{
	ways->count = 0;
	if (path->identity)
		add_rails(ways, path, op->forwarded);
	if (ways->count)
		return;
	add_gateways(ways, path->worker, path->node.id);
	/* The primary NID, by which events name a peer, may be on a network with no route. */
	for (uint32_t i = 0; !ways->count && path->identity && i < path->identity->count; i++)
		add_gateways(ways, path->worker, path->identity->rails[i].node.id);
	if (!path->worker->engine->listens)
		keep_to_one_source(ways);
}

static bool is_ready(const struct way *way)
{
	const struct path *hop = way->hop;

	if (way->refusal)
		return false;
	return hop->open || hop->relayed ||
	       (!path_is_dialable(hop) && hop->worker->reactor.now_ns >= hop->next_probe_ns);
}

static bool is_promising(const struct path *hop)
{
	return !hop->failures &&
	       hop->worker->reactor.now_ns - hop->wanted_ns < WAIT_FOR_BETTER_MS * NS_PER_MS;
}

static void review_soon(struct weft_worker *worker)
{
	if (!timer_running(&worker->ways_timer))
		reactor_start_timer(&worker->reactor, &worker->ways_timer, WAIT_FOR_BETTER_MS / 2);
}

/* The least loaded of the best that are ready: a rail that has stopped soon gets no more. */
static const struct way *choose(struct path *path, const struct ways *ways)
{
	const struct way *best = NULL;
	bool better_coming = false;

	path->turn++;
	for (uint32_t i = 0; i < ways->count; i++) {
		const struct way *way = &ways->all[(path->turn + i) % ways->count];

		if (is_ready(way) &&
		    (!best || way->rank < best->rank ||
		     (way->rank == best->rank && way->hop->load < best->hop->load)))
			best = way;
	}
	for (const struct way *way = ways->all; best && way < ways->all + ways->count; way++)
		if (way->rank <= best->rank && !is_ready(way) && !way->refusal &&
		    path_probe(way->hop))
			better_coming |= way->rank < best->rank && is_promising(way->hop);
	if (better_coming)
		review_soon(path->worker);
	return better_coming ? NULL : best;
}

static void go(struct path *path, const struct way *way, struct op *op)
{
	struct lnet_header *header = &op->xfer.header;
	struct path *hop = way->hop;
	const bool routed = way->beyond.nid.value;
	const struct weft_process destination =
		op->forwarded && !routed ? hop->node.id : way->beyond;

	header->destination = destination.nid;
	header->destination_pid = destination.pid;
	/* Nothing beats shared memory, so there is nothing more to choose while its link lasts. */
	if (!routed && way->rank == 0 && hop->open)
		path_borrow_link(path, hop);
	op_go_by(op, hop);
	path_send_here(hop, op);
}

static void forget_ping(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	(void)errand_give(CONTAINER_OF(msg, struct op, msg));
}

static bool may_be_cut_off(const struct way *way)
{
	return way->refusal && way->beyond.nid.value && way->hop->open &&
	       hello_is_from_weft(&way->hop->open->theirs) &&
	       (way->hop->node_flags & WEFT_NODE_ROUTER);
}

/*
 * A weft router calls a network down when none of the peers that it knows there answers. This one
 * may be new to it, so it is pinged through each such router. If it answers, the router pushes that
 * the network is up.
 */
static void try_down_routes(struct path *path, const struct ways *ways)
{
	const uint64_t now_ns = path->worker->reactor.now_ns;
	const uint32_t timeout_ms = path->worker->engine->opts.peer_timeout_ms;

	if (path->routes_tried_ns && now_ns - path->routes_tried_ns < timeout_ms * NS_PER_MS)
		return;
	for (const struct way *way = ways->all; way < ways->all + ways->count; way++) {
		struct op *op = may_be_cut_off(way)
		                        ? errand_take(path, forget_ping, NULL, timeout_ms / 4)
		                        : NULL;

		if (!op)
			continue;
		op->xfer.header = (struct lnet_header){
			.type = LNET_GET, .portal = WEFT_PING_PORTAL, .match_bits = WEFT_PING_BITS};
		op->xfer.span = span_of(NULL, 0);
		op->resends_left = 0;
		go(path, way, op);
		path->routes_tried_ns = MAX_OF(now_ns, 1U);
	}
}

static bool awaits_down_routes(const struct path *path)
{
	const uint32_t wait_ms =
		path->worker->engine->opts.peer_timeout_ms / ROUTE_WAITS_PER_TIMEOUT;

	return path->routes_tried_ns && path->worker->reactor.now_ns - path->routes_tried_ns <
	                                        MAX_OF(wait_ms, WAIT_FOR_BETTER_MS) * NS_PER_MS;
}

static struct op *first_stranded(const struct path *path)
{
	return list_empty(&path->stranded) ? NULL
	                                   : LIST_FIRST_OF(&path->stranded, struct op, queue);
}

/* Zero while some way has yet to be tried for the operation; else why it fails. */
static int try_harder(const struct op *op, const struct ways *ways)
{
	int status = -ENETUNREACH;

	for (const struct way *way = ways->all; way < ways->all + ways->count && status; way++) {
		const struct path *hop = way->hop;

		if (way->refusal)
			continue;
		if (path_is_dialable(hop) && hop->failed_at <= op->stranded_at)
			status = 0;
		else
			status = hop->failure ? hop->failure : -EHOSTUNREACH;
	}
	/* One that has refused may be back long before a silent one is given up. */
	for (const struct way *way = ways->all; way < ways->all + ways->count && !status; way++)
		if (!way->refusal && path_is_dialable(way->hop))
			path_want(way->hop);
	return status;
}

static void review(struct path *path)
{
	for (struct op *op; (op = first_stranded(path)) != NULL;) {
		const struct way *way;
		struct ways ways;
		int status;

		/* Discovery may have left it with one rail, or a change made it a neighbour. */
		if (!path_has_ways(path)) {
			op->xfer.header.destination =
				op->forwarded ? path->node.id.nid : (struct weft_nid){0};
			op_stop_waiting(op);
			path_send_here(path, op);
			continue;
		}
		if (path->meeting_first && !op->errand) {
			review_soon(path->worker);
			return;
		}
		list_ways(&ways, path, op);
		if (UNLIKELY(path->worker->routes_down))
			try_down_routes(path, &ways);
		way = choose(path, &ways);
		if (way) {
			op_stop_waiting(op);
			go(path, way, op);
			continue;
		}
		status = try_harder(op, &ways);
		if (!status)
			return;
		if (awaits_down_routes(path)) {
			review_soon(path->worker);
			return;
		}
		op->resends_left = 0;
		op_abort(op, status);
	}
	list_remove(&path->of_stranded);
}

void ways_send(struct path *path, struct op *op)
{
	bool first;

	if (UNLIKELY(!path->port) && !op->errand)
		discover_afar(path);
	/* Discovery goes ahead of what waits for it. */
	first = list_empty(&path->stranded) || (op->errand && !op->forwarded);
	op->waiting = OP_WAITS_CONNECTION;
	op->stranded_at = path->worker->failures;
	list_append(first ? path->stranded.next : &path->stranded, &op->queue);
	if (!first)
		return;
	list_enlist(&path->worker->stranded, &path->of_stranded);
	review(path);
}

static void review_all(struct thread_msg *msg, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);
	struct list paths;

	CONTAINER_OF(msg, struct notice, msg)->queued = false;
	list_take_all(&paths, &worker->stranded);
	while (!list_empty(&paths)) {
		struct path *path = LIST_FIRST_OF(&paths, struct path, of_stranded);

		list_remove(&path->of_stranded);
		list_append(&worker->stranded, &path->of_stranded);
		if (path->meeting_first)
			discover_afar_again(path);
		review(path);
	}
}

void ways_changed(struct weft_worker *worker)
{
	if (!list_empty(&worker->stranded))
		worker_notify(worker, &worker->ways_changed, review_all);
}

static void stop_waiting_for_better(struct timer *timer)
{
	ways_changed(CONTAINER_OF(timer, struct weft_worker, ways_timer));
}

void ways_init(struct weft_worker *worker)
{
	list_init(&worker->stranded);
	timer_init(&worker->ways_timer, stop_waiting_for_better);
	failover_init(worker);
}

static bool any_is_up(const struct ways *ways)
{
	for (const struct way *way = ways->all; way < ways->all + ways->count; way++)
		if (is_up(way))
			return true;
	return false;
}

bool ways_reach_network(struct weft_worker *worker, uint32_t net)
{
	struct ways gateways;

	gateways.count = 0;
	add_gateways(&gateways, worker, (struct weft_process){.nid = {(uint64_t)net << 32}});
	return any_is_up(&gateways);
}

/* A route names one NID of its gateway, so the gateway's other rails are no way for it. */
static bool routes_have_other_gateways(const struct path *gateway)
{
	const struct topology *topology = &gateway->worker->topology;

	for (uint32_t i = 0; i < topology->route_count; i++)
		if (process_equal(route_gateway(&topology->routes[i]), gateway->node.id) &&
		    !ways_reach_network(gateway->worker, topology->routes[i].net))
			return false;
	return true;
}

bool ways_reach_peer(const struct path *path)
{
	struct ways rails;

	if (path->open && !path_is_down(path))
		return true;
	if (path->gateway)
		return routes_have_other_gateways(path);
	rails.count = 0;
	if (path->identity)
		add_rails(&rails, path, false);
	return any_is_up(&rails);
}

static struct weft_rail describe_rail(struct weft_worker *worker, struct weft_process id,
                                      bool is_shm)
{
	const struct path *hop = path_find(worker, id);
	bool up = hop && (hop->open ? !is_shm || identity_vouches(worker, id,
	                                                          hop->open->theirs.incarnation)
	                            : hop->relayed);
	struct ways gateways;

	up = up && !path_is_down(hop);
	gateways.count = 0;
	add_gateways(&gateways, worker, id);
	for (uint32_t i = 0; i < gateways.count; i++)
		up |= is_ready(&gateways.all[i]) && !path_is_down(gateways.all[i].hop);
	return (struct weft_rail){.nid = id.nid, .flags = up ? WEFT_RAIL_UP : 0};
}

int weft_peer_info(struct weft_worker *worker, struct weft_process peer, struct weft_node *out)
{
	const struct weft_process id = {peer.nid, peer.pid ? peer.pid : WEFT_PID_LISTENER, 0};
	const struct identity *identity = identity_find(worker, id);
	const struct path *path = path_find(worker, id);
	struct weft_node node = {.pid = id.pid};

	if (peer.reserved)
		return -E2BIG;
	if (!identity && (!path || !path->answered))
		return -ENOENT;
	node.flags = identity ? identity->node_flags : path->node_flags;
	if (!identity)
		node.rails[node.rail_count++] = describe_rail(worker, id, false);
	for (uint32_t i = 0; identity && i < identity->count; i++)
		node.rails[node.rail_count++] =
			describe_rail(worker, identity->rails[i].node.id, false);
	if (identity && identity->shm.identity && node.rail_count < WEFT_MAX_RAILS)
		node.rails[node.rail_count++] = describe_rail(worker, identity->shm.node.id, true);
	return SIZED_WRITE(out, &node);
}
