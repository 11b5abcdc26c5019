/* The control thread's list of configured peers. Workers hold them in their tables of peers. */
#include <errno.h>
#include <stdlib.h>

#include "engine/config/check.h"
#include "engine/control/control.h"

struct weft_peer *configured_peers_find(const struct configured_peers *configured,
                                        struct weft_nid primary)
{
	for (uint32_t i = 0; i < configured->count; i++)
		if (configured->peers[i].nids[0].value == primary.value)
			return &configured->peers[i];
	return NULL;
}

/* Returns WEFT_MAX_RAILS if the peer does not have @p nid. */
static uint32_t index_of(const struct weft_peer *peer, struct weft_nid nid)
{
	uint32_t index = 0;

	while (index < WEFT_MAX_RAILS && peer->nids[index].value != nid.value)
		index++;
	return index;
}

static int add_nids(struct configured_peers *configured, const struct weft_peer *given,
                    bool if_needed, struct weft_error *error)
{
	struct weft_peer *peer = configured_peers_find(configured, given->nids[0]);
	bool grew = !peer;

	if (!peer && configured->count == WEFT_MAX_PEERS)
		return FAIL(error, -ENOSPC,
		            "an engine has at most %u configured peers; delete some",
		            WEFT_MAX_PEERS);
	if (!peer) {
		peer = &configured->peers[configured->count++];
		*peer = (struct weft_peer){.nids = {given->nids[0]}};
	}
	for (uint32_t i = 1; i < peer_nid_count(given); i++) {
		const uint32_t count = peer_nid_count(peer);

		if (index_of(peer, given->nids[i]) < count)
			continue;
		if (count == WEFT_MAX_RAILS)
			return FAIL(error, -ENOSPC, "peer %s has %u NIDs, the most; delete one",
			            NID_TEXT(peer->nids[0]), WEFT_MAX_RAILS);
		peer->nids[count] = given->nids[i];
		grew = true;
	}
	return grew || if_needed
	               ? 0
	               : FAIL(error, -EEXIST, "peer %s is configured like that already; leave it",
	                      NID_TEXT(peer->nids[0]));
}

static int delete_nids(struct configured_peers *configured, const struct weft_peer *given,
                       bool if_needed, struct weft_error *error)
{
	struct weft_peer *peer = configured_peers_find(configured, given->nids[0]);

	if (!peer)
		return if_needed ? 0
		                 : FAIL(error, -ENOENT,
		                        "%s is not the primary NID of a configured peer; see "
		                        "weftctl peer show",
		                        NID_TEXT(given->nids[0]));
	for (uint32_t i = 1; i < peer_nid_count(given); i++) {
		uint32_t index = index_of(peer, given->nids[i]);

		if (index == WEFT_MAX_RAILS && !if_needed)
			return FAIL(error, -ENOENT, "peer %s has no NID %s; see weftctl peer show",
			            NID_TEXT(peer->nids[0]), NID_TEXT(given->nids[i]));
		if (index == 0 || index == WEFT_MAX_RAILS)
			continue;
		for (; index + 1 < WEFT_MAX_RAILS; index++)
			peer->nids[index] = peer->nids[index + 1];
		peer->nids[index].value = 0;
	}
	if (peer_nid_count(given) == 1) {
		configured->count--;
		memmove(peer, peer + 1,
		        (size_t)(configured->peers + configured->count - peer) * sizeof(*peer));
	}
	return 0;
}

int configured_peers_edit(const struct configured_peers *configured,
                          const struct weft_change *change, struct configured_peers *edited,
                          struct weft_error *error)
{
	int status = 0;

	edited->count = configured->count;
	edited->peers = calloc(configured->count + change->peer_count + 1, sizeof(*edited->peers));
	if (!edited->peers)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	for (uint32_t i = 0; i < configured->count; i++)
		edited->peers[i] = configured->peers[i];
	for (uint32_t i = 0; i < change->peer_count && !status; i++) {
		status = config_check_peer(&change->peers[i], error);
		if (!status)
			status = (change->flags & WEFT_CHANGE_DELETE ? delete_nids : add_nids)(
				edited, &change->peers[i], change->flags & WEFT_CHANGE_IF_NEEDED,
				error);
	}
	return status;
}
