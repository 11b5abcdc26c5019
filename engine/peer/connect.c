/*
 * Keeping a connection to a next hop: choosing the local NI, dialling, backing off after a failure,
 * and choosing which open connection carries the traffic.
 */
#include <errno.h>

#include "engine/peer/conn.h"
#include "engine/peer/home.h"
#include "engine/peer/peer.h"

#define FIRST_BACKOFF_MS   10U
#define LONGEST_BACKOFF_MS 250U
#define MAX_RENEGOTIATIONS 8U
#define MOST_DOUBLINGS     16U
/* How long traffic waits for a privileged dial before it uses an unprivileged connection. */
#define FALLBACK_AFTER_MS 2000U

/* Whether IPv6 NIDs may pass between this engine and the peer NI, as its own or in routed messages.
 */
static bool expects_ipv6(const struct peer_ni *peer_ni)
{
	const struct weft_worker *worker = peer_ni->worker;
	const bool routed = peer_ni->gateway || engine_routes(worker->engine);

	for (uint32_t i = 0; routed && i < worker->topology.ni_count; i++)
		if (nid_is_ipv6(worker->topology.nis[i]->self.nid))
			return true;
	return nid_is_ipv6(peer_ni->node.id.nid);
}

static void reset_terms(struct peer_ni *peer_ni)
{
	const struct link_end end = ni_link_end(peer_ni->worker_ni->ni);

	peer_ni->terms = end.best;
	if (end.best.version == end.ops->ipv6_version && !expects_ipv6(peer_ni))
		peer_ni->terms.version--;
	peer_ni->renegotiations = 0;
}

/* The next local NI, round robin, that reaches the peer NI and is up. NULL if there is none. */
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
 * Whether the peer NI may move to another local NI when its own goes down. It stays if the peer has
 * more NIDs on this network, since those already use the other local NIs. It also stays in an
 * initiator, where the host's routing table picks the interface.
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
		reset_terms(peer_ni);
}

