/*
 * Selecting the next hop: one of the peer's rails, or a gateway to its network. Only a candidate
 * with an open link gets traffic. One that has failed is dialled in the background, and is used
 * again once it connects.
 */
#include <errno.h>

#include "engine/abi/sized.h"
#include "engine/peer/peer.h"
#include "engine/send/op.h"

#define MAX_CANDIDATES WEFT_MAX_ROUTES
/* How long traffic waits for a better candidate that is being dialled, if a worse one is ready. */
#define WAIT_FOR_BETTER_MS 100U
/* Traffic waits for a route that is down for the peer timeout divided by this. */
#define ROUTE_WAITS_PER_TIMEOUT 30U

/* The candidate with the lowest rank wins. A route's priority is shifted by RANK_PRIORITY. */
#define RANK_RELAYED      (UINT64_C(1) << 1)
#define RANK_NETWORK      UINT64_C(1)
#define RANK_OTHER_SOURCE UINT64_C(1)
#define RANK_PRIORITY     2U
#define RANK_STALLED      (UINT64_C(1) << 40)
#define RANK_QUIESCED     (UINT64_C(1) << 41)
#define RANK_DOWN         (UINT64_C(1) << 42)

struct candidate {
	struct peer_ni *next_hop;
	uint64_t rank;
	struct weft_process
		destination_nid; /* for a gateway, the final destination; otherwise zero */
	/* if not zero: its link is open, but using it would fail with this errno */
	int refusal;
};

struct candidates {
	uint32_t count;
	struct candidate all[MAX_CANDIDATES];
};

static struct candidate *add_candidate(struct candidates *candidates, struct weft_worker *worker,
                                       struct weft_process id, uint64_t rank)
{
	struct peer_ni *next_hop;

	if (peer_ni_get(worker, id, &next_hop) != 0 || !next_hop->worker_ni ||
	    next_hop->worker_ni->ni->driver->caps.local)
		return NULL;
	rank += (next_hop->worker_ni->paused ? RANK_QUIESCED : 0) +
	        (peer_ni_is_down(next_hop) ? RANK_DOWN : 0);
	candidates->all[candidates->count] = (struct candidate){.next_hop = next_hop, .rank = rank};
	return &candidates->all[candidates->count++];
}

static void add_rails(struct candidates *candidates, const struct peer_ni *peer_ni, bool forwarding)
{
	const struct peer *peer = peer_ni->peer;
	const bool shares =
		peer->shm.peer && !forwarding && peer_knows_our_shm(peer, peer_ni->worker);
	struct candidate *shm =
		shares ? add_candidate(candidates, peer_ni->worker, peer->shm.node.id, 0) : NULL;
	/*
	 * An initiator keeps to one network toward a kernel, which would take its address on
	 * another network for a different node or for a restart.
	 */
	const bool one_network =
		peer->discovered_on && !peer->is_weft && !peer_ni->worker->engine->listens;

	if (shm && shm->next_hop->open &&
	    !peer_find_by_link(peer_ni->worker, shm->next_hop->node.id,
	                       shm->next_hop->open->theirs.incarnation))
		shm->refusal = -EHOSTUNREACH;
	for (uint32_t i = 0; i < peer->count; i++) {
		const struct weft_process rail = peer->nids[i].node.id;

		/*
		 * A router keeps to the network that the sender named, since the sender may have no
		 * route to the peer's other networks.
		 */
		if (forwarding ? nid_net(rail.nid) == nid_net(peer_ni->node.id.nid)
		               : !one_network || nid_net(rail.nid) == peer->discovered_on)
			add_candidate(candidates, peer_ni->worker, rail, RANK_NETWORK);
	}
	/* An initiator that is not connected to this worker must be reached through another one. */
	for (struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count; candidate++)
		candidate->rank +=
			!peer_ni_is_dialable(candidate->next_hop) && !candidate->next_hop->open
				? RANK_RELAYED
				: 0;
}

