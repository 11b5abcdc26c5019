/*
 * Finding the entry or operation for a held message. The handle of an ACK or REPLY names its
 * worker. A PUT or GET tries the worker that received it, and then each other worker. If its match
 * bits came from weft_unique_bits(), the worker that made them is the first of those.
 */
#include "engine/net/ping_block.h"
#include "engine/peer/privilege.h"
#include "engine/portals/assembly.h"
#include "engine/portals/entry.h"
#include "engine/portals/fault.h"
#include "engine/send/op.h"

/* The sender's name, from the table of peers of worker @p here. */
static struct weft_process sender_from_peer_table(struct weft_worker *here, const struct rx *rx)
{
	return lnet_is_routed(&rx->xfer.header) ? privilege_routed_sender(here, &rx->xfer.header)
	                                        : privilege_sender(here, rx->conn);
}

/* Each worker uses its own table of peers, which may briefly lag behind the others. */
struct weft_process dispatch_sender(struct weft_worker *here, const struct rx *rx)
{
	return here == rx->conn->worker && !lnet_is_routed(&rx->xfer.header)
	               ? rx->conn->peer
	               : sender_from_peer_table(here, rx);
}

/* The event flags that belong with the name from dispatch_sender(). */
static uint32_t flags_of(struct weft_worker *here, const struct rx *rx)
{
	const struct conn *conn = rx->conn;

	if (lnet_is_routed(&rx->xfer.header))
		return privilege_routed_event_flags(&rx->xfer.header);
	return here == conn->worker ? conn->event_flags : privilege_event_flags(here, conn);
}

static bool may_wait(const struct weft_worker *worker, const struct lnet_header *header)
{
	return header->type == LNET_PUT && (worker->engine->lazy_portals >> header->portal & 1);
}

static void drop(struct weft_worker *here, struct rx *rx, const char *why)
{
	const struct lnet_header *header = &rx->xfer.header;

	here->stats.dropped++;
	if (why && !here->shutting_down)
		REACTOR_LOG(&here->reactor, WEFT_LOG_NOTICE,
		            "dropped a %s of %u bytes from %s to portal %u, bits 0x%llx: %s",
		            header->type == LNET_PUT ? "PUT" : "GET", header->length,
		            PROCESS_TEXT(rx_source(rx)), header->portal,
		            (unsigned long long)header->match_bits, why);
	rx_discard(here, rx);
}

static void start_claimed(struct weft_worker *owner, struct rx *rx, struct entry *entry,
                          struct claim claim)
{
	const struct lnet_header *header = &rx->xfer.header;
	const struct weft_process sender = dispatch_sender(owner, rx);

	rx->entry = entry;
	rx->event = entry_event(entry, header, &sender, flags_of(owner, rx), claim);
	rx->defers_ack =
		rx->assembly && piece_number(header->handle) == piece_last_number(header->handle);
	rx->wants_ack = ack_wanted(header, entry) && !rx->defers_ack;
	if (UNLIKELY(lnet_is_routed(header)))
		rx->xfer.header.user_data = owner->engine->started_ns;
	rx->xfer.span = span_slice(entry->span, claim.offset, claim.length);
	if (UNLIKELY(entry->flags & ENTRY_TAKES_REQUEST) && link_peer_writes(&rx->xfer)) {
		memset(rx->xfer.span.base, 0, claim.length);
		if (list_empty(&owner->portals->matches.wildcards[entry->portal]))
			reactor_signal(&owner->reactor, SIGNAL_SERVICES);
	}
	list_append(&entry->matched_rx, &rx->of_entry);
	rx_start(owner, rx);
}

static void ask_to_retry(struct weft_worker *worker, uint32_t portal)
{
	worker->portals->retry_portals |= UINT64_C(1) << portal;
	reactor_signal(&worker->reactor, SIGNAL_RETRY);
}

/* Returns false unless the message is a piece of a PUT that this worker assembles or has failed. */
static bool try_assembly(struct weft_worker *here, struct rx *rx)
{
	struct claim claim;

	if (LIKELY(!is_piece_of_put(&rx->xfer.header)))
		return false;
	struct assembly *assembly = assembly_find(here, rx);

	if (!assembly && !assembly_has_failed(here, rx))
		return false;
	const char *refusal = assembly ? assembly_add(assembly, rx, &claim) : PUT_HAS_FAILED;

	if (refusal)
		drop(here, rx, refusal);
	else
		start_claimed(here, rx, assembly->entry, claim);
	return true;
}

