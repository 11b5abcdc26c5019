/* What goes out, and in which order: notes, then answers, then requests, then a NOOP. */
#include <errno.h>

#include "engine/link/internal.h"

static uint8_t *reserve(struct link *link, const struct link_message *message)
{
	return link_reserve(link, codec_size(&link->codec, message));
}

static void commit(struct link *link, uint8_t *to, struct link_message *message)
{
	const uint32_t length = codec_size(&link->codec, message);

	message->credits = link_take_owed(link);
	codec_encode(&link->codec, to, message);
	codec_seal(&link->codec, to, length);
	link_commit(link, length);
}

static bool emit(struct link *link, struct link_message *message)
{
	uint8_t *to = reserve(link, message);

	if (to)
		commit(link, to, message);
	return to;
}

static bool emit_note(struct link *link, const struct link_note *note)
{
	const struct link_fragment sink = {note->window.addr, (uint32_t)note->status};
	struct link_message message = {.type = note->type,
	                               .status = note->status,
	                               .cookie = note->cookie,
	                               .sink_cookie = note->sink_cookie,
	                               .window = {.key = note->window.key,
	                                          .fragments = &sink,
	                                          .count = 1,
	                                          .length = sink.length}};

	return emit(link, &message);
}

/* Each side has at most `depth` rendezvous open, and each of those has one note at a time. */
static uint32_t note_capacity(const struct link *link)
{
	return link->cookies.capacity;
}

void link_note(struct link *link, const struct link_note *note)
{
	if (link->state > LINK_OPEN || (!link->note_count && emit_note(link, note)))
		return;
	if (link->note_count == note_capacity(link)) {
		link_violation(link, "it has more rendezvous open than its credits allow");
		return;
	}
	link->notes[(link->first_note + link->note_count++) % note_capacity(link)] = *note;
}

static void send_notes(struct link *link)
{
	while (link->note_count && emit_note(link, &link->notes[link->first_note])) {
		link->note_count--;
		link->first_note = (link->first_note + 1) % note_capacity(link);
	}
}

bool link_get_was_direct(const struct xfer *xfer)
{
	const struct link *link = xfer->link;

	/*
	 * A router has no sink to write into. A kernel whose answer is shorter than the sink leaves
	 * out its last WRITE, yet reports the bytes as moved. A REPLY's sink has the exact length.
	 */
	return xfer->header.length > link->short_length && !lnet_is_routed(&xfer->header) &&
	       hello_is_from_weft(&link->theirs);
}

static bool start_eager(struct link *link, struct xfer *xfer)
{
	const struct span payload = lnet_has_payload(&xfer->header) ? xfer->span : span_of(NULL, 0);

	if (!link_emit_immediate(link, &xfer->header, &payload))
		return false;
	xfer->sent = true;
	xfer->moved = payload.length;
	return true;
}

static bool start_rendezvous(struct link *link, struct xfer *xfer, enum link_type type)
{
	const struct link_fragment ours = {xfer->window.addr, xfer->span.length};
	struct link_message message = {.type = (uint8_t)type,
	                               .header = xfer->header,
	                               .window = {.key = xfer->window.key,
	                                          .fragments = &ours,
	                                          .count = xfer->exposed,
	                                          .length = ours.length}};
	uint8_t *to = reserve(link, &message);

	if (!to)
		return false;
	link->credits.send--;
	link->credits.reserved--;
	message.cookie = cookie_issue(xfer, type == LINK_GET_REQ ? COOKIE_GET : COOKIE_SOURCE);
	commit(link, to, &message);
	xfer->sent = true;
	return true;
}

/* Whether the transfer has had its turn. This is where the protocol is chosen. */
static bool start(struct link *link, struct xfer *xfer)
{
	const struct lnet_header *header = &xfer->header;
	const bool fits = header->length + codec_route_bytes(&link->codec, header) <=
	                  link->ours.max_message - link->codec.header_bytes;

	if (!link->credits.send || !link->send_room)
		return false;
	if (header->type == LNET_ACK || (header->length <= link->short_length && fits) ||
	    (header->type == LNET_GET && !link_get_was_direct(xfer)))
		return start_eager(link, xfer);
	if (header->type != LNET_GET) {
		if (!(link->credits.reserved && xfer_offer(xfer)) && fits)
			return start_eager(link, xfer);
		return link->credits.reserved && start_rendezvous(link, xfer, LINK_PUT_REQ);
	}
	if (!link->credits.reserved)
		return false;
	switch (xfer_prepare_sink(xfer)) {
	case PREPARED:
		return start_rendezvous(link, xfer, LINK_GET_REQ);
	case PREPARE_FAILED:
		return true;
	default:
		return false;
	}
}

