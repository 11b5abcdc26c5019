#include "engine/peer/peer.h"

#include <stdlib.h>

#include "engine/net/incarnation.h"
#include "engine/peer/home.h"
#include "engine/peer/privilege.h"

#define MAX_DISCOVERED_PEERS 65536U

struct peer_nid *peer_nid_find(struct weft_worker *worker, struct weft_process id)
{
	struct process_node *node =
		worker->peers->peer_count ? process_find(&worker->peers->nids, id) : NULL;

	return node ? CONTAINER_OF(node, struct peer_nid, node) : NULL;
}

struct peer *peer_find(struct weft_worker *worker, struct weft_process id)
{
	const struct peer_nid *peer_nid = peer_nid_find(worker, id);

	return peer_nid && peer_nid != &peer_nid->peer->shm ? peer_nid->peer : NULL;
}

const struct peer *peer_find_trusted(struct weft_worker *worker, struct weft_process id)
{
	const struct peer_nid *peer_nid = peer_nid_find(worker, id);

	return peer_nid && (peer_nid->peer->privileged || peer_nid->peer->configured)
	               ? peer_nid->peer
	               : NULL;
}

const struct peer *peer_find_by_link(struct weft_worker *worker, struct weft_process id,
                                     uint64_t incarnation)
{
	const struct peer_nid *peer_nid = peer_nid_find(worker, id);
	const struct peer *peer = peer_nid ? peer_nid->peer : NULL;

	if (!peer || !incarnation || (peer->configured && peer_nid != &peer->shm))
		return peer;
	/* A peer discovered through a router has no known start, and no shm NID either. */
	return !peer->start || peer->start == incarnation_start(id, incarnation) ? peer : NULL;
}

struct weft_process peer_primary(struct weft_worker *worker, struct weft_process id,
                                 uint64_t incarnation)
{
	const struct peer *peer = peer_find_by_link(worker, id, incarnation);

	return peer ? peer_event_name(peer) : id;
}

/* A zero PID in @p id matches any PID. */
static bool nid_matches(const struct peer_nid *peer_nid, struct weft_process id)
{
	return peer_nid->peer && peer_nid->node.id.nid.value == id.nid.value &&
	       (!id.pid || peer_nid->node.id.pid == id.pid);
}

bool peer_has_nid(const struct peer *peer, struct weft_process id)
{
	if (!peer)
		return false;
	for (uint32_t i = 0; i < peer->count; i++)
		if (nid_matches(&peer->nids[i], id))
			return true;
	return nid_matches(&peer->shm, id);
}

/* Tell this worker's peer NI and home state for @p id that the NID has a new peer, or none. */
static void notify_nid_changed(struct weft_worker *worker, struct weft_process id)
{
	if (!id.nid.value)
		return;
	peer_ni_follow_peer(worker, id);
	home_follow_peer(worker, id);
}

static void notify_peer_changed(struct weft_worker *worker, const struct peer *peer)
{
	for (uint32_t i = 0; i < peer->count; i++)
		notify_nid_changed(worker, peer->nids[i].node.id);
	notify_nid_changed(worker, peer->shm.node.id);
}

static void remove_nid(struct weft_worker *worker, struct peer_nid *peer_nid)
{
	if (peer_nid->peer)
		process_remove(&worker->peers->nids, &peer_nid->node);
	peer_nid->peer = NULL;
}

static void unlink_peer(struct weft_worker *worker, struct peer *peer, struct list *retired)
{
	for (uint32_t i = 0; i < peer->count; i++)
		remove_nid(worker, &peer->nids[i]);
	remove_nid(worker, &peer->shm);
	list_remove(&peer->link);
	list_append(retired, &peer->link);
	worker->peers->peer_count--;
}

static void add_nid(struct weft_worker *worker, struct peer *peer, struct peer_nid *peer_nid,
                    struct weft_process id)
{
	struct peer_nid *rival = peer_nid_find(worker, id);

