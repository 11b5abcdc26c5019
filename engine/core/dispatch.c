/*
 * Finding what a held message is for. An answer's handle names its worker. A PUT or GET tries the
 * worker that it came to and then each of the others, starting with the one that its bits name.
 */
#include "engine/core/arrival.h"
#include "engine/core/entry.h"
#include "engine/core/forward.h"
#include "engine/core/op.h"
#include "engine/core/options.h"
#include "engine/core/ping.h"
#include "engine/core/privilege.h"

/* As a worker other than that of its connection sees it. */
static struct weft_process sender_by_identity(struct weft_worker *here,
                                              const struct arrival *arrival)
{
	return lnet_is_routed(&arrival->xfer.header)
	               ? privilege_routed_sender(here, &arrival->xfer.header)
	               : privilege_sender(here, arrival->conn);
}

/* Each worker goes by what it knows itself, which may be a moment behind the others. */
struct weft_process dispatch_sender(struct weft_worker *here, const struct arrival *arrival)
{
	return here == arrival->conn->worker && !lnet_is_routed(&arrival->xfer.header)
	               ? arrival->conn->peer
	               : sender_by_identity(here, arrival);
}

/* They go with the name that dispatch_sender() gives. */
static uint32_t flags_of(struct weft_worker *here, const struct arrival *arrival)
{
	const struct conn *conn = arrival->conn;

	if (lnet_is_routed(&arrival->xfer.header))
		return privilege_routed_event_flags(&arrival->xfer.header);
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
	const struct weft_process sender = dispatch_sender(owner, arrival);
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
	if (UNLIKELY(entry->flags & ENTRY_CLEARS_SINK) && link_peer_writes(&arrival->xfer))
		memset(arrival->xfer.span.base, 0, claim.length);
	list_append(&entry->arrivals, &arrival->of_entry);
	arrival_start(owner, arrival);
}

static bool try_here(struct weft_worker *here, struct arrival *arrival)
{
	const struct weft_process sender = dispatch_sender(here, arrival);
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
	lazy_add(arrival, LAZY_PARKED);
	link_park(&arrival->xfer);
}

static void search(struct weft_worker *worker, struct arrival *arrival);
static msg_fn on_visit;

static void on_unmatched(struct thread_msg *msg, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);
	struct weft_worker *worker = worker_of(here);

	/* An entry may have been posted on a worker that it had passed. */
	if (arrival->lazy_state == LAZY_ABSENT ? may_wait(worker, &arrival->xfer.header)
	                                       : arrival->missed_entry)
		search(worker, arrival);
	else if (!try_here(worker, arrival))
		give_up(worker, arrival);
}

static void travel(struct weft_worker *here, struct arrival *arrival)
{
	uint32_t next = unique_bits_worker(arrival->xfer.header.match_bits);

	if (!arrival->unvisited) {
		reactor_send(&here->reactor, arrival->conn->worker->index, &arrival->msg,
		             on_unmatched);
		return;
	}
	if (!(arrival->unvisited >> next & 1))
		next = (uint32_t)__builtin_ctzll(arrival->unvisited);
	arrival->unvisited &= ~(UINT64_C(1) << next);
	here->stats.handed_over++;
	reactor_send(&here->reactor, next, &arrival->msg, on_visit);
}

static void on_visit(struct thread_msg *msg, struct reactor *reactor)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);
	struct weft_worker *here = worker_of(reactor);

	if (try_here(here, arrival))
		return;
	if (arrival->lazy_state != LAZY_ABSENT)
		here->lazy[arrival->xfer.header.portal].wanted_by |=
			UINT64_C(1) << arrival->conn->worker->index;
	travel(here, arrival);
}

static void search(struct weft_worker *worker, struct arrival *arrival)
{
	const bool is_new = arrival->lazy_state == LAZY_ABSENT;
	const bool waits = may_wait(worker, &arrival->xfer.header);

	if (try_here(worker, arrival))
		return;
	arrival->unvisited = ((UINT64_C(1) << worker->engine->worker_count) - 1) &
	                     ~(UINT64_C(1) << worker->index);
	/* Behind its twin it cannot overtake that one on the way to a new entry. */
	if (!arrival->unvisited || (waits && is_new && lazy_has_parked_twin(arrival))) {
		give_up(worker, arrival);
		return;
	}
	arrival->missed_entry = false;
	if (waits || !is_new)
		lazy_add(arrival, LAZY_AWAY);
	travel(worker, arrival);
}