/*
 * No request starts while an answer waits. That bounds the answers that two saturated sides can
 * owe each other, so neither withholds credits from the other for good.
 */
static void send_queued(struct link *link)
{
	for (;;) {
		struct list *queue = list_empty(&link->answers) ? &link->requests : &link->answers;
		struct xfer *xfer;

		if (list_empty(queue))
			return;
		xfer = LIST_FIRST_OF(queue, struct xfer, turn);
		if (!start(link, xfer))
			return;
		xfer_dequeue(xfer);
		xfer_settle(xfer);
	}
}

void link_send(struct link *link, struct xfer *xfer)
{
	const bool request = xfer->header.type == LNET_PUT || xfer->header.type == LNET_GET;
	const bool first = list_empty(&link->answers) && (!request || list_empty(&link->requests));

	if (link->bundle) {
		sock_send(link, xfer);
		return;
	}
	xfer_begin(link, xfer);
	xfer->role = XFER_OUTGOING;
	if (link->state == LINK_CLOSED) {
		xfer_fail(xfer, link->failure);
	} else if (!first || !start(link, xfer)) {
		LINK_COUNT(link, credit_stalls, 1);
		xfer_enqueue(xfer, request ? &link->requests : &link->answers);
	}
	xfer_settle(xfer);
}

uint32_t link_count_queued(const struct link *link, uint32_t most)
{
	if (link->bundle)
		return sock_count_queued(link, most);
	return list_count(&link->answers, most) + list_count(&link->requests, most);
}

static bool may_send_noop(const struct link *link)
{
	const struct link_credits *credits = &link->credits;
	const uint32_t until_older_ends = link->noop_ends[0] - link->sends_completed;

	/* Were the last credit spent on a NOOP that returns none, both sides could be left dry. */
	if (credits->noop_cost)
		return credits->send || (credits->kept && credits->owed);
	/* The peer keeps two receives for NOOPs that cost nothing. */
	return until_older_ends == 0 || until_older_ends > link->concurrent_sends;
}

static void send_noop(struct link *link)
{
	struct link_credits *credits = &link->credits;
	struct link_message noop = {.type = LINK_NOOP};

	if (!may_send_noop(link) || !emit(link, &noop))
		return;
	if (credits->send)
		credits->send -= credits->noop_cost;
	else
		credits->kept = 0;
	link->noop_ends[0] = link->noop_ends[1];
	link->noop_ends[1] = link->sends_posted;
	link->keepalive_due = false;
	link->worker->stats->noops_sent++;
}

void link_send_keepalive(struct link *link)
{
	link->keepalive_due = true;
	if (!link->paused) {
		link_schedule(link);
		return;
	}
	/* The one thing that a paused link still says. */
	link->send_room = link->sends_posted == link->sends_completed;
	send_noop(link);
	link->send_room = 0;
}

static void take_turn(struct link *link)
{
	send_notes(link);
	link_expose_sinks(link);
	send_queued(link);
	link_move(link);
	if (link_owes_noop(link) || (link->keepalive_due && !link->spoke))
		send_noop(link);
}

void link_worker_run(struct link_worker *worker)
{
	struct list turns;

	list_take_all(&turns, &worker->scheduled);
	while (!list_empty(&turns)) {
		struct link *link = LIST_FIRST_OF(&turns, struct link, scheduled);

		list_remove(&link->scheduled);
		if (link_running(link))
			take_turn(link);
	}
}

void link_worker_buffers_available(struct link_worker *worker)
{
	list_for_each (node, &worker->starved) {
		list_remove(node);
		link_schedule(CONTAINER_OF(node, struct link, starved));
	}
}

void link_worker_init(struct link_worker *worker, struct reactor *reactor,
                      struct pool_cache *buffers, struct weft_stats *stats, uint64_t spool_bytes)
{
	list_init(&worker->spool_waiters);
	list_init(&worker->scheduled);
	list_init(&worker->starved);
	worker->reactor = reactor;
	worker->buffers = buffers;
	worker->stats = stats;
	worker->spool_room = spool_bytes;
}
