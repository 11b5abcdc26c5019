#include "engine/portals/lazy.h"

#include <stdlib.h>

#include "engine/peer/peer.h"
#include "engine/portals/rx.h"

/* Walking this many PUTs is cheaper than building an index. */
#define SHORT_WALK 16U

static const struct lazy_mask all_bits = {.bits = UINT64_MAX};

static struct lazy_portal *portal_of(const struct rx *rx)
{
	return &rx->conn->worker->portals->lazy[rx->xfer.header.portal];
}

/* ---- Indexes ---- */

static struct list *bucket_of(const struct lazy_portal *portal, const struct lazy_index *index,
                              uint64_t bits, struct weft_process sender)
{
	uint64_t key = bits & index->mask.bits;
	struct list *bucket;

	key = (key ^ key >> 32) * HASH_MULTIPLIER;
	key += (index->mask.nid ? sender.nid.value : 0) ^ (index->mask.pid ? sender.pid : 0);
	key = (key ^ key >> 32) * HASH_MULTIPLIER;
	bucket = &index->buckets[key >> (64 - portal->bucket_bits)];
	/* Buckets start zeroed, and are initialised on first use. */
	if (!bucket->next)
		list_init(bucket);
	return bucket;
}

static void index_rx(struct lazy_portal *portal, uint32_t slot, struct rx *rx)
{
	const struct lazy_index *index = &portal->indexes[slot];
	struct weft_worker *worker = rx->conn->worker;
	struct weft_process sender = dispatch_sender(worker, rx);

	/*
	 * An entry may name any NID of a peer, so both the index and the lookup use the primary
	 * NID.
	 */
	if (index->mask.nid)
		sender.nid = peer_primary(worker, sender, 0).nid;
	list_append(bucket_of(portal, index, rx->xfer.header.match_bits, sender),
	            &rx->in_index[slot]);
}

static void drop_index(struct lazy_index *index)
{
	free(index->buckets);
	index->buckets = NULL;
}

/* If there is no memory for the index, lookups walk the whole queue. */
static void build_index(struct lazy_portal *portal, uint32_t slot, struct lazy_mask mask)
{
	struct lazy_index *index = &portal->indexes[slot];
	const size_t count = (size_t)1 << portal->bucket_bits;

	drop_index(index);
	*index = (struct lazy_index){.buckets = calloc(count, sizeof(struct list)), .mask = mask};
	if (!index->buckets)
		return;
	list_for_each (node, &portal->waiting)
		index_rx(portal, slot, CONTAINER_OF(node, struct rx, link));
}

static void grow_indexes(struct lazy_portal *portal)
{
	portal->bucket_bits = 33U - (uint32_t)__builtin_clz(portal->count);
	build_index(portal, 0, all_bits);
	for (uint32_t slot = 1; slot < LAZY_INDEXES; slot++)
		if (portal->indexes[slot].buckets)
			build_index(portal, slot, portal->indexes[slot].mask);
}

void lazy_drop_indexes(struct lazy_portal *portal)
{
	for (uint32_t slot = 1; slot < LAZY_INDEXES; slot++)
		if (portal->indexes[slot].mask.nid || portal->indexes[slot].mask.pid)
			drop_index(&portal->indexes[slot]);
}

static void drop_indexes_if_empty(struct lazy_portal *portal)
{
	if (portal->count || portal->is_visited || !portal->bucket_bits)
		return;
	for (uint32_t slot = 0; slot < LAZY_INDEXES; slot++)
		drop_index(&portal->indexes[slot]);
	portal->bucket_bits = 0;
}

/* ---- The queue ---- */

void lazy_add(struct rx *rx, enum lazy_state state)
{
	struct lazy_portal *portal = portal_of(rx);
	const bool was_absent = rx->lazy_state == LAZY_ABSENT;

	rx->lazy_state = state;
	if (!was_absent)
		return;
	list_append(&portal->waiting, &rx->link);
	rx->conn->worker->stats.waiting_puts++;
	for (uint32_t slot = 0; slot < LAZY_INDEXES; slot++)
		if (portal->indexes[slot].buckets)
			index_rx(portal, slot, rx);
	if (++portal->count > MAX_OF(SHORT_WALK, 1U << portal->bucket_bits))
		grow_indexes(portal);
}

void lazy_remove(struct rx *rx)
{
	struct lazy_portal *portal = portal_of(rx);

	rx->lazy_state = LAZY_ABSENT;
	list_remove(&rx->link);
	rx->conn->worker->stats.waiting_puts--;
	for (uint32_t slot = 0; slot < LAZY_INDEXES; slot++)
		if (portal->indexes[slot].buckets)
			list_remove(&rx->in_index[slot]);
	portal->count--;
	drop_indexes_if_empty(portal);
}

