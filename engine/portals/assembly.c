/*
 * Collecting the pieces of a long PUT for one event. The last piece is acknowledged only when all
 * have been received. The sender therefore sees no success unless one entry has got the whole PUT.
 */
#include "engine/portals/assembly.h"

#include <errno.h>

#include "engine/net/incarnation.h"
#include "engine/portals/entry.h"

static void remember_failure(struct weft_worker *worker, const struct assembly *assembly)
{
	struct portals *portals = worker->portals;

	portals->failed_puts[portals->failed_put_count++ % FAILED_PUTS] = (struct failed_put){
		assembly->key,
		worker->reactor.now_ns + worker->engine->opts.op_timeout_ms * NS_PER_MS};
}

static void emit(struct thread_msg *msg, struct reactor *here)
{
	struct assembly *assembly = CONTAINER_OF(msg, struct assembly, msg);
	struct weft_worker *worker = worker_of(here);
	struct entry *entry = assembly->entry;
	struct weft_event event = assembly->event;
	struct rx *last = assembly->unacknowledged;

	if (event.status) {
		event.length = 0;
		remember_failure(worker, assembly);
	}
	if (last)
		rx_release(worker, last, !event.status && ack_wanted(&last->xfer.header, entry));
	timer_stop(&assembly->timer);
	list_remove(&assembly->link);
	slab_give(&worker->portals->assemblies, assembly);
	entry->assemblies--;
	entry_emit(worker, entry, &event);
}

static void fail(struct assembly *assembly, int status)
{
	if (assembly->event.status)
		return;
	assembly->event.status = status;
	if (!assembly->moving)
		reactor_defer(&assembly->entry->worker->reactor, &assembly->msg, emit);
}

static void time_out(struct timer *timer)
{
	struct assembly *assembly = CONTAINER_OF(timer, struct assembly, timer);

	assembly->entry->worker->stats.timeouts++;
	fail(assembly, -ETIMEDOUT);
}

static void restart_timer(struct assembly *assembly)
{
	struct weft_worker *worker = assembly->entry->worker;

	reactor_start_timer(&worker->reactor, &assembly->timer, worker->engine->opts.op_timeout_ms);
}

static struct put_key key_of(struct weft_worker *worker, const struct rx *piece)
{
	const struct lnet_header *header = &piece->xfer.header;
	const struct weft_process source = rx_source(piece);
	const uint64_t incarnation = lnet_is_routed(header) ? header->handle_owner
	                                                    : piece->conn->link.theirs.incarnation;

	return (struct put_key){.source = source,
	                        .sender = dispatch_sender(worker, piece),
	                        .start = incarnation_start(source, incarnation),
	                        .handle = header->handle - piece_number(header->handle),
	                        .match_bits = header->match_bits,
	                        .portal = header->portal};
}

/* Discovery may rename the sender meanwhile, so either of its two names identifies it. */
static bool has_same_sender(const struct put_key *a, const struct put_key *b)
{
	return process_equal(a->source, b->source) || process_equal(a->sender, b->sender);
}

static bool is_same_put(const struct put_key *a, const struct put_key *b)
{
	return a->handle == b->handle && a->start == b->start && a->match_bits == b->match_bits &&
	       a->portal == b->portal && has_same_sender(a, b);
}

struct assembly *assembly_find(struct weft_worker *worker, const struct rx *piece)
{
	const struct put_key key = key_of(worker, piece);

	list_for_each (node, &worker->portals->assembling) {
		struct assembly *assembly = CONTAINER_OF(node, struct assembly, link);

		if (is_same_put(&assembly->key, &key))
			return assembly;
	}
	return NULL;
}

bool assembly_has_failed(struct weft_worker *worker, const struct rx *piece)
{
	const struct portals *portals = worker->portals;
	const struct put_key key = key_of(worker, piece);

	for (uint32_t i = 0; i < MIN_OF(portals->failed_put_count, FAILED_PUTS); i++)
		if (worker->reactor.now_ns < portals->failed_puts[i].until_ns &&
		    is_same_put(&portals->failed_puts[i].key, &key))
			return true;
	return false;
}

static bool sender_has_room(const struct weft_worker *worker, const struct put_key *key)
{
	uint32_t count = 0;

	if (worker->portals->assemblies.in_use < worker->max_peer_ops)
		return true;
	list_for_each (node, &worker->portals->assembling)
		count += has_same_sender(&CONTAINER_OF(node, struct assembly, link)->key, key);
	return count < worker->max_peer_ops;
}

