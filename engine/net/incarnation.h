/*
 * An incarnation tells one start of a node from the next. All NIs of a weft engine begin with the
 * same incarnation: its start time with the low bits cleared. Each NI counts its resets in those
 * low bits. So any handshake shows a peer which start of the process it is talking to.
 */
#ifndef WEFT_NET_INCARNATION_H
#define WEFT_NET_INCARNATION_H

#include "engine/link/link.h"
#include "engine/link/wire/incarnation.h"
#include "engine/net/nid.h"

#define INCARNATION_RESET_BITS 16U

/*
 * The start time in an incarnation. Zero for a kernel peer, whose incarnation has another form, and
 * for an initiator, whose random PID already differs with each start.
 */
static inline uint64_t incarnation_start(struct weft_process id, uint64_t incarnation)
{
	const struct net_driver *net = nid_driver(id.nid);
	const bool may_be_kernel = !net || link_ops_of(net)->kernel_peers;

	if ((id.pid & WEFT_PID_INITIATOR) || (may_be_kernel && !incarnation_is_marked(incarnation)))
		return 0;
	/* Drop the top four bits, which mark a weft node on o2ib and tcp, and the reset count. */
	return incarnation << 4 >> (4 + INCARNATION_RESET_BITS);
}

#endif