/* ---- Lookups ---- */

/* A list of waiting PUTs: the whole queue, or one chain of an index. */
struct chain {
	struct list *head;
	size_t link_offset; /* the offset of the list node in struct rx */
};

static struct rx *rx_at(struct chain chain, struct list *node)
{
	return (struct rx *)(void *)((char *)node - chain.link_offset);
}

static struct chain whole_queue(struct lazy_portal *portal)
{
	return (struct chain){&portal->waiting, offsetof(struct rx, link)};
}

static struct chain chain_in(struct lazy_portal *portal, uint32_t slot, uint64_t bits,
                             struct weft_process sender)
{
	if (!portal->indexes[slot].buckets)
		return whole_queue(portal);
	return (struct chain){bucket_of(portal, &portal->indexes[slot], bits, sender),
	                      offsetof(struct rx, in_index) + slot * sizeof(struct list)};
}

bool lazy_has_parked_twin(const struct rx *rx)
{
	const uint64_t bits = rx->xfer.header.match_bits;
	const struct chain chain = chain_in(portal_of(rx), 0, bits, (struct weft_process){0});
	struct list *node = chain.head->prev;

	for (uint32_t i = 0; i < SHORT_WALK && node != chain.head; i++, node = node->prev) {
		const struct rx *other = rx_at(chain, node);

		if (other->xfer.header.match_bits == bits && other->conn == rx->conn &&
		    process_equal(rx_source(other), rx_source(rx)))
			return other->lazy_state == LAZY_PARKED;
	}
	return false;
}

static bool is_secondary_nid(const struct list *discovered, struct weft_process source)
{
	list_for_each (node, discovered) {
		const struct peer *peer = CONTAINER_OF(node, struct peer, link);

		if (peer_has_nid(peer, source) &&
		    peer_event_name(peer).nid.value != source.nid.value)
			return true;
	}
	return false;
}

/* Returns the mask that @p entry compares by, and in @p source the sender to look up. */
static struct lazy_mask mask_of(const struct entry *entry, struct weft_process *source)
{
	struct weft_worker *worker = entry->worker;
	struct lazy_mask mask = {.bits = ~entry->ignore_bits,
	                         .nid = entry->source.nid.value,
	                         .pid = entry->source.pid};

	*source = entry->source;
	/* Without a PID, a secondary NID may belong to several peers, so it cannot be a key. */
	if (mask.nid && mask.pid)
		source->nid = peer_primary(worker, entry->source, 0).nid;
	else if (mask.nid)
		mask.nid = !is_secondary_nid(&worker->peers->discovered, entry->source) &&
		           !is_secondary_nid(&worker->peers->configured, entry->source);
	return mask;
}

static struct chain best_chain(struct lazy_portal *portal, const struct entry *entry)
{
	struct weft_process source;
	const struct lazy_mask mask = mask_of(entry, &source);
	uint32_t slot = 0;

	for (; slot < LAZY_INDEXES; slot++) {
		const struct lazy_index *index = &portal->indexes[slot];

		if (index->buckets && index->mask.bits == mask.bits &&
		    index->mask.nid == mask.nid && index->mask.pid == mask.pid)
			break;
	}
	if (slot == LAZY_INDEXES) {
		slot = 1 + portal->next_replaced++ % (LAZY_INDEXES - 1);
		build_index(portal, slot, mask);
	}
	return chain_in(portal, slot, entry->match_bits, source);
}

/* Returns false if it stopped because more than @p most_misses PUTs did not match. */
static bool walk(struct chain chain, struct entry *entry, lazy_visit_fn *visit,
                 uint32_t most_misses)
{
	list_for_each (node, chain.head) {
		const enum lazy_step step = visit(rx_at(chain, node), entry);

		if (step == LAZY_STOP)
			break;
		if (step == LAZY_MISS && most_misses-- == 0)
			return false;
	}
	return true;
}

void lazy_visit(struct entry *entry, lazy_visit_fn *visit)
{
	struct lazy_portal *portal = &entry->worker->portals->lazy[entry->portal];
	const struct chain first = entry->ignore_bits
	                                   ? whole_queue(portal)
	                                   : chain_in(portal, 0, entry->match_bits, entry->source);

	portal->is_visited = true;
	if (!walk(first, entry, visit, SHORT_WALK))
		walk(best_chain(portal, entry), entry, visit, UINT32_MAX);
	portal->is_visited = false;
	drop_indexes_if_empty(portal);
}
