/*
 * Finding what a held message is for. An answer's handle names its worker. A PUT or GET tries the
 * worker that it came to and then each of the others, starting with the one that its bits name.
 */
#include "engine/core/arrival.h"
#include "engine/core/entry.h"
#include "engine/core/forward.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/options.h"
#include "engine/core/privilege.h"

/* Each worker goes by what it knows itself, which may be a moment behind the others. */
static struct weft_process sender_of(struct weft_worker *here, const struct arrival *arrival)
{
	const struct conn *conn = arrival->conn;

	if (lnet_is_routed(&arrival->xfer.header))
		return identity_primary(here, lnet_source(&arrival->xfer.header), 0);
	return here == conn->worker
	               ? conn->peer
	               : identity_primary(here, conn->rail, conn->link.theirs.incarnation);
}

/* They go with the name that sender_of() gives. */
static uint32_t flags_of(struct weft_worker *here, const struct arrival *arrival)
{
	const struct conn *conn = arrival->conn;

	if (lnet_is_routed(&arrival->xfer.header))
		return privilege_routed_event_flags(here, &arrival->xfer.header);
	return here == conn->worker ? conn->event_flags : privilege_event_flags(here, conn);
}

static bool may_wait(const struct weft_worker *worker, const struct lnet_header *header)
{
	return header->type == LNET_PUT && (worker->engine->lazy_portals >> header->portal & 1);
}

static void drop(struct weft_worker *here, struct arrival *arrival, const char *why)
{
	const struct lnet_header *header = &arrival->xfer.header;

	here->stats.dropped++;
	if (why && !here->refusing)
		REACTOR_LOG(&here->reactor, WEFT_LOG_NOTICE,
		            "dropped a %s of %u bytes from %s to portal %u, bits 0x%llx: %s",
		            header->type == LNET_PUT ? "PUT" : "GET", header->length,
		            PROCESS_TEXT(arrival_source(arrival)), header->portal,
		            (unsigned long long)header->match_bits, why);
	arrival_dismiss(here, arrival);
}

static void take(struct weft_worker *owner, struct arrival *arrival, struct entry *entry)
{
	const struct lnet_header *header = &arrival->xfer.header;
	const struct weft_process sender = sender_of(owner, arrival);
	struct claim claim;

	if (!match_measure(entry, header, &claim)) {
		drop(owner, arrival,
		     header->piece
		             ? "a transfer above 1 MiB needs an entry with room, remote offsets, "
		               "no threshold and no max_size"
		             : "its entry is too short; post a longer one or let it truncate");
		return;
	}
	match_consume(&owner->matches, entry, claim);
	arrival->entry = entry;
	arrival->event = entry_event(entry, header, &sender, flags_of(owner, arrival), claim);
	arrival->wants_ack = ack_wanted(header, entry);
	if (UNLIKELY(lnet_is_routed(header)))
		arrival->xfer.header.user_data = owner->engine->started_ns;
	arrival->xfer.span = span_slice(entry->span, claim.offset, claim.length);
	list_append(&entry->arrivals, &arrival->of_entry);
	arrival_start(owner, arrival);
}

static bool try_here(struct weft_worker *here, struct arrival *arrival)
{
	const struct weft_process sender = sender_of(here, arrival);
	struct entry *entry = match_find(&here->matches, &arrival->xfer.header, &sender);

	if (entry)
		take(here, arrival, entry);
	return entry;
}

static void give_up(struct weft_worker *worker, struct arrival *arrival)
{
	const struct link *link = arrival->xfer.link;
	const bool hopeless =
		link->state == LINK_CLOSED &&
		(arrival->xfer.role != XFER_EAGER || !timer_running(&arrival->conn->linger));

	if (!may_wait(worker, &arrival->xfer.header) || hopeless) {
		drop(worker, arrival, "no entry matches");
		return;
	}
	list_append(&worker->lazy[arrival->xfer.header.portal].waiting, &arrival->link);
	worker->stats.waiting_puts++;
	link_park(&arrival->xfer);
}