static void start_assembly(struct weft_worker *owner, struct rx *rx, struct entry *entry)
{
	const char *refusal = assembly_start(entry, rx, flags_of(owner, rx));

	if (refusal) {
		drop(owner, rx, refusal);
		return;
	}
	/* An entry that is now used up will not be offered to the PUT's other waiting pieces. */
	if (entry->state != ENTRY_POSTED && may_wait(owner, &rx->xfer.header))
		for (uint32_t i = 0; i < owner->engine->worker_count; i++)
			ask_to_retry(owner->engine->workers[i], entry->portal);
	(void)try_assembly(owner, rx);
}

static void consume_entry(struct weft_worker *owner, struct rx *rx, struct entry *entry)
{
	const struct lnet_header *header = &rx->xfer.header;
	struct claim claim;

	if (entry_assembles(entry, header)) {
		start_assembly(owner, rx, entry);
		return;
	}
	if (!match_measure(entry, header, &claim)) {
		drop(owner, rx,
		     header->piece
		             ? "a transfer above 1 MiB needs an entry with room, remote offsets, "
		               "no threshold and no max_size"
		             : "its entry is too short; post a longer one or let it truncate");
		return;
	}
	match_consume(&owner->portals->matches, entry, claim);
	start_claimed(owner, rx, entry, claim);
}

static bool try_here(struct weft_worker *here, struct rx *rx)
{
	const struct lnet_header *header = &rx->xfer.header;

	if (try_assembly(here, rx))
		return true;
	const struct weft_process sender = dispatch_sender(here, rx);
	struct entry *entry = match_find(&here->portals->matches, header, &sender);

	/* A later piece goes on to look for its assembly on the other workers. */
	if (!entry || (entry_assembles(entry, header) && piece_is_never_first(header)))
		return false;
	consume_entry(here, rx, entry);
	return true;
}

static void park_or_drop(struct weft_worker *worker, struct rx *rx)
{
	const struct link *link = rx->xfer.link;
	const bool sender_is_gone =
		link->state == LINK_CLOSED &&
		(rx->xfer.role != XFER_EAGER || !timer_running(&rx->conn->linger));

	if (!may_wait(worker, &rx->xfer.header) || sender_is_gone) {
		drop(worker, rx, "no entry matches");
		return;
	}
	lazy_add(rx, LAZY_PARKED);
	link_park(&rx->xfer);
}

static void find_entry(struct weft_worker *worker, struct rx *rx);
static msg_fn on_handed_over;

static void on_unmatched(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);
	struct weft_worker *worker = worker_of(here);

	/*
	 * Search again if an entry may have been posted on a worker after the message had left it.
	 */
	if (rx->lazy_state == LAZY_ABSENT ? may_wait(worker, &rx->xfer.header) : rx->missed_entry)
		find_entry(worker, rx);
	else if (!try_here(worker, rx))
		park_or_drop(worker, rx);
}

static void try_next_worker(struct weft_worker *here, struct rx *rx)
{
	uint32_t next = unique_bits_worker(rx->xfer.header.match_bits);

	if (!rx->unvisited) {
		reactor_send(&here->reactor, rx->conn->worker->index, &rx->msg, on_unmatched);
		return;
	}
	if (!(rx->unvisited >> next & 1))
		next = (uint32_t)__builtin_ctzll(rx->unvisited);
	rx->unvisited &= ~(UINT64_C(1) << next);
	here->stats.handed_over++;
	reactor_send(&here->reactor, next, &rx->msg, on_handed_over);
}

static void on_handed_over(struct thread_msg *msg, struct reactor *reactor)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);
	struct weft_worker *here = worker_of(reactor);

	if (try_here(here, rx))
		return;
	if (rx->lazy_state != LAZY_ABSENT)
		here->portals->lazy[rx->xfer.header.portal].wanted_by |= UINT64_C(1)
		                                                         << rx->conn->worker->index;
	try_next_worker(here, rx);
}

static void find_entry(struct weft_worker *worker, struct rx *rx)
{
	const bool is_new = rx->lazy_state == LAZY_ABSENT;
	const bool waits = may_wait(worker, &rx->xfer.header);

	if (try_here(worker, rx))
		return;
	rx->unvisited = ((UINT64_C(1) << worker->engine->worker_count) - 1) &
	                ~(UINT64_C(1) << worker->index);
	/*
	 * If an earlier PUT with the same sender and bits is parked, no entry matches this one
	 * either. Park it at once, so that it cannot overtake that one. But a piece may belong to
	 * an assembly on another worker.
	 */
	if (!rx->unvisited ||
	    (waits && is_new && !is_piece_of_put(&rx->xfer.header) && lazy_has_parked_twin(rx))) {
		park_or_drop(worker, rx);
		return;
	}
	rx->missed_entry = false;
	if (waits || !is_new)
		lazy_add(rx, LAZY_AWAY);
	try_next_worker(worker, rx);
}