static void delay_dial(struct peer_ni *peer_ni)
{
	peer_ni->backoff_ms =
		MIN_OF(MAX_OF(2 * peer_ni->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
	peer_ni->next_dial_ns =
		reactor_tick(&peer_ni->worker->reactor) + peer_ni->backoff_ms * NS_PER_MS;
}

/* Count a failure, and double the delay before the next dial that no operation waits for. */
static void mark_unhealthy(struct peer_ni *peer_ni)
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
	mark_unhealthy(peer_ni);
}

/*
 * Whether the connection is only a fallback. A weft peer that dialled our high port sees what we
 * send on that connection as unprivileged. So an engine that can use privileged ports dials its own
 * connection, and starts operations on the accepted one only if that dial fails.
 */
static bool is_fallback(const struct conn *conn)
{
	return conn->worker_ni->ni->must_dial && conn->link.ours.type != HELLO_REQUEST &&
	       hello_is_from_weft(&conn->link.theirs) && !(conn->rail.pid & WEFT_PID_INITIATOR);
}

/* A connection whose interface is down is usable only if no other local NI could replace it. */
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
	/* Keep to this local NI in future, since the peer may know only that NID of this engine. */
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
	/* The fault may be in the local NI, so try the next one. */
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

/*
 * A kernel peer on tcp accepts one set of connections per NID, and closes all of them if one
 * closes. So only its home worker may dial it. Other workers first find out whether it is weft.
 */
static bool must_identify(const struct peer_ni *peer_ni)
{
	return peer_ni->worker_ni->ni->end.ops->one_link_per_kernel && !peer_ni->is_weft &&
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

/* Clear the peer NI's failures, and send the operations that were waiting for it. */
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
	reset_terms(peer_ni);
	become_ready(peer_ni);
}

/*
 * Whether the connection must finish discovery before it carries operations. An accepted one need
 * not, unless it would carry traffic for the peer's other NIDs, or the peer is a gateway whose
 * routes may be marked down from an earlier connection.
 */
static bool waits_for_discovery(const struct conn *conn)
{
	return conn->link.ours.type == HELLO_REQUEST || conn->peer_ni->peer ||
	       (conn->peer_ni->gateway && conn->worker->routes_down);
}

/*
 * The health record for a connection's local address. An initiator's NIs have no address, so it
 * keeps a record for each address that it has dialled from.
 */
static const struct ni_health *health_of_source(struct weft_engine *engine, const struct ni *ni,
                                                struct weft_nid source)
{
	uint64_t address;

	if (ni->listens || !nid_has_ip(source) || nid_is_wildcard(source))
		return &ni->health;
	address = nid_near(nid_make(NET_TCP, 0, 0), nid_ip(source)).value;
	for (uint32_t i = 0; i < MAX_SOURCES; i++) {
		struct ni_source *place = &engine->source_addresses[i];
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&place->address, &found, address)) {
			(void)nid_keep(source);
			reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
		}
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

/* A listener that does not know ports in NIDs takes a request that has one for malformed. */
static enum link_reject cause_of_rejection(const struct link *link)
{
	const bool has_port =
		nid_has_port(link->ours.source.nid) || nid_has_port(link->ours.target);

	if (link->theirs.reason == REJECT_VERSION && nid_is_ipv6(link->ours.target))
		return REJECT_IPV6;
	return link->theirs.reason == REJECT_FATAL && has_port &&
	                       !nid_has_port(link->theirs.source.nid)
	               ? REJECT_PORT
	               : link->theirs.reason;
}

static void handle_rejection(struct peer_ni *peer_ni, const struct link *link)
{
	const struct link_hello *rejection = &link->theirs;
	struct link_end end = ni_link_end(peer_ni->worker_ni->ni);

	if (nid_is_ipv6(peer_ni->node.id.nid))
		end.oldest_version = end.ops->ipv6_version;
	peer_ni->incarnation = rejection->incarnation;
	if (rejection->reason == REJECT_RACE) {
		/* The peer won the race, so its connection should arrive before we dial again. */
		peer_ni->next_dial_ns =
			reactor_tick(&peer_ni->worker->reactor) + FIRST_BACKOFF_MS * NS_PER_MS;
		/*
		 * A kernel on tcp also reports a race while it has dead connections to us, so back
		 * off.
		 */
		if (link->ops->one_link_per_kernel && !hello_is_from_weft(rejection)) {
			delay_dial(peer_ni);
			mark_unhealthy(peer_ni);
		}
	} else if (peer_ni->renegotiations++ == MAX_RENEGOTIATIONS ||
	           !hello_renegotiate(&end, rejection, &peer_ni->terms)) {
		REACTOR_LOG(&peer_ni->worker->reactor, WEFT_LOG_WARNING,
		            "%s refused the connection: %s", PROCESS_TEXT(peer_ni->node.id),
		            hello_explain(cause_of_rejection(link)));
		back_off(peer_ni, -ECONNREFUSED);
	} else {
		/* Dial again with the new terms, even if no operation is waiting. */
		peer_ni->wanted = true;
	}
}

static void replace_open_link(struct peer_ni *peer_ni)
{
	use_link(peer_ni, find_usable_link(peer_ni, false));
	if (!peer_ni->open)
		mark_unhealthy(peer_ni);
}

void peer_ni_conn_closing(struct conn *conn)
{
	struct peer_ni *peer_ni = conn->peer_ni;
	const struct link *link = &conn->link;

	conn->worker->peers->hooks->conn_closing(conn);
	if (peer_ni->open == link)
		replace_open_link(peer_ni);
	if (!conn->ready && !conn->draining && link->ours.type == HELLO_REQUEST) {
		if (link->theirs.type == HELLO_REJECT)
			handle_rejection(peer_ni, link);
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
		/* Try an NI that has come back at once, without waiting for the back-off. */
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
		replace_open_link(peer_ni);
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
		/* The change was local and not the peer's failure, so allow a dial at once. */
		peer_ni->next_probe_ns = 0;
		if (peer_ni->open)
			peer_ni->worker_ni = conn_of_link(peer_ni->open)->worker_ni;
	}
	peer_ni->gateway = routes_use(&peer_ni->worker->topology, peer_ni->node.id);
	peer_ni->stalled = false;
	peer_ni_reset_link(peer_ni);
	peer_ni_connect_if_needed(peer_ni);
}