static void add_gateways(struct candidates *candidates, struct weft_worker *worker,
                         struct weft_process destination_nid)
{
	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		struct candidate *candidate =
			route->net == nid_net(destination_nid.nid)
				? add_candidate(candidates, worker, route_gateway(route),
		                                (uint64_t)route->priority << RANK_PRIORITY)
				: NULL;

		if (!candidate)
			continue;
		candidate->destination_nid = destination_nid;
		candidate->rank += candidate->next_hop->stalled ? RANK_STALLED : 0;
		if ((worker->routes_down >> i & 1) &&
		    (candidate->next_hop->open || candidate->next_hop->relayed))
			candidate->refusal = -ENETUNREACH;
	}
}

static bool is_up(const struct candidate *candidate)
{
	return !candidate->refusal && candidate->rank < RANK_STALLED &&
	       (candidate->next_hop->open || candidate->next_hop->relayed);
}

static bool have_one_source(const struct peer_ni *one, const struct peer_ni *other)
{
	return one->open && other->open
	               ? one->open->ours.source.nid.value == other->open->ours.source.nid.value
	               : nid_net(one->node.id.nid) == nid_net(other->node.id.nid);
}

/*
 * Behind a router, each source address of an initiator counts as a separate peer. So among equal
 * routes, prefer those that use the same source address as the first one that is up.
 */
static void keep_to_one_source(struct candidates *candidates)
{
	const struct candidate *first = NULL;

	for (const struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count; candidate++)
		if (is_up(candidate) && (!first || candidate->rank < first->rank))
			first = candidate;
	for (struct candidate *candidate = candidates->all;
	     first && candidate < candidates->all + candidates->count; candidate++)
		candidate->rank += have_one_source(candidate->next_hop, first->next_hop)
		                           ? 0
		                           : RANK_OTHER_SOURCE;
}

static void list_candidates(struct candidates *candidates, const struct peer_ni *peer_ni,
                            const struct op *op)
{
	candidates->count = 0;
	if (peer_ni->peer)
		add_rails(candidates, peer_ni, op->forwarded);
	if (candidates->count)
		return;
	add_gateways(candidates, peer_ni->worker, peer_ni->node.id);
	/*
	 * There may be no route to the NID that was addressed, but one to another NID of the peer.
	 */
	for (uint32_t i = 0; !candidates->count && peer_ni->peer && i < peer_ni->peer->count; i++)
		add_gateways(candidates, peer_ni->worker, peer_ni->peer->nids[i].node.id);
	if (!peer_ni->worker->engine->listens)
		keep_to_one_source(candidates);
}

static bool is_ready(const struct candidate *candidate)
{
	const struct peer_ni *next_hop = candidate->next_hop;

	if (candidate->refusal)
		return false;
	return next_hop->open || next_hop->relayed ||
	       (!peer_ni_is_dialable(next_hop) &&
	        next_hop->worker->reactor.now_ns >= next_hop->next_probe_ns);
}

static bool may_connect_soon(const struct peer_ni *next_hop)
{
	return !next_hop->failures && next_hop->worker->reactor.now_ns - next_hop->wanted_ns <
	                                      WAIT_FOR_BETTER_MS * NS_PER_MS;
}

static void select_again_soon(struct weft_worker *worker)
{
	if (!timer_running(&worker->send->select_timer))
		reactor_start_timer(&worker->reactor, &worker->send->select_timer,
		                    WAIT_FOR_BETTER_MS / 2);
}

/*
 * Choose the ready candidate with the lowest rank, and among equals the least loaded. A stalled
 * rail's load grows, so it soon gets no more traffic. Returns NULL if the operation should wait.
 */
static const struct candidate *choose_best(struct peer_ni *peer_ni,
                                           const struct candidates *candidates)
{
	const struct candidate *best = NULL;
	bool better_coming = false;

	for (uint32_t i = 1; i <= candidates->count; i++) {
		const struct candidate *candidate =
			&candidates->all[(peer_ni->turn + i) % candidates->count];

		if (is_ready(candidate) && (!best || candidate->rank < best->rank ||
		                            (candidate->rank == best->rank &&
		                             candidate->next_hop->load < best->next_hop->load)))
			best = candidate;
	}
	for (const struct candidate *candidate = candidates->all;
	     best && candidate < candidates->all + candidates->count; candidate++)
		if (candidate->rank <= best->rank && !is_ready(candidate) && !candidate->refusal &&
		    peer_ni_try_dial(candidate->next_hop))
			better_coming |= candidate->rank < best->rank &&
			                 may_connect_soon(candidate->next_hop);
	if (better_coming)
		select_again_soon(peer_ni->worker);
	return better_coming ? NULL : best;
}

