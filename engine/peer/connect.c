/* Keeping a connection to a neighbour: dialling, backing off, and what waits meanwhile. */
#include <errno.h>

#include "engine/peer/conn.h"
#include "engine/peer/home.h"
#include "engine/peer/peer.h"
#include "pmd/inet/inet.h"

#define FIRST_BACKOFF_MS   10U
#define LONGEST_BACKOFF_MS 250U
#define MAX_RENEGOTIATIONS 8U
#define MOST_DOUBLINGS     16U
/* How long traffic waits for a privileged dial, while a fallback connection is open. */
#define FALLBACK_AFTER_MS 2000U

static void forget_terms(struct peer_ni *peer_ni)
{
	peer_ni->terms = ni_link_end(peer_ni->worker_ni->ni).best;
	peer_ni->renegotiations = 0;
}

/* The next interface in turn that suits the peer and has its carrier, or NULL. */
static struct worker_ni *find_working_local_ni(const struct peer_ni *peer_ni)
{
	struct weft_worker *worker = peer_ni->worker;

	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		const int slot = topology_ni_for(&worker->topology, peer_ni->node.id,
		                                 peer_ni->local_ni_turn + i);

		if (slot >= 0 && !ni_is_down(&worker->worker_nis[slot].ni->health))
			return &worker->worker_nis[slot];
	}
	return NULL;
}

/*
 * A peer with several rails on the network is reached by its others, each from its own interface.
 * For an initiator the host's routing chooses the interface.
 */
static bool may_change_local_ni(const struct peer_ni *peer_ni)
{
	const struct peer *peer = peer_ni->peer;
	uint32_t on_network = 0;

	for (uint32_t i = 0; peer && i < peer->count; i++)
		on_network += nid_net(peer->nids[i].node.id.nid) == nid_net(peer_ni->node.id.nid);
	return peer_ni->worker->engine->listens && on_network <= 1 &&
	       peer_ni_is_dialable(peer_ni) && find_working_local_ni(peer_ni);
}

void peer_ni_choose_local_ni(struct peer_ni *peer_ni)
{
	struct weft_worker *worker = peer_ni->worker;
	const int slot =
		topology_ni_for(&worker->topology, peer_ni->node.id, peer_ni->local_ni_turn);

	peer_ni->worker_ni = slot < 0 ? NULL : &worker->worker_nis[slot];
	if (peer_ni->worker_ni && ni_is_down(&peer_ni->worker_ni->ni->health) &&
	    may_change_local_ni(peer_ni))
		peer_ni->worker_ni = find_working_local_ni(peer_ni);
	if (peer_ni->worker_ni)
		forget_terms(peer_ni);
}