static void search(struct weft_worker *worker, struct arrival *arrival);
static mail_fn on_visit;

static void on_unmatched(struct mail *mail, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(mail, struct arrival, mail);
	struct weft_worker *worker = worker_of(here);

	/* Entries may have been posted behind its back, here or on a worker that it had passed. */
	if (arrival->retries_seen != worker->lazy[arrival->xfer.header.portal].retries)
		search(worker, arrival);
	else if (!try_here(worker, arrival))
		give_up(worker, arrival);
}

static void travel(struct weft_worker *here, struct arrival *arrival)
{
	uint32_t next = unique_bits_worker(arrival->xfer.header.match_bits);

	if (!arrival->unvisited) {
		reactor_send(&here->reactor, arrival->conn->worker->index, &arrival->mail,
		             on_unmatched);
		return;
	}
	if (!(arrival->unvisited >> next & 1))
		next = (uint32_t)__builtin_ctzll(arrival->unvisited);
	arrival->unvisited &= ~(UINT64_C(1) << next);
	here->stats.handed_over++;
	reactor_send(&here->reactor, next, &arrival->mail, on_visit);
}

static void on_visit(struct mail *mail, struct reactor *reactor)
{
	struct arrival *arrival = CONTAINER_OF(mail, struct arrival, mail);
	struct weft_worker *here = worker_of(reactor);

	if (try_here(here, arrival))
		return;
	if (arrival->xfer.header.type == LNET_PUT)
		here->lazy[arrival->xfer.header.portal].wanted_by |=
			UINT64_C(1) << arrival->conn->worker->index;
	travel(here, arrival);
}

static void search(struct weft_worker *worker, struct arrival *arrival)
{
	if (try_here(worker, arrival))
		return;
	arrival->retries_seen = worker->lazy[arrival->xfer.header.portal].retries;
	arrival->unvisited = ((UINT64_C(1) << worker->engine->worker_count) - 1) &
	                     ~(UINT64_C(1) << worker->index);
	if (arrival->unvisited)
		travel(worker, arrival);
	else
		give_up(worker, arrival);
}

static void on_answer(struct mail *mail, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(mail, struct arrival, mail);
	const struct lnet_header *header = &arrival->xfer.header;
	struct weft_worker *owner = worker_of(here);
	struct op *op = op_take_answer(owner, header, arrival->conn);

	if (!op) {
		drop(owner, arrival, NULL);
	} else if (header->type == LNET_ACK) {
		op->delivery = WEFT_DELIVERED;
		op_settle(op);
		arrival_dismiss(owner, arrival);
	} else {
		op->waiting |= OP_WAITS_REPLY_DATA;
		op->reply = arrival;
		arrival->op = op;
		arrival->xfer.span = span_slice(op->xfer.span, 0, header->length);
		arrival_start(owner, arrival);
	}
}

/* A router may bring an answer to another interface than the one that its request left by. */
static bool is_own_incarnation(const struct weft_worker *worker, uint64_t incarnation)
{
	for (const struct port *port = worker->ports; port < worker->ports + MAX_IFACES; port++)
		if (port->cq && port->iface->incarnation == incarnation)
			return true;
	return false;
}

/* Returns whether a routed message has come to its end here, and has been left to the caller. */
static bool is_for_this_node(struct arrival *arrival)
{
	const struct lnet_header *header = &arrival->xfer.header;
	const struct conn *conn = arrival->conn;
	/* A kernel does not check the PID on a connection's own NID, and renames a high port's. */
	const struct iface *iface =
		header->destination.value == conn->link.ours.source.nid.value
			? conn->port->iface
			: net_find_own(&conn->worker->topology, lnet_destination(header));

	if (!privilege_admit_routed(conn, &arrival->xfer.header)) {
		drop(conn->worker, arrival,
		     lnet_is_answer(header)
		             ? NULL
		             : "its sender is not the privileged process of that name");
		return false;
	}
	if (!iface) {
		forward_take(arrival);
		return false;
	}
	if (lnet_is_answer(header) && !is_own_incarnation(conn->worker, header->handle_owner)) {
		drop(conn->worker, arrival, NULL);
		return false;
	}
	return true;
}