	if (rival)
		remove_nid(worker, rival);
	peer_nid->node.id = id;
	peer_nid->peer = peer;
	process_insert(&worker->peers->nids, &peer_nid->node);
}

static void insert_peer(struct weft_worker *worker, struct peer *peer,
                        const struct peer_update *update)
{
	const struct ping *ping = &update->ping;

	peer->node_flags = ping_node_flags(ping->features);
	peer->count = ping->count;
	peer->start = update->start;
	peer->discovered_on = update->discovered_on;
	peer->is_weft = ping->from_weft;
	peer->sequence = ping->sequence;
	peer->configured = update->kind == PEER_CONFIGURED;
	peer->privileged = update->privileged;
	list_append(peer->configured ? &worker->peers->configured : &worker->peers->discovered,
	            &peer->link);
	worker->peers->peer_count++;
	for (uint32_t i = 0; i < ping->count; i++)
		add_nid(worker, peer, &peer->nids[i], ping_rail_id(ping, i));
	if (ping->shm.nid.value)
		add_nid(worker, peer, &peer->shm, ping->shm);
}

/*
 * Whether NID @p index of the update is proven to belong to the peer. Root on any host could list
 * another host's NID, so a NID is proven only once the list has come from that NID itself.
 */
static bool is_proven(struct weft_worker *worker, const struct peer_update *update, uint32_t index)
{
	const struct weft_process rail = ping_rail_id(&update->ping, index);
	const struct peer_nid *peer_nid = peer_nid_find(worker, rail);
	const struct weft_process primary = ping_rail_id(&update->ping, 0);
	const struct peer *known = peer_find(worker, primary);
	/*
	 * The update is from a process that is already known if its start and primary NID match,
	 * and it was sent from one of that peer's NIDs. An initiator may send from any NID, because
	 * its PID is random and so identifies it.
	 */
	const bool is_same_process =
		known && known->start == update->start &&
		process_equal(known->nids[0].node.id, primary) &&
		((primary.pid & WEFT_PID_INITIATOR) || peer_has_nid(known, update->sender));

	if (update->kind == PEER_CONFIGURED)
		return true;
	return update->privileged &&
	       (process_equal(rail, update->sender) ||
	        (is_same_process && peer_nid && peer_nid->peer == known && peer_nid->proven));
}

static void close_impostors(struct weft_worker *worker, const struct peer *peer)
{
	for (uint32_t i = 0; i < peer->count; i++)
		privilege_close_impostors(worker, peer->nids[i].node.id);
	privilege_close_impostors(worker, peer->shm.node.id);
}

static void free_retired(struct weft_worker *worker, struct list *retired)
{
	list_for_each (node, retired) {
		notify_peer_changed(worker, CONTAINER_OF(node, struct peer, link));
		free(CONTAINER_OF(node, struct peer, link));
	}
}

/* The latest update wins: every peer that had one of its NIDs is removed. */
static bool install(struct weft_worker *worker, const struct peer_update *update)
{
	const struct ping *ping = &update->ping;
	const struct peer *known = peer_find(worker, update->sender);
	const bool creates = update->kind == PEER_CONFIGURED ||
	                     (update->kind == PEER_DISCOVERED && ping_has_several_rails(ping));
	struct peer *created =
		creates ? calloc(1, sizeof(*created) + ping->count * sizeof(struct peer_nid))
			: NULL;
	struct list retired;

	if (creates && !created)
		return false;
	if (created) {
		created->acked_sequence =
			MAX_OF(update->acked_sequence,
		               known && known->start == update->start ? known->acked_sequence : 0);
		created->made_ns = worker->reactor.now_ns;
		for (uint32_t i = 0; i < ping->count; i++)
			created->nids[i].proven = is_proven(worker, update, i);
	}
	list_init(&retired);
	for (uint32_t i = 0; i < ping->count; i++) {
		struct peer *former = peer_find(worker, ping_rail_id(ping, i));

		if (former)
			unlink_peer(worker, former, &retired);
	}
	if (created) {
		if (worker->peers->peer_count == MAX_DISCOVERED_PEERS)
			unlink_peer(worker,
			            LIST_FIRST_OF(&worker->peers->discovered, struct peer, link),
			            &retired);
		insert_peer(worker, created, update);
		notify_peer_changed(worker, created);
	}
	free_retired(worker, &retired);
	if (created)
		close_impostors(worker, created);
	return true;
}

