#include "engine/core/peer.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/identity.h"
#include "engine/core/incarnation.h"
#include "engine/core/path.h"
#include "engine/core/presence.h"
#include "engine/core/privilege.h"

/* A side that keeps winning the race without connecting may never get through. */
#define RACES_BEFORE_GIVING_WAY 20U
#define MAX_DEPARTED            4096U

struct peer {
	struct process_node node;
	struct list tickets;
	struct list departed;
	uint64_t incarnation;  /* zero until it has connected */
	uint64_t connected_ns; /* when that was last confirmed */
	struct visit *visit;   /* while any connection is open */
	uint32_t open;
	uint32_t races;
	uint32_t privileged; /* connections that keep its name reserved */
	uint64_t privileged_start;
	struct reservation_update *release; /* made ahead, so that releasing cannot fail */
};

struct ticket *ticket_new(struct weft_worker *worker, struct weft_process id)
{
	struct ticket *ticket = malloc(sizeof(*ticket));

	if (!ticket)
		return NULL;
	*ticket = (struct ticket){.engine = worker->engine, .id = id, .worker = worker->index};
	list_init(&ticket->of_peer);
	worker->engine->tickets++;
	return ticket;
}

void ticket_free(struct ticket *ticket)
{
	if (ticket)
		ticket->engine->tickets--;
	free(ticket);
}

uint32_t peer_home(const struct weft_engine *engine, struct weft_process id)
{
	return (uint32_t)(id.nid.value * HASH_MULTIPLIER >> 32) % engine->worker_count;
}

static struct peer *find(struct weft_worker *home, struct weft_process id)
{
	struct process_node *node = process_find(&home->peers, id);

	return node ? CONTAINER_OF(node, struct peer, node) : NULL;
}

static void recall(struct weft_worker *home, struct peer *peer)
{
	home->departed_count -= list_linked(&peer->departed);
	list_remove(&peer->departed);
}

static void forget(struct weft_worker *home, struct peer *peer)
{
	recall(home, peer);
	process_remove(&home->peers, &peer->node);
	free(peer->release);
	free(peer);
}

static bool join(struct weft_worker *home, struct ticket *ticket)
{
	struct peer *peer = find(home, ticket->id);

	if (!peer) {
		peer = malloc(sizeof(*peer));
		if (!peer)
			return false;
		*peer = (struct peer){.node.id = ticket->id};
		list_init(&peer->tickets);
		list_init(&peer->departed);
		process_insert(&home->peers, &peer->node);
	}
	recall(home, peer);
	ticket->peer = peer;
	ticket->known_at_start = peer->incarnation;
	list_append(&peer->tickets, &ticket->of_peer);
	return true;
}

/*
 * Reserve the peer's name on every worker, and then have @p deliver run on the ticket's, unless
 * it is NULL. False if there is no memory.
 */
static bool reserve(struct weft_worker *home, struct ticket *ticket, uint64_t incarnation,
                    msg_fn *deliver)
{
	struct peer *peer = ticket->peer;
	struct reservation_update *update = malloc(sizeof(*update));

	if (!peer->release)
		peer->release = malloc(sizeof(*peer->release));
	if (!update || !peer->release) {
		free(update);
		return false;
	}
	ticket->reserves = true;
	peer->privileged++;
	peer->privileged_start = incarnation_start(ticket->id, incarnation);
	*update = (struct reservation_update){.id = ticket->id,
	                                      .start = peer->privileged_start,
	                                      .connected = true,
	                                      .then = deliver ? &ticket->first_msg : NULL,
	                                      .then_deliver = deliver,
	                                      .then_worker = ticket->worker};
	privilege_publish(home, update);
	return true;
}

/* A listener may start again without privilege. No other process has an initiator's PID. */
static void release(struct weft_worker *home, struct peer *peer)
{
	*peer->release = (struct reservation_update){
		.id = peer->node.id, .lingers = peer->node.id.pid & WEFT_PID_INITIATOR};
	privilege_publish(home, peer->release);
	peer->release = NULL;
}

/* The other workers refuse such a connection too, but only once the reservation has reached them.
 */
static bool is_impostor(const struct ticket *ticket)
{
	const struct peer *peer = ticket->peer;

	return peer->privileged && !ticket->privileged &&
	       (ticket->request ||
	        incarnation_start(ticket->id, ticket->incarnation) != peer->privileged_start);
}

static void leave(struct weft_worker *home, struct ticket *ticket)
{
	struct peer *peer = ticket->peer;

	if (ticket->reserves && --peer->privileged == 0)
		release(home, peer);
	list_remove(&ticket->of_peer);
	ticket_free(ticket);
	if (!peer || !list_empty(&peer->tickets))
		return;
	/* An initiator that starts again is another process, so only a listener can restart. */
	if (!peer->incarnation || (peer->node.id.pid & WEFT_PID_INITIATOR)) {
		forget(home, peer);
		return;
	}
	list_append(&home->departed, &peer->departed);
	if (++home->departed_count > MAX_DEPARTED)
		forget(home, LIST_FIRST_OF(&home->departed, struct peer, departed));
}

