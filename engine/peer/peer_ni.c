#include "engine/peer/peer_ni.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/peer/conn.h"
#include "engine/peer/peer.h"

/* An unused peer NI is kept this long, so that it remembers its back-off. */
#define LINGER_MS 1000U
/* Above this many, unused peer NIs are freed at once: a router's clients can name any number. */
#define MOST_LINGERING 8192U

static void free_peer_ni(struct peer_ni *peer_ni)
{
	if (peer_ni->worker->last_peer_ni == peer_ni)
		peer_ni->worker->last_peer_ni = NULL;
	timer_stop(&peer_ni->timer);
	list_remove(&peer_ni->blocked_link);
	list_remove(&peer_ni->of_awaiting_selection);
	list_remove(&peer_ni->of_borrowers);
	worker_move_bookmark(peer_ni->worker, &peer_ni->node.all);
	process_remove(&peer_ni->worker->peers->peer_nis, &peer_ni->node);
	peer_ni->worker->peers->peer_ni_count--;
	free(peer_ni);
}

static bool is_unused(const struct peer_ni *peer_ni)
{
	return !peer_ni->ops && !peer_ni->blocked && list_empty(&peer_ni->conns) &&
	       !peer_ni->holds && !peer_ni->load && !peer_ni->wanted && !peer_ni->gateway;
}

static void time_out(struct timer *timer)
{
	struct peer_ni *peer_ni = CONTAINER_OF(timer, struct peer_ni, timer);

	if (is_unused(peer_ni))
		free_peer_ni(peer_ni);
	else
		peer_ni_connect_if_needed(peer_ni);
}

void peer_ni_free_if_unused(struct peer_ni *peer_ni)
{
	struct reactor *reactor = &peer_ni->worker->reactor;
	uint64_t until_ns;

	if (!is_unused(peer_ni))
		return;
	until_ns = reactor_tick(reactor);
	/* Keep a failed rail until its next dial, and a routed peer until its next discovery. */
	if (peer_ni->worker->peers->peer_ni_count <= MOST_LINGERING)
		until_ns = MAX_OF(MAX_OF(until_ns, peer_ni->next_discovery_ns),
		                  peer_ni->peer ? peer_ni->next_probe_ns : 0) +
		           LINGER_MS * NS_PER_MS;
	timer_start(&reactor->wheel, &peer_ni->timer, until_ns);
}

void peer_ni_release(struct peer_ni *peer_ni)
{
	peer_ni->holds--;
	peer_ni_free_if_unused(peer_ni);
}

struct peer_ni *peer_ni_find(struct weft_worker *worker, struct weft_process id)
{
	struct process_node *node = process_find(&worker->peers->peer_nis, id);

	return node ? CONTAINER_OF(node, struct peer_ni, node) : NULL;
}

/* The NID's position among its peer's NIDs. It spreads those over different local NIs. */
static uint32_t index_in_peer(const struct peer_ni *peer_ni)
{
	for (uint32_t i = 0; peer_ni->peer && i < peer_ni->peer->count; i++)
		if (process_equal(peer_ni->peer->nids[i].node.id, peer_ni->node.id))
			return i;
	return 0;
}

/* The peer NI of the peer's NID at @p index, if that is another NID on the same network. */
static const struct peer_ni *find_sibling(const struct peer_ni *peer_ni, uint32_t index)
{
	const struct weft_process id = peer_ni->peer->nids[index].node.id;

	return nid_net(id.nid) == nid_net(peer_ni->node.id.nid) &&
	                       !process_equal(id, peer_ni->node.id)
	               ? peer_ni_find(peer_ni->worker, id)
	               : NULL;
}

static bool is_used_by_sibling(const struct peer_ni *peer_ni, const struct worker_ni *worker_ni)
{
	for (uint32_t i = 0; i < peer_ni->peer->count; i++) {
		const struct peer_ni *sibling = find_sibling(peer_ni, i);

		if (sibling && sibling->open && conn_of_link(sibling->open)->worker_ni == worker_ni)
			return true;
	}
	return false;
}

/*
 * A failed rail keeps dialling from a local NI that no working rail uses, so that this NI carries
 * traffic again once it is repaired. Only when all rails have failed do they rotate, together.
 */
