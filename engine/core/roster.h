/* The configured peers, as the control thread keeps them. Workers know them as identities. */
#ifndef WEFT_CORE_ROSTER_H
#define WEFT_CORE_ROSTER_H

#include "engine/core/topology.h"

struct roster {
	struct weft_peer *peers;
	uint32_t count;
};

static inline uint32_t peer_nid_count(const struct weft_peer *peer)
{
	uint32_t count = 0;

	while (count < WEFT_MAX_RAILS && peer->nids[count].value)
		count++;
	return count;
}

/* Make @p edited, whose `peers` the caller frees whatever the result. */
int roster_edit(const struct roster *roster, const struct weft_change *change,
                struct roster *edited, struct weft_error *error);
struct weft_peer *roster_find(const struct roster *roster, struct weft_nid primary);

#endif