static void go_down(struct weft_worker *home, struct peer *peer, int status)
{
	presence_leave(home, peer->visit, status);
	peer->visit = NULL;
}

static void go_up(struct weft_worker *home, struct peer *peer, uint64_t restarted_after_ns)
{
	const struct weft_process id = peer->node.id;

	peer->visit = presence_enter(
		home, (struct sighting){.peer = identity_primary(home, id, peer->incarnation),
	                                .incarnation = peer->incarnation,
	                                .start = incarnation_start(id, peer->incarnation),
	                                .has_rails = identity_vouches(home, id, peer->incarnation),
	                                .restarted_after_ns = restarted_after_ns});
}

void peer_follow_identity(struct weft_worker *worker, struct weft_process id)
{
	struct peer *peer = find(worker, id);

	/* A link to a former start is about to close, and gets no name of its own for that. */
	if (!peer || !peer->visit ||
	    (identity_lists(worker, id) && !identity_vouches(worker, id, peer->incarnation)) ||
	    process_equal(peer->visit->seen.peer, identity_primary(worker, id, peer->incarnation)))
		return;
	go_down(worker, peer, -EREMCHG);
	go_up(worker, peer, 0);
}

static void evict(const struct weft_worker *home, struct ticket *ticket)
{
	ticket->evicted = true;
	worker_signal(home, ticket->worker, SIGNAL_EVICT);
}

/* The peer's connections are to a process that is gone. */
static void take_down(struct weft_worker *home, struct peer *peer)
{
	list_for_each (node, &peer->tickets) {
		struct ticket *ticket = CONTAINER_OF(node, struct ticket, of_peer);

		if (ticket->open)
			evict(home, ticket);
		ticket->open = false;
	}
	peer->open = 0;
	go_down(home, peer, -ECONNRESET);
}

static void on_accept(struct thread_msg *msg, struct reactor *here)
{
	struct ticket *ticket = CONTAINER_OF(msg, struct ticket, first_msg);
	struct weft_worker *worker = worker_of(here);
	struct port *port = &worker->ports[ticket->port];

	conn_accept(worker, port, ticket->request, &ticket->hello, ticket);
	port->iface->requests--;
}

static const struct ticket *find_dialling(const struct peer *peer)
{
	list_for_each (node, &peer->tickets) {
		const struct ticket *ticket = CONTAINER_OF(node, struct ticket, of_peer);

		if (!ticket->request && !ticket->open && !ticket->evicted)
			return ticket;
	}
	return NULL;
}

/* The first connection of the TCP link that this one is a further lane of. */
static const struct ticket *find_first_lane(const struct ticket *lane)
{
	list_for_each (node, &lane->peer->tickets) {
		const struct ticket *ticket = CONTAINER_OF(node, struct ticket, of_peer);

		if (ticket != lane && ticket->request && lane->hello.bundle &&
		    ticket->hello.bundle == lane->hello.bundle && ticket->port == lane->port &&
		    ticket->hello.incarnation == lane->hello.incarnation &&
		    ticket->privileged == lane->privileged)
			return ticket;
	}
	return NULL;
}

static enum link_reject judge(struct weft_worker *home, struct ticket *ticket)
{
	struct peer *peer = ticket->peer;
	const struct ticket *dialling = find_dialling(peer);
	const struct ticket *first_lane = find_first_lane(ticket);
	const bool weft = hello_is_from_weft(&ticket->hello);
	const bool tcp = ticket->hello.encoding == ENCODING_SOCK;

	if (is_impostor(ticket))
		return REJECT_RESERVED;
	if (peer->open && ticket->hello.incarnation != peer->incarnation) {
		take_down(home, peer);
		/* An unprivileged process could take the name again before each new attempt. */
		if (!ticket->privileged || peer->privileged)
			return REJECT_STALE;
	}
	if (first_lane) {
		ticket->worker = first_lane->worker;
		return LINK_ACCEPTED;
	}
	/* On o2ib, kernels of different ages break the tie differently, so both connections stand.
	 */
	if (dialling && (weft || tcp) && ticket->id.nid.value < ticket->hello.target.value &&
	    peer->races++ < RACES_BEFORE_GIVING_WAY)
		return REJECT_RACE;
	peer->races = 0;
	if (tcp && !weft)
		ticket->worker = home->index;
	else if (dialling) /* that worker has a use for the connection */
		ticket->worker = dialling->worker;
	else
		ticket->worker = (home->index + home->next_acceptor++) % home->engine->worker_count;
	return LINK_ACCEPTED;
}