void peer_follow_reservation(struct weft_worker *worker, struct weft_process id, uint64_t start)
{
	const struct peer *trusted = peer_find_trusted(worker, id);
	struct peer *listing = trusted ? NULL : peer_find(worker, id);
	struct list retired;

	/*
	 * An unprivileged list with the same start most likely came from this very process,
	 * listening on a high port. If it did not, discovery on the new connection replaces it.
	 */
	if (listing && (!start || listing->start != start)) {
		list_init(&retired);
		unlink_peer(worker, listing, &retired);
		free_retired(worker, &retired);
	}
	if (trusted)
		close_impostors(worker, trusted);
	else
		privilege_close_impostors(worker, id);
}

/* Remove reserved NIDs from an unprivileged update. False if its sender's own NID is reserved. */
static bool respect_reservations(struct weft_worker *worker, struct peer_update *update)
{
	struct ping *ping = &update->ping;
	const uint32_t listed = ping->count;

	if (privilege_reserves(worker, update->sender))
		return false;
	ping->count = 0;
	for (uint32_t i = 0; i < listed; i++)
		if (!privilege_reserves(worker, ping_rail_id(ping, i)))
			ping->rails[ping->count++] = ping->rails[i];
	if (privilege_reserves(worker, ping->shm))
		ping->shm = (struct weft_process){0};
	return true;
}

/*
 * The configuration overrides discovery. A configured peer keeps its configured NIDs, and no
 * discovered peer may claim one of them.
 */
static void respect_configuration(struct weft_worker *worker, struct peer_update *update)
{
	const struct peer *own = peer_find(worker, update->sender);
	const uint32_t listed = update->ping.count;

	update->ping.count = 0;
	if (own && own->configured) {
		update->kind = PEER_CONFIGURED;
		for (uint32_t i = 0; i < own->count; i++)
			ping_add_rail(&update->ping, own->nids[i].node.id.nid, true);
		return;
	}
	for (uint32_t i = 0; i < listed; i++) {
		const struct peer *owner = peer_find(worker, ping_rail_id(&update->ping, i));

		if (!owner || !owner->configured)
			update->ping.rails[update->ping.count++] = update->ping.rails[i];
	}
}

/* Two updates from one peer can arrive on different rails, and so out of order. */
static bool is_outdated(struct weft_worker *worker, const struct peer_update *update)
{
	const struct peer *known = peer_find(worker, update->sender);

	return known && known->start && known->start == update->start &&
	       update->ping.sequence < known->sequence;
}

bool peer_apply_update(struct weft_worker *worker, const struct peer_update *update)
{
	struct peer_update here = *update;

	if (update->kind == PEER_DISCOVERED && !update->privileged &&
	    !respect_reservations(worker, &here))
		return true;
	if (update->kind == PEER_DISCOVERED)
		respect_configuration(worker, &here);
	return is_outdated(worker, &here) || install(worker, &here);
}

struct peer_update peer_update_from_config(const struct weft_peer *peer, enum peer_update_kind kind)
{
	struct peer_update update = {
		.ping = {.features = PING_ONE_PEER | PING_NO_ROUTING, .pid = WEFT_PID_LISTENER},
		.kind = kind};

	for (uint32_t i = 0; i < peer_nid_count(peer); i++)
		ping_add_rail(&update.ping, peer->nids[i], true);
	return update;
}

void peers_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers->discovered)
		free(CONTAINER_OF(node, struct peer, link));
	list_for_each (node, &worker->peers->configured)
		free(CONTAINER_OF(node, struct peer, link));
}
