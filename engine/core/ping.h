/* The ping block, in which a node lists its NIDs. Between weft nodes a trailer follows it. */
#ifndef WEFT_CORE_PING_H
#define WEFT_CORE_PING_H

#include "engine/core/engine.h"

#define PING_HAS_STATUS  0x02U
#define PING_NO_ROUTING  0x04U
#define PING_MULTI_RAIL  0x08U
#define PING_DISCOVERY   0x10U
#define PING_ONE_PEER    (PING_MULTI_RAIL | PING_DISCOVERY)
#define PING_OWN_MAXIMUM (16U * (2 + WEFT_MAX_RAILS) + 28U)

struct ping {
	uint32_t features;
	uint32_t sequence; /* rises when the NIDs change, and on a weft node when their status does
	                    */
	uint32_t pid;
	uint32_t count;
	struct weft_rail rails[WEFT_MAX_RAILS]; /* on networks; the primary is first */

	/* The trailer. */
	bool from_weft;
	uint64_t host;
	struct weft_process shm; /* zero if it has none */
	bool shm_is_down;        /* a status word then follows the trailer */
};

static inline bool is_ping_or_push(const struct lnet_header *header)
{
	return header->match_bits == WEFT_PING_BITS && header->portal == WEFT_PING_PORTAL;
}

/* This engine. An initiator has no NIDs of its own but those that its connections give it. */
struct ping ping_of_engine(const struct weft_worker *worker, bool with_trailer);
/* Unless it is listed, of no use to a peer, or there is no room. */
void ping_add_rail(struct ping *ping, struct weft_nid nid, bool up);
bool ping_lists(const struct ping *ping, struct weft_nid nid);

/* Returns the length. */
uint32_t ping_encode(uint8_t to[PING_OWN_MAXIMUM], const struct ping *ping);
/* Of more NIDs than fit, @p wanted is among those that are kept. */
bool ping_decode(const uint8_t *from, size_t length, struct weft_nid wanted, struct ping *ping);

/* WEFT_NODE_* */
uint32_t ping_node_flags(uint32_t features);

#endif