static void on_answer(struct thread_msg *msg, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);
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
		on_answer(&arrival->msg, &worker->reactor);
	} else {
		worker->stats.handed_over++;
		reactor_send(&worker->reactor, owner, &arrival->msg, on_answer);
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

/* ---- New entries for waiting PUTs ---- */

static enum lazy_step take_if_parked(struct arrival *arrival, struct entry *entry)
{
	const struct weft_process sender = dispatch_sender(entry->worker, arrival);

	if (!entry_accepts(entry, &arrival->xfer.header, &sender))
		return LAZY_MISS;
	/* One that is away tries this worker's entries when it is back. */
	if (arrival->lazy_state == LAZY_PARKED)
		take(entry->worker, arrival, entry);
	return entry->state == ENTRY_POSTED ? LAZY_NEXT : LAZY_STOP;
}

/* Send the PUT to the worker that has the entry, as long as the entry would have room. */
static enum lazy_step send_if_parked(struct arrival *arrival, struct entry *copy)
{
	struct lazy_query *query = CONTAINER_OF(copy, struct lazy_query, copy);
	struct weft_worker *here = copy->worker;
	const struct weft_process sender = sender_by_identity(here, arrival);
	struct claim claim;
	bool is_used_up;

	if (!entry_accepts(copy, &arrival->xfer.header, &sender))
		return LAZY_MISS;
	arrival->missed_entry = arrival->lazy_state == LAZY_AWAY;
	if (arrival->missed_entry)
		return LAZY_NEXT;
	is_used_up = match_measure(copy, &arrival->xfer.header, &claim) &&
	             entry_count_message(copy, claim);
	query->found = true;
	lazy_add(arrival, LAZY_AWAY);
	arrival->unvisited = UINT64_C(1) << query->origin->index;
	travel(here, arrival);
	return is_used_up ? LAZY_STOP : LAZY_NEXT;
}

static void query_next(struct weft_worker *worker);

/* The PUTs that were sent have come before this, so the entry shows what they left of it. */
static void on_query_back(struct thread_msg *msg, struct reactor *here)
{
	struct lazy_query *query = CONTAINER_OF(msg, struct lazy_query, msg);
	struct weft_worker *worker = worker_of(here);
	const uint64_t asked = UINT64_C(1) << query->asked;

	worker->engine->tickets--;
	if (query->has_waiting)
		worker->lazy[query->portal].wanted_by |= asked;
	if (!query->found)
		query->unasked &= ~asked;
	query_next(worker);
}

static void on_query(struct thread_msg *msg, struct reactor *here)
{
	struct lazy_query *query = CONTAINER_OF(msg, struct lazy_query, msg);

	query->found = false;
	query->copy.worker = worker_of(here);
	lazy_visit(&query->copy, send_if_parked);
	query->has_waiting = worker_of(here)->lazy[query->copy.portal].count;
	reactor_send(here, query->origin->index, msg, on_query_back);
}

/* Ask the next worker for PUTs that the present entry accepts, or go on to the next entry. */
static void query_next(struct weft_worker *worker)
{
	struct lazy_query *query = &worker->query;
	uint64_t later;

	while (!query->unasked || query->entry->id != query->entry_id ||
	       query->entry->state != ENTRY_POSTED) {
		query->is_away = !list_empty(&query->entries);
		if (!query->is_away)
			return;
		query->entry = LIST_FIRST_OF(&query->entries, struct entry, of_query);
		list_remove(query->entries.next);
		query->entry_id = query->entry->id;
		query->portal = query->entry->portal;
		query->unasked = worker->lazy[query->portal].wanted_by;
	}
	/* In turn, so that one worker's PUTs do not take every entry. */
	later = query->unasked >> query->asked >> 1 << query->asked << 1;
	query->asked = (uint32_t)__builtin_ctzll(later ? later : query->unasked);
	worker->lazy[query->portal].wanted_by &= ~(UINT64_C(1) << query->asked);
	query->origin = worker;
	query->copy = *query->entry;
	worker->engine->tickets++;
	reactor_send(&worker->reactor, query->asked, &query->msg, on_query);
}

void dispatch_entry_posted(struct weft_worker *worker, struct entry *entry)
{
	const struct lazy_portal *portal = &worker->lazy[entry->portal];
	struct lazy_query *query = &worker->query;
	/* While a worker is being asked, its bit in `wanted_by` is clear. */
	const bool is_wanted =
		portal->wanted_by || (query->is_away && query->portal == entry->portal);

	if (LIKELY(!portal->count && !is_wanted) || !(entry->flags & WEFT_ENTRY_PUT))
		return;
	lazy_visit(entry, take_if_parked);
	if (!is_wanted || entry->state != ENTRY_POSTED)
		return;
	list_enlist(&query->entries, &entry->of_query);
	if (!query->is_away) {
		query->unasked = 0;
		query_next(worker);
	}
}

static void ask_to_retry(struct weft_worker *worker, uint32_t portal)
{
	worker->retry_portals |= UINT64_C(1) << portal;
	reactor_signal(&worker->reactor, SIGNAL_RETRY);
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

		lazy_drop_indexes(portal);
		list_for_each (node, &portal->waiting) {
			struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);

			if (arrival->lazy_state == LAZY_AWAY)
				arrival->missed_entry = true;
			else
				search(worker, arrival);
		}
	}
}

void dispatch_drop_waiting(struct conn *conn, bool all)
{
	struct weft_worker *worker = conn->worker;

	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++) {
		list_for_each (node, &worker->lazy[portal].waiting) {
			struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);

			/* give_up() decides for one that is away, when it is back. */
			if (arrival->conn == conn && arrival->lazy_state == LAZY_PARKED &&
			    (all || arrival->xfer.role != XFER_EAGER))
				drop(worker, arrival, "its sender left before an entry was posted");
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