/* No rail can beat one of rank zero, so skip selection for as long as its link stays open. */
static void borrow_if_unbeatable(struct peer_ni *peer_ni, const struct candidate *candidate)
{
	if (!candidate->destination_nid.nid.value && candidate->rank == 0 &&
	    candidate->next_hop->open)
		peer_ni_borrow_link(peer_ni, candidate->next_hop);
}

static void send_via(struct peer_ni *peer_ni, const struct candidate *candidate, struct op *op)
{
	struct lnet_header *header = &op->xfer.header;
	struct peer_ni *next_hop = candidate->next_hop;
	const bool routed = candidate->destination_nid.nid.value;
	const struct weft_process destination =
		op->forwarded && !routed ? next_hop->node.id : candidate->destination_nid;

	header->destination = destination.nid;
	header->destination_pid = destination.pid;
	borrow_if_unbeatable(peer_ni, candidate);
	op_set_next_hop(op, next_hop);
	op_send_to_peer_ni(next_hop, op);
}

static void ignore_ping_result(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	(void)internal_op_end(CONTAINER_OF(msg, struct op, msg));
}

static bool may_be_cut_off(const struct candidate *candidate)
{
	return candidate->refusal && candidate->destination_nid.nid.value &&
	       candidate->next_hop->open &&
	       hello_is_from_weft(&candidate->next_hop->open->theirs) &&
	       (candidate->next_hop->node_flags & WEFT_NODE_ROUTER);
}

/*
 * A weft router marks a network down when none of the peers that it knows there answers. It may not
 * know this destination, so ping that through each such router. If it answers, the router pushes
 * that the network is up.
 */
static void ping_through_down_routes(struct peer_ni *peer_ni, const struct candidates *candidates)
{
	const uint64_t now_ns = peer_ni->worker->reactor.now_ns;
	const uint32_t timeout_ms = peer_ni->worker->engine->opts.peer_timeout_ms;

	if (peer_ni->routes_tried_ns && now_ns - peer_ni->routes_tried_ns < timeout_ms * NS_PER_MS)
		return;
	for (const struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count; candidate++) {
		struct op *op = may_be_cut_off(candidate)
		                        ? internal_op_start(peer_ni, ignore_ping_result, NULL,
		                                            timeout_ms / 4)
		                        : NULL;

		if (!op)
			continue;
		op->xfer.header = ping_header(LNET_GET, 0);
		op->xfer.span = span_of(NULL, 0);
		op->resends_left = 0;
		send_via(peer_ni, candidate, op);
		peer_ni->routes_tried_ns = MAX_OF(now_ns, 1U);
	}
}

static bool awaits_down_routes(const struct peer_ni *peer_ni)
{
	const uint32_t wait_ms =
		peer_ni->worker->engine->opts.peer_timeout_ms / ROUTE_WAITS_PER_TIMEOUT;

	return peer_ni->routes_tried_ns &&
	       peer_ni->worker->reactor.now_ns - peer_ni->routes_tried_ns <
	               MAX_OF(wait_ms, WAIT_FOR_BETTER_MS) * NS_PER_MS;
}

static struct op *first_awaiting_selection(const struct peer_ni *peer_ni)
{
	return list_empty(&peer_ni->awaiting_selection)
	               ? NULL
	               : LIST_FIRST_OF(&peer_ni->awaiting_selection, struct op, queue);
}

/*
 * Dial the candidates and return zero, as long as one of them has not failed since the operation
 * began to wait. Otherwise return the errno with which the operation fails.
 */