/* Whether the piece is one of a PUT that starts at @p offset. Only the last one may be short. */
static bool is_well_formed(const struct lnet_header *header, uint32_t offset)
{
	const uint32_t number = piece_number(header->handle);
	const uint32_t last = piece_last_number(header->handle);

	return header->offset == offset + (uint64_t)number * WEFT_MAX_MESSAGE &&
	       (number < last ? header->length == WEFT_MAX_MESSAGE : number == last);
}

#define MALFORMED "its offset or length does not fit its place in a PUT above 1 MiB"
#define TOO_LONG  "its entry is too short for the whole PUT; post a longer one or let it truncate"

const char *assembly_start(struct entry *entry, const struct rx *piece, uint32_t flags)
{
	const struct lnet_header *header = &piece->xfer.header;
	struct weft_worker *worker = entry->worker;
	const struct put_key key = key_of(worker, piece);
	const uint32_t number = piece_number(header->handle);
	const uint32_t last = piece_last_number(header->handle);
	const uint32_t offset = header->offset - number * WEFT_MAX_MESSAGE;
	const struct claim start = {.offset = MIN_OF(offset, entry->span.length)};
	struct assembly *assembly;

	if (!handle_is_of_piece(header->handle))
		return "its sender runs release 0.1.0, whose PUTs above 1 MiB cannot go to an entry "
		       "with WEFT_ENTRY_ONE_EVENT; upgrade the sender";
	if (!is_well_formed(header, offset))
		return MALFORMED;
	if (offset + (uint64_t)last * WEFT_MAX_MESSAGE >= entry->span.length &&
	    !(entry->flags & WEFT_ENTRY_TRUNCATE))
		return TOO_LONG;
	if (piece_is_never_first(header))
		return "the earlier pieces of its PUT have failed, or gone to another entry";
	assembly = sender_has_room(worker, &key) ? slab_take(&worker->portals->assemblies) : NULL;
	if (!assembly)
		return "too many PUTs above 1 MiB are arriving; raise max_ops and max_peer_ops";
	*assembly =
		(struct assembly){.entry = entry,
	                          .event = entry_event(entry, header, &key.sender, flags, start),
	                          .key = key,
	                          .offset = offset,
	                          .missing = (uint16_t)(last + 1)};
	assembly->event.requested = 0;
	timer_init(&assembly->timer, time_out);
	restart_timer(assembly);
	list_append(&worker->portals->assembling, &assembly->link);
	entry->assemblies++;
	match_consume(&worker->portals->matches, entry, start);
	return NULL;
}

const char *assembly_add(struct assembly *assembly, struct rx *piece, struct claim *claim)
{
	const struct lnet_header *header = &piece->xfer.header;
	const uint32_t number = piece_number(header->handle);
	const uint64_t bit = UINT64_C(1) << number % 64;

	if (assembly->event.status)
		return PUT_HAS_FAILED;
	if (!is_well_formed(header, assembly->offset) || (assembly->seen[number / 64] & bit)) {
		fail(assembly, -EPROTO);
		return MALFORMED;
	}
	assembly->event.requested += header->length;
	if (!match_measure(assembly->entry, header, claim)) {
		fail(assembly, -EMSGSIZE);
		return TOO_LONG;
	}
	assembly->seen[number / 64] |= bit;
	assembly->moving++;
	piece->assembly = assembly;
	restart_timer(assembly);
	return NULL;
}

void assembly_piece_done(struct rx *piece)
{
	struct assembly *assembly = piece->assembly;
	struct weft_worker *worker = assembly->entry->worker;

	assembly->moving--;
	assembly->missing--;
	assembly->event.length += piece->event.length;
	assembly->event.flags &= piece->event.flags;
	if (!assembly->event.status)
		assembly->event.status = piece->event.status;
	if (piece->defers_ack)
		assembly->unacknowledged = piece;
	else
		rx_release(worker, piece, false);
	if (assembly->event.status ? !assembly->moving : !assembly->missing)
		emit(&assembly->msg, &worker->reactor);
	else
		restart_timer(assembly);
}

void assemblies_fail(struct entry *entry, int status)
{
	list_for_each (node, &entry->worker->portals->assembling) {
		struct assembly *assembly = CONTAINER_OF(node, struct assembly, link);

		if (assembly->entry == entry)
			fail(assembly, status);
	}
}
