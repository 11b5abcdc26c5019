/* Posting and unlinking entries. */
#include "engine/portals/entry.h"

#include "engine/abi/iov.h"
#include "engine/abi/sized.h"
#include "engine/portals/assembly.h"

#define ENTRY_FLAGS (WEFT_ENTRY_ONE_EVENT * 2 - 1)

void entry_free(struct entry *entry)
{
	timer_stop(&entry->timer);
	mem_ref_release(&entry->worker->mem_refs, &entry->mem_refs);
	entry->state = ENTRY_FREE;
	entry->id += ID_GENERATION;
	entry->worker->stats.entries--;
	slab_give(&entry->worker->portals->entries, entry);
}

static void emit_unlinked(struct thread_msg *msg, struct reactor *here)
{
	struct entry *entry = CONTAINER_OF(msg, struct entry, msg);
	const struct weft_event event = {.type = WEFT_EVENT_UNLINKED,
	                                 .status = entry->status,
	                                 .cookie = entry->cookie,
	                                 .peer = entry->source,
	                                 .match_bits = entry->match_bits,
	                                 .portal = entry->portal,
	                                 .flags = WEFT_EVENT_FINAL};

	entry_free(entry);
	worker_emit(worker_of(here), &event);
}

void entry_finish(struct entry *entry)
{
	reactor_defer(&entry->worker->reactor, &entry->msg, emit_unlinked);
}

static void unlink_entry(struct entry *entry, int status)
{
	if (entry->state == ENTRY_UNLINKED || entry->state == ENTRY_FREE)
		return;
	if (entry->state == ENTRY_POSTED)
		match_remove(&entry->worker->portals->matches, entry);
	entry->state = ENTRY_UNLINKED;
	entry->status = status;
	timer_stop(&entry->timer);
	if (entry_is_idle(entry))
		entry_finish(entry);
	if (entry->assemblies)
		assemblies_fail(entry, status);
	list_for_each (node, &entry->matched_rx)
		rx_abort(CONTAINER_OF(node, struct rx, of_entry), status);
}

static void time_out(struct timer *timer)
{
	struct entry *entry = CONTAINER_OF(timer, struct entry, timer);

	entry->worker->stats.timeouts++;
	unlink_entry(entry, -ETIMEDOUT);
}

static int check(const struct weft_entry *given, uint32_t known_flags, struct span *span)
{
	const int status = span_from_args(given->addr, given->length, given->iov, given->iov_count,
	                                  UINT32_MAX, span);

	if (status)
		return status;
	if ((given->flags & ~known_flags) || !(given->flags & (WEFT_ENTRY_PUT | WEFT_ENTRY_GET)) ||
	    given->portal >= WEFT_PORTALS || given->max_size > span->length)
		return -EINVAL;
	/* The length of a long PUT is not known at its first piece, so it cannot be appended. */
	if (UNLIKELY(given->flags & WEFT_ENTRY_ONE_EVENT) &&
	    (!(given->flags & WEFT_ENTRY_REMOTE_OFFSET) || given->max_size))
		return -EINVAL;
	return given->reserved || given->source.reserved ? -E2BIG : 0;
}

static int post(struct weft_worker *worker, const struct weft_entry *given,
                struct weft_entry_id *id, bool is_tracked)
{
	const uint32_t known_flags = is_tracked ? ENTRY_FLAGS : ENTRY_FLAGS | ENTRY_TAKES_REQUEST;
	struct weft_entry resized;
	struct entry *entry;
	struct span span;
	int status;

	if (UNLIKELY(!given || given->size != sizeof(*given))) {
		status = SIZED_READ(&resized, given);
		if (status)
			return status;
		given = &resized;
	}
	status = worker->shutting_down ? -ESHUTDOWN : check(given, known_flags, &span);
	if (status)
		return status;
	entry = slab_take(&worker->portals->entries);
	if (!entry)
		return -ENOSPC;
	if (UNLIKELY(!entry->worker)) {
		entry->worker = worker;
		entry->id = id_first(worker, slab_index(&worker->portals->entries, entry));
		list_init(&entry->matched_rx);
		list_init(&entry->of_query);
		timer_init(&entry->timer, time_out);
	}
	entry->match_bits = given->match_bits;
	entry->ignore_bits = given->ignore_bits;
	entry->source = given->source;
	/*
	 * Give an empty entry a non-NULL base, because C does not allow adding an offset to NULL.
	 */
	entry->span = span.base ? span : span_of(entry, 0);
	entry->cookie = given->cookie;
	entry->flags = given->flags;
	entry->portal = given->portal;
	entry->threshold = given->threshold;
	entry->max_size = given->max_size;
	entry->offset = 0;
	entry->state = ENTRY_POSTED;
	worker->stats.entries++;
	if (is_tracked)
		mem_ref_add(&worker->mem_refs, &entry->mem_refs, &span);
	match_insert(&worker->portals->matches, entry);
	if (given->timeout_ms)
		reactor_start_timer(&worker->reactor, &entry->timer, given->timeout_ms);
	if (id)
		id->value = entry->id;
	dispatch_entry_posted(worker, entry);
	return 0;
}

int weft_post(struct weft_worker *worker, const struct weft_entry *given, struct weft_entry_id *id)
{
	return post(worker, given, id, true);
}

int entry_post_untracked(struct weft_worker *worker, const struct weft_entry *given,
                         struct weft_entry_id *id)
{
	return post(worker, given, id, false);
}

int weft_unlink(struct weft_worker *worker, struct weft_entry_id id)
{
	struct entry *entry = slab_find(&worker->portals->entries, id_index(id.value));

	if (UNLIKELY(worker->engine->is_inherited))
		return -ESHUTDOWN;
	if (!entry || entry->id != id.value || entry->state == ENTRY_FREE)
		return -ENOENT;
	unlink_entry(entry, -ECANCELED);
	return 0;
}

bool entry_close(struct weft_worker *worker, struct weft_entry_id id)
{
	struct entry *entry = slab_at(&worker->portals->entries, id_index(id.value));

	if (entry->state != ENTRY_POSTED)
		return false;
	match_remove(&worker->portals->matches, entry);
	entry->state = ENTRY_USED_UP;
	if (!list_empty(&entry->matched_rx))
		return false;
	entry_free(entry);
	return true;
}

void entries_unlink_all(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < worker->portals->entries.touched; i++)
		unlink_entry(slab_at(&worker->portals->entries, i), -ESHUTDOWN);
}

uint64_t weft_unique_bits(struct weft_worker *worker)
{
	return WEFT_UNIQUE_BITS_MARK | (uint64_t)worker->index << UNIQUE_WORKER_SHIFT |
	       worker->portals->unique_bits++ % (UINT64_C(1) << UNIQUE_WORKER_SHIFT);
}

int portals_init(struct weft_worker *worker, const struct portals_hooks *hooks)
{
	const uint32_t max_entries = worker->engine->opts.max_entries;
	struct portals *portals = worker->portals;

	portals->hooks = hooks;
	/* Starting from the clock keeps late messages for an earlier process from matching. */
	portals->unique_bits = worker->reactor.now_ns;
	list_init(&portals->assembling);
	list_init(&portals->foreign_rx);
	list_init(&portals->delayed);
	list_init(&portals->query.entries);
	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++)
		list_init(&portals->lazy[portal].waiting);
	if (slab_init(&portals->entries, max_entries, ROUND_UP(sizeof(struct entry), CACHE_LINE)) ||
	    slab_init(&portals->assemblies, worker->max_ops, sizeof(struct assembly)))
		return -ENOMEM;
	return match_table_init(&portals->matches, max_entries);
}