static int dial_untried(const struct op *op, const struct candidates *candidates)
{
	int status = -ENETUNREACH;

	for (const struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count && status; candidate++) {
		const struct peer_ni *next_hop = candidate->next_hop;

		if (candidate->refusal)
			continue;
		if (peer_ni_is_dialable(next_hop) && next_hop->failed_at <= op->failures_at_start)
			status = 0;
		else
			status = next_hop->failure ? next_hop->failure : -EHOSTUNREACH;
	}
	/* Dial the failed ones too: one that refused may return before a silent one times out. */
	for (const struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count && !status; candidate++)
		if (!candidate->refusal && peer_ni_is_dialable(candidate->next_hop))
			peer_ni_want_conn(candidate->next_hop);
	return status;
}

static void select_for_waiting(struct peer_ni *peer_ni)
{
	for (struct op *op; (op = first_awaiting_selection(peer_ni)) != NULL;) {
		const struct candidate *candidate;
		struct candidates candidates;
		int status;

		/*
		 * Selection may no longer be needed, after discovery or after a change of the
		 * topology.
		 */
		if (!peer_ni_needs_selection(peer_ni)) {
			op->xfer.header.destination =
				op->forwarded ? peer_ni->node.id.nid : (struct weft_nid){0};
			op_stop_waiting(op);
			op_send_to_peer_ni(peer_ni, op);
			continue;
		}
		if (peer_ni->awaits_discovery && !op->internal) {
			select_again_soon(peer_ni->worker);
			return;
		}
		list_candidates(&candidates, peer_ni, op);
		if (UNLIKELY(peer_ni->worker->routes_down))
			ping_through_down_routes(peer_ni, &candidates);
		candidate = choose_best(peer_ni, &candidates);
		peer_ni->turn++;
		if (candidate) {
			op_stop_waiting(op);
			send_via(peer_ni, candidate, op);
			continue;
		}
		status = dial_untried(op, &candidates);
		if (!status)
			return;
		if (awaits_down_routes(peer_ni)) {
			select_again_soon(peer_ni->worker);
			return;
		}
		op->resends_left = 0;
		op_abort(op, status);
	}
	list_remove(&peer_ni->of_awaiting_selection);
}

void select_and_send(struct peer_ni *peer_ni, struct op *op)
{
	bool first;

	if (UNLIKELY(!peer_ni->worker_ni) && !op->internal)
		peer_ni->worker->send->hooks->discover(peer_ni);
	/* Discovery's own operations go first, since the others may be waiting for them. */
	first = list_empty(&peer_ni->awaiting_selection) || (op->internal && !op->forwarded);
	op->waiting = OP_WAITS_CONNECTION;
	op->failures_at_start = peer_ni->worker->peers->failures;
	list_append(first ? peer_ni->awaiting_selection.next : &peer_ni->awaiting_selection,
	            &op->queue);
	if (!first)
		return;
	list_enlist(&peer_ni->worker->send->awaiting_selection, &peer_ni->of_awaiting_selection);
	select_for_waiting(peer_ni);
}

struct link *select_open_rail(struct peer_ni *peer_ni)
{
	const struct candidate *best;
	struct candidates rails;

	if (!peer_ni->peer || !peer_ni->worker_ni || peer_ni->awaits_discovery ||
	    !list_empty(&peer_ni->awaiting_selection) || peer_ni->worker->shutting_down)
		return NULL;
	rails.count = 0;
	add_rails(&rails, peer_ni, false);
	best = choose_best(peer_ni, &rails);
	if (!best)
		return NULL;
	borrow_if_unbeatable(peer_ni, best);
	return best->next_hop->open;
}

static void select_for_all(struct thread_msg *msg, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);
	struct list peer_nis;

	CONTAINER_OF(msg, struct coalesced_msg, msg)->queued = false;
	list_take_all(&peer_nis, &worker->send->awaiting_selection);
	while (!list_empty(&peer_nis)) {
		struct peer_ni *peer_ni =
			CONTAINER_OF(list_pop(&peer_nis), struct peer_ni, of_awaiting_selection);

		list_append(&worker->send->awaiting_selection, &peer_ni->of_awaiting_selection);
		if (peer_ni->awaits_discovery)
			worker->send->hooks->retry_discovery(peer_ni);
		select_for_waiting(peer_ni);
	}
}

