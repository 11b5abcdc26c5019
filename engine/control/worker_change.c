/*
 * How a worker applies a change of the topology. A connection that must close first gets no new
 * operations. Its peer is then asked to drain it, and it closes once it is quiet, so no message is
 * lost.
 */
#include <errno.h>

#include "engine/control/control.h"
#include "engine/discovery/discovery.h"

/*
 * How long a connection must be silent before it closes. This covers bytes that are still in a
 * socket, and kernel peers, which do not know drain requests.
 */
#define QUIET_MS 20U
#define CHECK_MS 1U

static struct conn *conn_at(struct list *node)
{
	return CONTAINER_OF(node, struct conn, of_worker);
}

static uint32_t grace_ms(const struct weft_worker *worker)
{
	return MIN_OF(worker->engine->opts.peer_timeout_ms, CHANGE_GRACE_MS);
}

/* ---- CHANGE_ADOPT ---- */

static void take_topology(struct weft_worker *worker, const struct topology *topology)
{
	const struct topology before = worker->topology;

	worker->topology = *topology;
	for (uint32_t i = 0; i < before.ni_count; i++) {
		struct worker_ni *worker_ni = &worker->worker_nis[before.nis[i]->slot];

		worker_ni->draining = !topology_has(topology, worker_ni->ni);
		worker_ni->accepts &= !worker_ni->draining;
	}
	for (uint32_t i = 0; i < topology->ni_count; i++) {
		struct ni *ni = topology->nis[i];
		struct worker_ni *worker_ni = &worker->worker_nis[ni->slot];

		if (topology_has(&before, ni))
			continue;
		/*
		 * Keep `forward_bytes`: messages from the slot's previous NI may still be in
		 * flight.
		 */
		*worker_ni = (struct worker_ni){
			.ni = ni,
			.poller = {.cq = ni->cqs[worker->index], .handle = conns_handle_events},
			.forward_bytes = worker_ni->forward_bytes};
		worker->router->reach[ni->slot] = (struct worker_reach){0};
	}
	gateways_follow(worker, &before);
}

static void on_update_applied(struct peer_update *update)
{
	if (update->lost)
		REACTOR_LOG(&update->broadcast.origin->reactor, WEFT_LOG_ERROR,
		            "no memory for the configured peer %s; delete it and add it again",
		            NID_TEXT(update->ping.rails[0].nid));
	follower_of(update->broadcast.origin)->updates_in_flight--;
}

static uint64_t shm_nid(const struct topology *topology)
{
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (nid_type(topology->nis[i]->self.nid) == NET_SHM)
			return topology->nis[i]->self.nid.value;
	return 0;
}

static void compare_nids(struct weft_worker *worker, const struct topology *after)
{
	struct follower *follower = follower_of(worker);
	const struct ni *primary = topology_network_primary(&worker->topology);

	follower->has_other_nids = after->sequence != worker->topology.sequence;
	worker->own_nids.had_other_nids |= follower->has_other_nids;
	worker->own_nids.renamed = primary && primary != topology_network_primary(after);
	if (shm_nid(after) && shm_nid(after) != shm_nid(&worker->topology))
		worker->own_nids.shm_sequence = after->sequence;
}

static void adopt(struct weft_worker *worker, const struct change *change)
{
	compare_nids(worker, &change->topology);
	/* Apply pending state changes now, since the deleted NIs are not looked at afterwards. */
	worker_follow_nis(worker);
	take_topology(worker, &change->topology);
	worker_follow_nis(worker);
	faults_follow(worker);
	list_for_each (node, &worker->peers->peer_nis.all)
		peer_ni_follow_topology(CONTAINER_OF(node, struct peer_ni, node.all));
	select_again(worker);
	for (uint32_t i = 0; worker->index == 0 && i < change->update_count; i++) {
		follower_of(worker)->updates_in_flight++;
		peer_update_broadcast(worker, &change->updates[i], on_update_applied);
	}
}

static void accept_peers(struct weft_worker *worker, bool reports)
{
	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		struct worker_ni *worker_ni = &worker->worker_nis[worker->topology.nis[i]->slot];

		if (!worker_ni->ni->listens || worker_ni->accepts)
			continue;
		worker_ni->accepts = true;
		worker_add_poller(worker, &worker_ni->poller);
		if (reports)
			worker_ni_report_change(worker, worker_ni);
	}
}

void follow_first_topology(struct weft_worker *worker)
{
	take_topology(worker, &worker->engine->topology);
	accept_peers(worker, false);
	reach_start(worker);
}

/* ---- CHANGE_DRAIN ---- */

/* This includes connections that closed before the change, since they may still hold messages. */
static bool must_close(const struct conn *conn)
{
	return conn->worker_ni->draining ||
	       (conn->peer_ni && !peer_ni_may_use(conn->peer_ni, conn->worker_ni));
}

/*
 * A router sends nothing more after a drain request, and may return an answer on any worker's
 * connection. So no worker sends one until all workers have their routed answers.
 */
static bool routers_have_answered(struct weft_worker *worker)
{
	if (worker->shutting_down || worker->reactor.now_ns >= follower_of(worker)->grace_end_ns)
		return true;
	list_for_each (node, &worker->peers->conns)
		if (must_close(conn_at(node)) && conn_awaits_router(conn_at(node)))
			return false;
	return true;
}

/* Send a drain request if none was sent, and return whether both sides have finished. */
static bool drain_conn(struct conn *conn)
{
	if (conn->link.state != LINK_OPEN)
		return conn->link.state > LINK_OPEN;
	if (hello_is_from_weft(&conn->link.theirs) && !conn->drain_sent)
		drain_send(conn, grace_ms(conn->worker));
	return conn->drain_sent == conn->drain_ended && conn_is_drained(conn) && !conn->link.held;
}