struct worker_ni *peer_ni_spread_rails(const struct peer_ni *peer_ni)
{
	struct weft_worker *worker = peer_ni->worker;
	uint32_t rounds = peer_ni->failures;
	bool has_siblings = false;

	for (uint32_t i = 0; peer_ni->peer && i < peer_ni->peer->count; i++) {
		const struct peer_ni *sibling = find_sibling(peer_ni, i);

		has_siblings |= sibling != NULL;
		if (sibling && !sibling->open)
			rounds = MIN_OF(rounds, sibling->failures);
	}
	for (uint32_t i = 0; has_siblings && i < worker->topology.ni_count; i++) {
		const int slot = topology_ni_for(&worker->topology, peer_ni->node.id,
		                                 index_in_peer(peer_ni) + rounds + i);

		if (slot >= 0 && !is_used_by_sibling(peer_ni, &worker->worker_nis[slot]))
			return &worker->worker_nis[slot];
	}
	return peer_ni->worker_ni;
}

int peer_ni_get(struct weft_worker *worker, struct weft_process id, struct peer_ni **found)
{
	struct peer_ni *peer_ni = peer_ni_find(worker, id);
	struct peer *peer;
	int slot;

	if (peer_ni) {
		*found = peer_ni;
		return 0;
	}
	peer = peer_find(worker, id);
	slot = topology_ni_for(&worker->topology, id, 0);
	if (slot < 0 &&
	    (slot != -ENETUNREACH || (!peer && !routes_reach(&worker->topology, id.nid))))
		return slot;
	peer_ni = malloc(sizeof(*peer_ni));
	if (!peer_ni)
		return -ENOMEM;
	*peer_ni = (struct peer_ni){.node.id = id,
	                            .worker = worker,
	                            .peer = peer,
	                            .gateway = routes_use(&worker->topology, id)};
	list_init(&peer_ni->blocked_link);
	list_init(&peer_ni->awaiting_selection);
	list_init(&peer_ni->of_awaiting_selection);
	list_init(&peer_ni->of_borrowers);
	list_init(&peer_ni->conns);
	list_init(&peer_ni->waiting);
	list_init(&peer_ni->borrowers);
	timer_init(&peer_ni->timer, time_out);
	peer_ni->local_ni_turn = index_in_peer(peer_ni);
	peer_ni_choose_local_ni(peer_ni);
	process_insert(&worker->peers->peer_nis, &peer_ni->node);
	worker->peers->peer_ni_count++;
	peer_ni_free_if_unused(peer_ni);
	*found = peer_ni;
	return 0;
}

void peer_ni_borrow_link(struct peer_ni *peer_ni, struct peer_ni *next_hop)
{
	list_remove(&peer_ni->of_borrowers);
	list_append(&next_hop->borrowers, &peer_ni->of_borrowers);
	peer_ni->link = next_hop->open;
}

void peer_ni_reset_link(struct peer_ni *peer_ni)
{
	list_remove(&peer_ni->of_borrowers);
	peer_ni->link = peer_ni_needs_selection(peer_ni) ? NULL : peer_ni->open;
	peer_ni_free_if_unused(peer_ni);
}

void peer_ni_reset_borrowers(struct peer_ni *next_hop)
{
	while (!list_empty(&next_hop->borrowers))
		peer_ni_reset_link(
			LIST_FIRST_OF(&next_hop->borrowers, struct peer_ni, of_borrowers));
}

void peer_ni_follow_peer(struct weft_worker *worker, struct weft_process id)
{
	struct peer_ni *peer_ni = peer_ni_find(worker, id);

	if (!peer_ni)
		return;
	peer_ni->peer = peer_find(worker, id);
	peer_ni_reset_link(peer_ni);
	peer_ni_reset_borrowers(peer_ni);
	list_for_each (node, &peer_ni->conns)
		conn_follow_peer(CONTAINER_OF(node, struct conn, of_peer_ni));
	next_hops_changed(worker);
}

void peer_nis_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers->peer_nis.all)
		free_peer_ni(CONTAINER_OF(node, struct peer_ni, node.all));
}
