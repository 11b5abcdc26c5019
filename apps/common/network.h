/* What the programs need to know of the network that a NID is on. */
#ifndef APPS_COMMON_NETWORK_H
#define APPS_COMMON_NETWORK_H

#include "common/fabric.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

static inline uint32_t network_of(struct weft_nid nid)
{
	return (uint32_t)(nid.value >> 32);
}

/** Such as "tcp1". Points into @p text. */
const char *network_name(struct weft_nid nid, char text[WEFT_NID_TEXT]);

/** Whether it is of this kind, such as "tcp", whatever its number. */
bool network_is(struct weft_nid nid, const char *kind);

/** The preferred gateway toward @p target; a zero NID if no route names its network. */
struct weft_nid network_gateway(const struct fabric *fabric, struct weft_nid target);

/**
 * This host's NID as a tcp neighbour sees it. It is zero if @p neighbour is not on tcp, cannot be
 * reached, or is on this host. Nothing is sent.
 */
struct weft_nid network_source(struct weft_nid neighbour);

#endif