void dispatch_admitted(struct arrival *arrival)
{
	const struct xfer *held = &arrival->xfer;
	struct weft_worker *worker = arrival->conn->worker;
	const uint32_t owner = id_worker(held->header.handle);

	if (UNLIKELY(lnet_is_routed(&held->header)) && !is_for_this_node(arrival))
		return;
	if (!lnet_is_answer(&held->header)) {
		if (LIKELY(!is_ping_or_push(&held->header)))
			search(worker, arrival);
		else
			responder_take(arrival);
	} else if (owner == worker->index || owner >= worker->engine->worker_count) {
		on_answer(&arrival->mail, &worker->reactor);
	} else {
		worker->stats.handed_over++;
		reactor_send(&worker->reactor, owner, &arrival->mail, on_answer);
	}
}

void dispatch_arrival(struct xfer *held)
{
	struct arrival *arrival = arrival_init(held);

	if (LIKELY(!arrival->conn->worker->has_faults) || !faults_take(arrival))
		dispatch_admitted(arrival);
}

void link_on_rendezvous(struct xfer *xfer)
{
	dispatch_arrival(xfer);
}

static struct arrival *stop_waiting(struct weft_worker *worker, struct list *node)
{
	list_remove(node);
	worker->stats.waiting_puts--;
	return CONTAINER_OF(node, struct arrival, link);
}

static void ask_to_retry(struct weft_worker *worker, uint32_t portal)
{
	worker->retry_portals |= UINT64_C(1) << portal;
	reactor_signal(&worker->reactor, SIGNAL_RETRY);
}

void dispatch_entry_posted(struct weft_worker *worker, struct entry *entry)
{
	struct lazy_portal *portal = &worker->lazy[entry->portal];

	list_for_each (node, &portal->waiting) {
		const struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);
		const struct weft_process sender = sender_of(worker, arrival);

		if (entry_accepts(entry, &arrival->xfer.header, &sender))
			take(worker, stop_waiting(worker, node), entry);
		if (entry->state != ENTRY_POSTED)
			return;
	}
	for (; portal->wanted_by; portal->wanted_by &= portal->wanted_by - 1)
		ask_to_retry(worker->engine->workers[__builtin_ctzll(portal->wanted_by)],
		             entry->portal);
}

void dispatch_retry_everywhere(struct weft_engine *engine)
{
	for (uint64_t left = engine->lazy_portals; left; left &= left - 1)
		for (uint32_t i = 0; i < engine->worker_count; i++)
			ask_to_retry(engine->workers[i], (uint32_t)__builtin_ctzll(left));
}

void dispatch_retry(struct weft_worker *worker)
{
	for (uint64_t left = atomic_exchange(&worker->retry_portals, 0); left; left &= left - 1) {
		struct lazy_portal *portal = &worker->lazy[__builtin_ctzll(left)];
		struct list waiting;

		portal->retries++;
		list_take_all(&waiting, &portal->waiting);
		while (!list_empty(&waiting))
			search(worker, stop_waiting(worker, waiting.next));
	}
}

void dispatch_drop_waiting(struct conn *conn, bool all)
{
	struct weft_worker *worker = conn->worker;

	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++) {
		list_for_each (node, &worker->lazy[portal].waiting) {
			const struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);

			if (arrival->conn == conn && (all || arrival->xfer.role != XFER_EAGER))
				drop(worker, stop_waiting(worker, node),
				     "its sender left before an entry was posted");
		}
	}
}

int weft_portal_set_lazy(struct weft_engine *engine, uint32_t portal, int lazy)
{
	if (portal >= WEFT_PORTALS)
		return -EINVAL;
	if (lazy) {
		engine->lazy_portals |= UINT64_C(1) << portal;
		return 0;
	}
	engine->lazy_portals &= ~(UINT64_C(1) << portal);
	for (uint32_t i = 0; i < engine->worker_count; i++)
		ask_to_retry(engine->workers[i], portal);
	return 0;
}