static void on_answer(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);
	const struct lnet_header *header = &rx->xfer.header;
	struct weft_worker *owner = worker_of(here);
	struct op *op = op_take_answer(owner, header, rx->conn);

	if (!op) {
		drop(owner, rx, NULL);
	} else if (header->type == LNET_ACK) {
		op->delivery = WEFT_DELIVERED;
		op_finish_if_done(op);
		rx_discard(owner, rx);
	} else {
		op->waiting |= OP_WAITS_REPLY_DATA;
		op->reply = rx;
		rx->op = op;
		rx->xfer.span = span_slice(op->xfer.span, 0, header->length);
		rx_start(owner, rx);
	}
}

/* Check every NI, since a router may return an answer to another NI than the request left by. */
static bool is_own_incarnation(const struct weft_worker *worker, uint64_t incarnation)
{
	for (const struct worker_ni *worker_ni = worker->worker_nis;
	     worker_ni < worker->worker_nis + MAX_NIS; worker_ni++)
		if (worker_ni->poller.cq && worker_ni->ni->incarnation == incarnation)
			return true;
	return false;
}

/* Returns true if a routed message is for this node. Otherwise it is forwarded or dropped. */
static bool accept_routed(struct rx *rx)
{
	const struct lnet_header *header = &rx->xfer.header;
	const struct conn *conn = rx->conn;
	/*
	 * Like a kernel, ignore the PID on the connection's own NID: a kernel rewrites the PID of a
	 * peer with a high port.
	 */
	const struct ni *ni =
		header->destination.value == conn->link.ours.source.nid.value
			? conn->worker_ni->ni
			: topology_find_own(&conn->worker->topology, lnet_destination(header));

	if (!privilege_admit_routed(conn, &rx->xfer.header)) {
		drop(conn->worker, rx,
		     lnet_is_answer(header)
		             ? NULL
		             : "its sender is not the privileged process of that name");
		return false;
	}
	if (!ni) {
		conn->worker->portals->hooks->forward(rx);
		return false;
	}
	if (lnet_is_answer(header) && !is_own_incarnation(conn->worker, header->handle_owner)) {
		drop(conn->worker, rx, NULL);
		return false;
	}
	return true;
}

void dispatch_admitted(struct rx *rx)
{
	const struct xfer *held = &rx->xfer;
	struct weft_worker *worker = rx->conn->worker;
	const uint32_t owner = id_worker(held->header.handle);

	if (UNLIKELY(lnet_is_routed(&held->header)) && !accept_routed(rx))
		return;
	if (!lnet_is_answer(&held->header)) {
		if (LIKELY(!is_ping_or_push(&held->header)))
			find_entry(worker, rx);
		else
			worker->portals->hooks->take_ping(rx);
	} else if (owner == worker->index || owner >= worker->engine->worker_count) {
		on_answer(&rx->msg, &worker->reactor);
	} else {
		worker->stats.handed_over++;
		reactor_send(&worker->reactor, owner, &rx->msg, on_answer);
	}
}

void dispatch_rx(struct xfer *held)
{
	struct rx *rx = rx_init(held);

	if (LIKELY(!rx->conn->worker->has_faults) || !faults_take(rx))
		dispatch_admitted(rx);
}

/* ---- New entries for waiting PUTs ---- */

static enum lazy_step take_if_parked(struct rx *rx, struct entry *entry)
{
	const struct weft_process sender = dispatch_sender(entry->worker, rx);

	if (!entry_accepts(entry, &rx->xfer.header, &sender))
		return LAZY_MISS;
	/* A PUT that is visiting other workers tries this worker's entries when it returns. */
	if (rx->lazy_state == LAZY_PARKED && !try_assembly(entry->worker, rx))
		consume_entry(entry->worker, rx, entry);
	return entry->state == ENTRY_POSTED ? LAZY_NEXT : LAZY_STOP;
}

/* Send a parked PUT to the worker that has the entry, until the entry would be used up. */
static enum lazy_step send_if_parked(struct rx *rx, struct entry *copy)
{
	struct lazy_query *query = CONTAINER_OF(copy, struct lazy_query, copy);
	struct weft_worker *here = copy->worker;
	const struct weft_process sender = sender_from_peer_table(here, rx);
	struct claim claim;
	bool is_used_up;