static bool closing_conns_are_quiet(struct weft_worker *worker)
{
	struct follower *follower = follower_of(worker);
	uint64_t traffic = 0;
	bool done = true;

	list_for_each (node, &worker->peers->conns) {
		struct conn *conn = conn_at(node);

		/* A kernel keeps using a NID until a push omits it, so push now. */
		if (!hello_is_from_weft(&conn->link.theirs))
			discover_push(conn);
		if (!must_close(conn))
			continue;
		done &= drain_conn(conn);
		traffic += conn->link.counts.bytes_sent + conn->link.counts.bytes_received;
	}
	if (!done || traffic != follower->traffic)
		follower->quiet_since_ns = worker->reactor.now_ns;
	follower->traffic = traffic;
	return worker->reactor.now_ns - follower->quiet_since_ns >= QUIET_MS * NS_PER_MS;
}

static bool closing_conns_are_gone(struct weft_worker *worker)
{
	const bool closes = closing_conns_are_quiet(worker) || worker->shutting_down ||
	                    worker->reactor.now_ns >= follower_of(worker)->grace_end_ns;
	bool gone = true;

	list_for_each (node, &worker->peers->conns) {
		if (!must_close(conn_at(node)))
			continue;
		gone = false;
		if (closes)
			conn_end(conn_at(node), -ENETDOWN);
	}
	return gone;
}

/* Stop polling a deleted NI, unless connect requests are in its queue or between workers. */
static void try_to_release_cq(struct weft_worker *worker, struct worker_ni *worker_ni)
{
	const struct qp_driver *driver = worker_ni->ni->driver;

	if (worker_ni->ni->requests || !driver->control.arm(worker_ni->poller.cq))
		return;
	worker_remove_poller(worker, &worker_ni->poller);
	if (driver->control.leave_cq)
		driver->control.leave_cq(worker_ni->poller.cq);
	worker_ni->poller.cq = NULL;
	worker_ni_report_change(worker, worker_ni);
}

static bool has_drained(struct weft_worker *worker)
{
	bool done = true;

	if (!closing_conns_are_gone(worker))
		return false;
	for (struct worker_ni *worker_ni = worker->worker_nis;
	     worker_ni < worker->worker_nis + MAX_NIS; worker_ni++) {
		if (worker_ni->draining && worker_ni->poller.cq)
			try_to_release_cq(worker, worker_ni);
		/* Wait for the NI's last event too, because its slot may be reused afterwards. */
		done &= !worker_ni->draining ||
		        !(worker_ni->poller.cq || worker_ni->changed.queued);
	}
	return done;
}

/* ---- CHANGE_PUSH ---- */

/* A peer is no longer configured. Discover it now, rather than at its next connection. */
static void rediscover(struct weft_worker *worker, const struct ping *former)
{
	for (uint32_t i = 0; i < former->count; i++) {
		const struct peer_ni *peer_ni = peer_ni_find(
			worker, (struct weft_process){former->rails[i].nid, former->pid, 0});

		if (peer_ni && peer_ni->open && !conn_of_link(peer_ni->open)->discovery)
			(void)discover_conn(conn_of_link(peer_ni->open));
	}
}

static void push_change(struct weft_worker *worker, const struct change *change)
{
	for (uint32_t i = 0; i < change->update_count; i++)
		if (change->updates[i].kind == PEER_UNCONFIGURED)
			rediscover(worker, &change->updates[i].ping);
	list_for_each (node, &worker->peers->conns)
		discover_push(conn_at(node));
	if (!follower_of(worker)->has_other_nids)
		return;
	list_for_each (node, &worker->peers->peer_nis.all)
		discover_push_routed(CONTAINER_OF(node, struct peer_ni, node.all));
}

/* ---- Stages ---- */

static bool has_ended(struct weft_worker *worker, enum change_stage stage)
{
	if (stage == CHANGE_ADOPT)
		return !follower_of(worker)->updates_in_flight && routers_have_answered(worker);
	return stage != CHANGE_DRAIN || has_drained(worker);
}

/*
 * Waiting for routed answers gets at most half of the grace period, so that draining has the rest.
 */
static void extend_grace(struct weft_worker *worker, enum change_stage stage)
{
	struct follower *follower = follower_of(worker);
	const uint64_t now_ns = worker->reactor.now_ns;

	follower->grace_end_ns =
		(stage == CHANGE_DRAIN ? MAX_OF(follower->grace_end_ns, now_ns) : now_ns) +
		grace_ms(worker) * NS_PER_MS / 2;
}

static void check_stage(struct timer *timer)
{
	struct weft_worker *worker =
		&CONTAINER_OF(timer, struct worker_layers, follower.timer)->worker;
	struct weft_engine *engine = worker->engine;

	if (has_ended(worker, control_of(engine)->change.stage))
		reactor_send(&worker->reactor, engine->control.index, &follower_of(worker)->msg,
		             change_on_followed);
	else
		reactor_start_timer(&worker->reactor, timer, CHECK_MS);
}

void follow_change(struct thread_msg *msg, struct reactor *here)
{
	struct follower *follower = CONTAINER_OF(msg, struct follower, msg);
	struct weft_worker *worker = worker_of(here);
	const struct change *change = &control_of(worker->engine)->change;

	follower->quiet_since_ns = reactor_tick(here);
	extend_grace(worker, change->stage);
	if (change->stage == CHANGE_ADOPT)
		adopt(worker, change);
	else if (change->stage == CHANGE_DRAIN)
		accept_peers(worker, true);
	else
		push_change(worker, change);
	timer_init(&follower->timer, check_stage);
	check_stage(&follower->timer);
}