static void delay_dial(struct peer_ni *peer_ni)
{
	peer_ni->backoff_ms =
		MIN_OF(MAX_OF(2 * peer_ni->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
	peer_ni->next_dial_ns =
		reactor_tick(&peer_ni->worker->reactor) + peer_ni->backoff_ms * NS_PER_MS;
}

/* Nothing waits for a probe, so a rail that stays down gets them ever more seldom. */
static void distrust(struct peer_ni *peer_ni)
{
	struct weft_worker *worker = peer_ni->worker;
	const uint32_t longest_ms =
		MAX_OF(worker->engine->opts.peer_timeout_ms / 4, LONGEST_BACKOFF_MS);
	const uint32_t wait_ms = FIRST_BACKOFF_MS << MIN_OF(peer_ni->failures, MOST_DOUBLINGS);

	peer_ni->failures++;
	peer_ni->next_probe_ns =
		reactor_tick(&worker->reactor) + MIN_OF(wait_ms, longest_ms) * NS_PER_MS;
	peer_ni->relayed = false;
	peer_ni->is_weft = false;
	next_hops_changed(worker);
}

void peer_ni_failed(struct peer_ni *peer_ni, int status)
{
	peer_ni->failure = status;
	peer_ni->failed_at = ++peer_ni->worker->peers->failures;
	peer_ni->wanted = false;
	distrust(peer_ni);
}

/*
 * What is sent on a connection that came to a high port arrives unprivileged. An engine that has
 * privileged ports dials its own, and starts operations on that one only if the dial fails.
 */
static bool is_fallback(const struct conn *conn)
{
	return conn->worker_ni->ni->must_dial && conn->link.ours.type != HELLO_REQUEST &&
	       hello_is_from_weft(&conn->link.theirs) && !(conn->rail.pid & WEFT_PID_INITIATOR);
}

/* Without its carrier, a connection serves only while no other interface could. */
static bool is_usable(const struct conn *conn)
{
	return conn->link.state == LINK_OPEN && conn->ready && !conn->draining &&
	       !(ni_is_down(conn->health) && may_change_local_ni(conn->peer_ni));
}

static struct link *find_usable_link(const struct peer_ni *peer_ni, bool fallback)
{
	struct link *found = NULL;

	list_for_each (node, &peer_ni->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		if (is_usable(conn) && is_fallback(conn) == fallback &&
		    (!found || !ni_is_down(conn->health)))
			found = &conn->link;
	}
	return found;
}

static void use_link(struct peer_ni *peer_ni, struct link *link)
{
	peer_ni->open = link;
	peer_ni_reset_link(peer_ni);
	peer_ni_reset_borrowers(peer_ni);
}

static void become_ready(struct peer_ni *peer_ni);

static void use_conn(struct peer_ni *peer_ni, struct conn *conn)
{
	/* A peer that knows only one of this engine's NIDs expects to hear from that one. */
	peer_ni->worker_ni = conn->worker_ni;
	use_link(peer_ni, &conn->link);
}

static bool use_fallback(struct peer_ni *peer_ni)
{
	struct link *link = peer_ni->open ? NULL : find_usable_link(peer_ni, true);

	if (!link)
		return false;
	REACTOR_LOG(
		&peer_ni->worker->reactor, WEFT_LOG_NOTICE,
		"cannot dial %s, so messages to it are unprivileged; check that it is reachable",
		PROCESS_TEXT(peer_ni->node.id));
	use_conn(peer_ni, conn_of_link(link));
	become_ready(peer_ni);
	return true;
}

static void limit_wait_for_dial(struct peer_ni *peer_ni)
{
	struct reactor *reactor = &peer_ni->worker->reactor;
	const uint32_t wait_ms =
		MIN_OF(peer_ni->worker->engine->opts.peer_timeout_ms / 4, FALLBACK_AFTER_MS);
	const uint64_t until_ns = peer_ni->dialled_ns + wait_ms * NS_PER_MS;

	if (peer_ni->open || !find_usable_link(peer_ni, true))
		return;
	if (reactor_tick(reactor) < until_ns)
		timer_start(&reactor->wheel, &peer_ni->timer, until_ns);
	else
		(void)use_fallback(peer_ni);
}

static void back_off(struct peer_ni *peer_ni, int status)
{
	if (use_fallback(peer_ni))
		return;
	delay_dial(peer_ni);
	peer_ni_failed(peer_ni, status);
	/* It may be this end of the rail that is broken. */
	peer_ni->local_ni_turn++;
	peer_ni_choose_local_ni(peer_ni);
	peer_ni->worker->peers->hooks->fail_waiting(peer_ni, status);
	peer_ni_free_if_unused(peer_ni);
}

bool peer_ni_is_connecting(const struct peer_ni *peer_ni)
{
	list_for_each (node, &peer_ni->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		if (conn->link.state <= LINK_OPEN && !conn->ready && !conn->draining)
			return true;
	}
	return peer_ni->identifying;
}

static bool is_dialling(const struct peer_ni *peer_ni)
{
	list_for_each (node, &peer_ni->conns)
		if (CONTAINER_OF(node, struct conn, of_peer_ni)->link.state == LINK_DIALLING)
			return true;
	return false;
}

/* A kernel takes one set of TCP connections from a peer, and closes all of them if one closes. */
static bool must_identify(const struct peer_ni *peer_ni)
{
	return nid_type(peer_ni->node.id.nid) == NET_TCP && !peer_ni->is_weft &&
	       !peer_ni->worker_ni->ni->driver->caps.local &&
	       home_worker(peer_ni->worker->engine, peer_ni->node.id) != peer_ni->worker->index;
}

static void dial(struct peer_ni *peer_ni)
{
	peer_ni->worker_ni = peer_ni_spread_rails(peer_ni);
	peer_ni->wanted = false;
	peer_ni->dialled_ns = reactor_tick(&peer_ni->worker->reactor);
	if (must_identify(peer_ni)) {
		peer_ni->identifying = peer_ni->worker->peers->hooks->identify(peer_ni);
		if (!peer_ni->identifying)
			back_off(peer_ni, -ENOBUFS);
	} else if (conn_dial(peer_ni) != 0) {
		back_off(peer_ni, -ENOBUFS);
	}
	limit_wait_for_dial(peer_ni);
}

void peer_ni_connect_if_needed(struct peer_ni *peer_ni)
{
	struct reactor *reactor = &peer_ni->worker->reactor;

	if (!peer_ni->worker_ni)
		peer_ni->worker->peers->hooks->fail_waiting(peer_ni, -ENETUNREACH);
	else if (is_dialling(peer_ni))
		limit_wait_for_dial(peer_ni);
	if (!peer_ni->worker_ni || peer_ni->open || peer_ni->relayed ||
	    peer_ni_is_connecting(peer_ni) || peer_ni->worker->engine->phase == ENGINE_CLOSING) {
		peer_ni->wanted = false;
		return;
	}
	if (list_empty(&peer_ni->waiting) && !peer_ni->wanted)
		return;
	if (!peer_ni_is_dialable(peer_ni))
		peer_ni->worker->peers->hooks->fail_waiting(peer_ni, -EHOSTUNREACH);
	else if (reactor_tick(reactor) < peer_ni->next_dial_ns)
		timer_start(&reactor->wheel, &peer_ni->timer, peer_ni->next_dial_ns);
	else
		dial(peer_ni);
}

void peer_ni_want_conn(struct peer_ni *peer_ni)
{
	if (!peer_ni->wanted && !peer_ni_is_connecting(peer_ni))
		peer_ni->wanted_ns = reactor_tick(&peer_ni->worker->reactor);
	peer_ni->wanted = true;
	peer_ni_connect_if_needed(peer_ni);
}

bool peer_ni_try_dial(struct peer_ni *peer_ni)
{
	if (peer_ni_is_dialable(peer_ni) &&
	    peer_ni->worker->reactor.now_ns >= peer_ni->next_probe_ns &&
	    !peer_ni->worker->shutting_down)
		peer_ni_want_conn(peer_ni);
	return peer_ni_is_connecting(peer_ni) || peer_ni->wanted;
}

/* What was addressed to the peer may, now that it is known, have a better way. */
static void become_ready(struct peer_ni *peer_ni)
{
	peer_ni->answered = true;
	peer_ni->failures = 0;
	peer_ni->backoff_ms = 0;
	peer_ni->next_dial_ns = 0;
	peer_ni->next_probe_ns = 0;
	peer_ni->wanted = false;
	next_hops_changed(peer_ni->worker);
	peer_ni->worker->peers->hooks->send_waiting(peer_ni);
}

void peer_ni_identified(struct peer_ni *peer_ni, int status, bool is_weft)
{
	peer_ni->identifying = false;
	if (peer_ni->open)
		return;
	if (status || !peer_ni->worker_ni) {
		back_off(peer_ni, status ? status : -ENETUNREACH);
	} else if (is_weft) {
		peer_ni->is_weft = true;
		peer_ni_want_conn(peer_ni);
	} else {
		peer_ni->relayed = true;
		become_ready(peer_ni);
	}
}

void peer_ni_conn_ready(struct conn *conn)
{
	struct peer_ni *peer_ni = conn->peer_ni;

	if (conn->ready || conn->draining || conn->link.state != LINK_OPEN)
		return;
	conn->ready = true;
	peer_ni->relayed = false;
	if (!is_fallback(conn) && (!peer_ni->open || is_fallback(conn_of_link(peer_ni->open)))) {
		use_conn(peer_ni, conn);
	} else if (!peer_ni->open) {
		peer_ni->worker_ni = conn->worker_ni;
		peer_ni->is_weft = true;
	}
	forget_terms(peer_ni);
	become_ready(peer_ni);
}

/*
 * A caller's NID is all that matters, unless it would take the traffic of other NIDs too, or be
 * refused as a gateway for what it said on a former connection.
 */
static bool waits_for_discovery(const struct conn *conn)
{
	return conn->link.ours.type == HELLO_REQUEST || conn->peer_ni->peer ||
	       (conn->peer_ni->gateway && conn->worker->routes_down);
}

/* An initiator has no NIs with addresses, so the health of each address that it dials from is
 * tracked. */
static const struct ni_health *health_of_source(struct weft_engine *engine, const struct ni *ni,
                                                struct weft_nid source)
{
	const uint32_t address = inet_address_of(source);

	if (ni->listens || !nid_is_on_network(source) || !address)
		return &ni->health;
	for (uint32_t i = 0; i < MAX_SOURCES; i++) {
		struct ni_source *place = &engine->source_addresses[i];
		uint32_t found = 0;

		if (atomic_compare_exchange_strong(&place->address, &found, address))
			reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
		if (!found || found == address)
			return &place->health;
	}
	return &ni->health;
}

void peer_ni_conn_opened(struct conn *conn)
{
	const struct link *link = &conn->link;

	conn->health =
		health_of_source(conn->worker->engine, conn->worker_ni->ni, link->ours.source.nid);
	conn->pushed_status = conn->worker->status_changes;
	conn->peer_ni->reported_down = false;
	conn->peer_ni->incarnation = link->theirs.incarnation;
	if (!conn->worker->peers->hooks->conn_opened(conn) || !waits_for_discovery(conn))
		peer_ni_conn_ready(conn);
}

static void take_rejection(struct peer_ni *peer_ni, const struct link_hello *rejection)
{
	const struct link_end end = ni_link_end(peer_ni->worker_ni->ni);

	peer_ni->incarnation = rejection->incarnation;
	if (rejection->reason == REJECT_RACE) {
		/* The peer's own connection will most likely be here before then. */
		peer_ni->next_dial_ns =
			reactor_tick(&peer_ni->worker->reactor) + FIRST_BACKOFF_MS * NS_PER_MS;
		/* A kernel on tcp says the same for as long as it has connections that are dead. */
		if (rejection->encoding == ENCODING_SOCK && !hello_is_from_weft(rejection)) {
			delay_dial(peer_ni);
			distrust(peer_ni);
		}
	} else if (peer_ni->renegotiations++ == MAX_RENEGOTIATIONS ||
	           !hello_renegotiate(&end, rejection, &peer_ni->terms)) {
		REACTOR_LOG(&peer_ni->worker->reactor, WEFT_LOG_WARNING,
		            "%s refused the connection: %s", PROCESS_TEXT(peer_ni->node.id),
		            hello_explain(rejection->reason));
		back_off(peer_ni, -ECONNREFUSED);
	} else {
		/* A probe has nothing waiting, and is to be seen through all the same. */
		peer_ni->wanted = true;
	}
}

static void lose_link(struct peer_ni *peer_ni)
{
	use_link(peer_ni, find_usable_link(peer_ni, false));
	if (!peer_ni->open)
		distrust(peer_ni);
}

void peer_ni_conn_closing(struct conn *conn)
{
	struct peer_ni *peer_ni = conn->peer_ni;
	const struct link *link = &conn->link;

	conn->worker->peers->hooks->conn_closing(conn);
	if (peer_ni->open == link)
		lose_link(peer_ni);
	if (!conn->ready && !conn->draining && link->ours.type == HELLO_REQUEST) {
		if (link->theirs.type == HELLO_REJECT)
			take_rejection(peer_ni, &link->theirs);
		else if (!peer_ni_is_connecting(peer_ni) && !peer_ni->open)
			back_off(peer_ni, link->failure);
	}
	next_hops_changed(peer_ni->worker);
	peer_ni_connect_if_needed(peer_ni);
}

bool peer_ni_is_down(const struct peer_ni *next_hop)
{
	return next_hop->reported_down ||
	       (next_hop->open
	                ? ni_is_down(conn_of_link(next_hop->open)->health)
	                : next_hop->worker_ni && ni_is_down(&next_hop->worker_ni->ni->health));
}

void peer_ni_follow_status(struct peer_ni *peer_ni)
{
	struct link *link;

	if (!peer_ni->worker_ni ||
	    (peer_ni->open && !ni_is_down(conn_of_link(peer_ni->open)->health)))
		return;
	link = find_usable_link(peer_ni, false);
	if (link == peer_ni->open) {
		/* An interface that is back is tried at once, and not after the back-off. */
		peer_ni->next_probe_ns = 0;
		if (!link && ni_is_down(&peer_ni->worker_ni->ni->health))
			peer_ni_choose_local_ni(peer_ni);
		return;
	}
	use_link(peer_ni, link);
	if (link) {
		peer_ni->worker_ni = conn_of_link(link)->worker_ni;
		become_ready(peer_ni);
	} else {
		peer_ni_choose_local_ni(peer_ni);
		peer_ni_want_conn(peer_ni);
	}
}

bool peer_ni_may_use(const struct peer_ni *peer_ni, const struct worker_ni *worker_ni)
{
	const struct weft_worker *worker = peer_ni->worker;
	const int slot = topology_ni_for(&worker->topology, peer_ni->node.id, 0);

	return slot >= 0 && !worker_ni->draining &&
	       worker_ni_is_loopback(&worker->worker_nis[slot]) == worker_ni_is_loopback(worker_ni);
}

void peer_ni_conn_draining(struct conn *conn)
{
	struct peer_ni *peer_ni = conn->peer_ni;

	conn->draining = true;
	if (peer_ni->open == &conn->link)
		lose_link(peer_ni);
	next_hops_changed(peer_ni->worker);
}

void peer_ni_follow_topology(struct peer_ni *peer_ni)
{
	list_for_each (node, &peer_ni->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		if (!peer_ni_may_use(peer_ni, conn->worker_ni))
			peer_ni_conn_draining(conn);
	}
	if (!peer_ni->worker_ni || !peer_ni_may_use(peer_ni, peer_ni->worker_ni)) {
		peer_ni->relayed = false;
		peer_ni_choose_local_ni(peer_ni);
		/* The peer has done nothing to be distrusted for. */
		peer_ni->next_probe_ns = 0;
		if (peer_ni->open)
			peer_ni->worker_ni = conn_of_link(peer_ni->open)->worker_ni;
	}
	peer_ni->gateway = routes_use(&peer_ni->worker->topology, peer_ni->node.id);
	peer_ni->stalled = false;
	peer_ni_reset_link(peer_ni);
	peer_ni_connect_if_needed(peer_ni);
}