	if (!entry_accepts(copy, &rx->xfer.header, &sender))
		return LAZY_MISS;
	rx->missed_entry = rx->lazy_state == LAZY_AWAY;
	if (rx->missed_entry)
		return LAZY_NEXT;
	is_used_up =
		match_measure(copy, &rx->xfer.header, &claim) && entry_count_message(copy, claim);
	query->found = true;
	lazy_add(rx, LAZY_AWAY);
	rx->unvisited = UINT64_C(1) << query->origin->index;
	try_next_worker(here, rx);
	return is_used_up ? LAZY_STOP : LAZY_NEXT;
}

static void query_next(struct weft_worker *worker);

/* The PUTs that the other worker found arrived before this message, and have used the entry. */
static void on_query_back(struct thread_msg *msg, struct reactor *here)
{
	struct lazy_query *query = CONTAINER_OF(msg, struct lazy_query, msg);
	struct weft_worker *worker = worker_of(here);
	const uint64_t asked = UINT64_C(1) << query->asked;

	worker->engine->cross_thread_work--;
	if (query->has_waiting)
		worker->portals->lazy[query->portal].wanted_by |= asked;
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
	query->has_waiting = worker_of(here)->portals->lazy[query->copy.portal].count;
	reactor_send(here, query->origin->index, msg, on_query_back);
}

/* Ask the next worker for PUTs that the current entry accepts, or go on to the next entry. */
static void query_next(struct weft_worker *worker)
{
	struct lazy_query *query = &worker->portals->query;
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
		query->unasked = worker->portals->lazy[query->portal].wanted_by;
	}
	/* Ask the workers round robin, so that one worker's PUTs do not take every entry. */
	later = query->unasked >> query->asked >> 1 << query->asked << 1;
	query->asked = (uint32_t)__builtin_ctzll(later ? later : query->unasked);
	worker->portals->lazy[query->portal].wanted_by &= ~(UINT64_C(1) << query->asked);
	query->origin = worker;
	query->copy = *query->entry;
	worker->engine->cross_thread_work++;
	reactor_send(&worker->reactor, query->asked, &query->msg, on_query);
}

void dispatch_entry_posted(struct weft_worker *worker, struct entry *entry)
{
	const struct lazy_portal *portal = &worker->portals->lazy[entry->portal];
	struct lazy_query *query = &worker->portals->query;
	/*
	 * A worker's bit in `wanted_by` is clear while it is being asked, so check the query too.
	 */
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

void dispatch_retry_everywhere(struct weft_engine *engine)
{
	for (uint64_t left = engine->lazy_portals; left; left &= left - 1)
		for (uint32_t i = 0; i < engine->worker_count; i++)
			ask_to_retry(engine->workers[i], (uint32_t)__builtin_ctzll(left));
}

void dispatch_retry(struct weft_worker *worker)
{
	for (uint64_t left = atomic_exchange(&worker->portals->retry_portals, 0); left;
	     left &= left - 1) {
		struct lazy_portal *portal = &worker->portals->lazy[__builtin_ctzll(left)];

		lazy_drop_indexes(portal);
		list_for_each (node, &portal->waiting) {
			struct rx *rx = CONTAINER_OF(node, struct rx, link);

			if (rx->lazy_state == LAZY_AWAY)
				rx->missed_entry = true;
			else
				find_entry(worker, rx);
		}
	}
}

void dispatch_drop_waiting(struct conn *conn, bool all)
{
	struct weft_worker *worker = conn->worker;

	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++) {
		list_for_each (node, &worker->portals->lazy[portal].waiting) {
			struct rx *rx = CONTAINER_OF(node, struct rx, link);

			/*
			 * A PUT that is visiting other workers is handled by park_or_drop() when it
			 * returns.
			 */
			if (rx->conn == conn && rx->lazy_state == LAZY_PARKED &&
			    (all || rx->xfer.role != XFER_EAGER))
				drop(worker, rx, "its sender left before an entry was posted");
		}
	}
}

static void stop_lingering(struct timer *timer)
{
	dispatch_drop_waiting(CONTAINER_OF(timer, struct conn, linger), true);
}

void dispatch_conn_closed(struct conn *conn)
{
	dispatch_drop_waiting(conn, false);
	timer_init(&conn->linger, stop_lingering);
	reactor_start_timer(&conn->worker->reactor, &conn->linger,
	                    conn->worker->engine->opts.op_timeout_ms);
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