void select_again(struct weft_worker *worker)
{
	if (!list_empty(&worker->send->awaiting_selection))
		worker_notify(worker, &worker->send->reselect, select_for_all);
}

static void on_select_timer(struct timer *timer)
{
	select_again(CONTAINER_OF(timer, struct send_state, select_timer)->worker);
}

void select_init(struct send_state *send)
{
	list_init(&send->awaiting_selection);
	timer_init(&send->select_timer, on_select_timer);
}

static bool any_is_up(const struct candidates *candidates)
{
	for (const struct candidate *candidate = candidates->all;
	     candidate < candidates->all + candidates->count; candidate++)
		if (is_up(candidate))
			return true;
	return false;
}

bool select_can_reach_network(struct weft_worker *worker, uint32_t net)
{
	struct candidates gateways;

	gateways.count = 0;
	add_gateways(&gateways, worker, (struct weft_process){.nid = {(uint64_t)net << 32}});
	return any_is_up(&gateways);
}

/*
 * Whether every route through @p gateway has a gateway that is up. A route names one NID, so the
 * gateway's other NIDs do not count.
 */
static bool routes_have_other_gateways(const struct peer_ni *gateway)
{
	const struct topology *topology = &gateway->worker->topology;

	for (uint32_t i = 0; i < topology->route_count; i++)
		if (process_equal(route_gateway(&topology->routes[i]), gateway->node.id) &&
		    !select_can_reach_network(gateway->worker, topology->routes[i].net))
			return false;
	return true;
}

bool select_can_reach_peer(const struct peer_ni *peer_ni)
{
	struct candidates rails;

	if (peer_ni->open && !peer_ni_is_down(peer_ni))
		return true;
	if (peer_ni->gateway)
		return routes_have_other_gateways(peer_ni);
	rails.count = 0;
	if (peer_ni->peer)
		add_rails(&rails, peer_ni, false);
	return any_is_up(&rails);
}

static struct weft_rail describe_rail(struct weft_worker *worker, struct weft_process id,
                                      bool is_shm)
{
	const struct peer_ni *next_hop = peer_ni_find(worker, id);
	bool up = next_hop &&
	          (next_hop->open ? !is_shm || peer_find_by_link(worker, id,
	                                                         next_hop->open->theirs.incarnation)
	                          : next_hop->relayed);
	struct candidates gateways;

	up = up && !peer_ni_is_down(next_hop);
	gateways.count = 0;
	add_gateways(&gateways, worker, id);
	for (uint32_t i = 0; i < gateways.count; i++)
		up |= is_ready(&gateways.all[i]) && !peer_ni_is_down(gateways.all[i].next_hop);
	return (struct weft_rail){.nid = id.nid, .flags = up ? WEFT_RAIL_UP : 0};
}

int weft_peer_info(struct weft_worker *worker, struct weft_process peer, struct weft_node *out)
{
	const struct weft_process id = {peer.nid, peer.pid ? peer.pid : WEFT_PID_LISTENER, 0};
	const struct peer *known = peer_find(worker, id);
	const struct peer_ni *peer_ni = peer_ni_find(worker, id);
	struct weft_node node = {.pid = id.pid};

	if (peer.reserved)
		return -E2BIG;
	if (!known && (!peer_ni || !peer_ni->answered))
		return -ENOENT;
	node.flags = known ? known->node_flags : peer_ni->node_flags;
	if (!known)
		node.rails[node.rail_count++] = describe_rail(worker, id, false);
	for (uint32_t i = 0; known && i < known->count; i++)
		node.rails[node.rail_count++] =
			describe_rail(worker, known->nids[i].node.id, false);
	if (known && known->shm.peer && node.rail_count < WEFT_MAX_RAILS)
		node.rails[node.rail_count++] = describe_rail(worker, known->shm.node.id, true);
	return SIZED_WRITE(out, &node);
}
