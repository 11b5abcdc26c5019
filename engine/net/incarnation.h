/*
 * All of an engine's interfaces start with one incarnation, a time whose low bits are zero, and
 * count their resets there. So a peer can tell from any handshake which start of a process it has.
 */
#ifndef WEFT_NET_INCARNATION_H
#define WEFT_NET_INCARNATION_H

#include "engine/link/o2ib.h"
#include "engine/net/nid.h"

#define INCARNATION_RESET_BITS 16U

/* Zero where that does not show: for a kernel, and for an initiator, whose PID says as much. */
static inline uint64_t incarnation_start(struct weft_process id, uint64_t incarnation)
{
	if ((id.pid & WEFT_PID_INITIATOR) ||
	    (nid_type(id.nid) != NET_SHM && !o2ib_incarnation_is_weft(incarnation)))
		return 0;
	/* Without the mark, which shared memory does not have. */
	return incarnation << 4 >> (4 + INCARNATION_RESET_BITS);
}

#endif