static void on_request(struct thread_msg *msg, struct reactor *here)
{
	struct ticket *ticket = CONTAINER_OF(msg, struct ticket, first_msg);
	struct weft_worker *home = worker_of(here);
	enum link_reject reason = join(home, ticket) ? judge(home, ticket) : REJECT_NO_RESOURCES;

	if (!reason && ticket->privileged &&
	    !reserve(home, ticket, ticket->hello.incarnation, on_accept))
		reason = REJECT_NO_RESOURCES;
	if (reason) {
		conn_reject(home, &home->ports[ticket->port], ticket->request, &ticket->hello,
		            reason);
		home->ports[ticket->port].iface->requests--;
		leave(home, ticket);
	} else if (!ticket->privileged) {
		reactor_send(here, ticket->worker, msg, on_accept);
	}
}

static void on_dialling(struct thread_msg *msg, struct reactor *here)
{
	struct ticket *ticket = CONTAINER_OF(msg, struct ticket, first_msg);

	if (!join(worker_of(here), ticket))
		evict(worker_of(here), ticket);
}

/*
 * Whether a later incarnation has connected since this connection was begun. A lower number alone
 * does not prove that, because the peer's clock can be set back.
 */
static bool overtaken(const struct ticket *ticket)
{
	const uint64_t present = ticket->peer->incarnation;

	return ticket->known_at_start != present && ticket->incarnation < present;
}

static void on_open(struct thread_msg *msg, struct reactor *here)
{
	struct ticket *ticket = CONTAINER_OF(msg, struct ticket, open_msg);
	struct weft_worker *home = worker_of(here);
	struct peer *peer = ticket->peer;
	const bool stale = !peer || overtaken(ticket) || is_impostor(ticket);
	const bool restarted =
		!stale && peer->incarnation && peer->incarnation != ticket->incarnation;

	if (restarted && peer->open) {
		reactor_repeat(here, msg);
		take_down(home, peer);
		return;
	}
	home->queued_events -= ticket->worker == home->index;
	if (stale || (ticket->privileged && !ticket->reserves &&
	              !reserve(home, ticket, ticket->incarnation, NULL))) {
		evict(home, ticket);
		return;
	}
	peer->incarnation = ticket->incarnation;
	ticket->open = true;
	if (peer->open++ == 0)
		go_up(home, peer, restarted ? MAX_OF(peer->connected_ns, 1U) : 0);
	peer->connected_ns = here->now_ns;
}

static void on_closed(struct thread_msg *msg, struct reactor *here)
{
	struct ticket *ticket = CONTAINER_OF(msg, struct ticket, closed_msg);

	if (ticket->open && --ticket->peer->open == 0)
		go_down(worker_of(here), ticket->peer, ticket->status);
	leave(worker_of(here), ticket);
}

static void msg_home(struct weft_worker *worker, const struct ticket *ticket,
                     struct thread_msg *msg, msg_fn *deliver)
{
	reactor_send(&worker->reactor, peer_home(worker->engine, ticket->id), msg, deliver);
}

void peer_report_request(struct weft_worker *worker, struct ticket *ticket)
{
	msg_home(worker, ticket, &ticket->first_msg, on_request);
}

void peer_report_dialling(struct weft_worker *worker, struct ticket *ticket)
{
	msg_home(worker, ticket, &ticket->first_msg, on_dialling);
}

void peer_report_open(struct weft_worker *worker, struct ticket *ticket, uint64_t incarnation,
                      bool privileged)
{
	ticket->incarnation = incarnation;
	/* The home worker may be reading an accepted one's. */
	if (!ticket->request)
		ticket->privileged = privileged;
	worker->queued_events += peer_home(worker->engine, ticket->id) == worker->index;
	msg_home(worker, ticket, &ticket->open_msg, on_open);
}

void peer_report_closed(struct weft_worker *worker, struct ticket *ticket, int status)
{
	ticket->status = status;
	msg_home(worker, ticket, &ticket->closed_msg, on_closed);
}

int peer_find_worker(struct weft_worker *home, struct weft_process id)
{
	const struct peer *peer = find(home, id);
	int found = -1;

	if (!peer)
		return -1;
	/* The report that a connection has opened may still be on its way. */
	list_for_each (node, &peer->tickets) {
		const struct ticket *ticket = CONTAINER_OF(node, struct ticket, of_peer);

		if (ticket->open)
			return (int)ticket->worker;
		if (!ticket->evicted)
			found = (int)ticket->worker;
	}
	return found;
}

void peers_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers.all)
		forget(worker, CONTAINER_OF(node, struct peer, node.all));
}
