/* A local network interface (NI): one NID of this engine, and the driver's device behind it. */
#ifndef WEFT_NET_NI_H
#define WEFT_NET_NI_H

#include <net/if.h>

#include "engine/link/link.h"
#include "engine/net/nid.h"
#include "pmd/qp.h"

enum ni_status {
	NI_UP,
	NI_NO_ADDRESS,
	NI_NO_CARRIER,
	NI_QUIESCED,
	NI_CUT_OFF, /* this engine is a router, and no peer on the NI's network answers it */
};

/* What the kernel reports about the host interface that has one local IP address. */
struct ni_health {
	_Atomic enum ni_status status; /* NI_UP, NI_NO_ADDRESS or NI_NO_CARRIER */

	/* Only the control thread uses the rest. */
	enum ni_status reported;     /* the status that was last logged */
	char interface[IF_NAMESIZE]; /* the last interface that had the address, or empty */
	uint64_t usable_at_ns;       /* when `status` may be NI_UP again; zero during a fault */
	uint32_t hold_ms;            /* how long a recovered interface is still treated as down */
};

/* What a router's workers share about the network of one NI. See router/reachability.c. */
struct reach {
	_Atomic uint32_t answers; /* incremented when any worker hears from the network */
	_Atomic bool suspect;
	_Atomic uint64_t silent_workers; /* a bit for each worker whose pings got no answer */
};

struct ni {
	struct weft_process self;
	struct weft_nid given; /* the NID as it was configured, which may have port 0 */
	const struct qp_driver *driver;
	struct qp_device *device; /* NULL if this slot of the engine's array is free */
	struct qp_cq *cqs[WEFT_MAX_WORKERS];
	uint32_t slot; /* the index in the engine's `nis` and in each worker's `worker_nis` */
	bool listens;
	/* The NI listens on a high port, so peers see its privilege only when it dials them. */
	bool must_dial;
	/* Its NID is a name for a wildcard NI's socket, and need not be an address of this host. */
	bool is_public_name;
	uint32_t prefix_bits; /* as in struct inet_interface; zero if the subnet is not known */
	struct link_end end;  /* the terms that it offers in a handshake; use ni_link_end() */
	_Atomic uint64_t incarnation;
	_Atomic uint32_t changes; /* incremented by each quiesce, resume and reset */
	_Atomic bool paused;
	struct ni_health health;
	struct reach reach;
	_Atomic bool reset_wanted;
	_Atomic uint32_t requests; /* connect requests that are being passed between workers */
};

static inline bool ni_is_down(const struct ni_health *health)
{
	return atomic_load_explicit(&health->status, memory_order_relaxed) != NI_UP;
}

static inline bool reach_is_cut_off(const struct reach *reach, uint32_t workers)
{
	return reach->silent_workers == (UINT64_C(1) << workers) - 1;
}

static inline bool ni_is_wildcard(const struct ni *ni)
{
	return ni->listens && nid_is_wildcard(ni->self.nid);
}

/* Whether the NI's subnet is known, and has the address of @p nid. */
static inline bool ni_shares_subnet(const struct ni *ni, struct weft_nid nid)
{
	return ni->prefix_bits &&
	       ip_common_bits(nid_ip(ni->self.nid), nid_ip(nid)) >= ni->prefix_bits;
}

/*
 * The local NID that @p to will see. An initiator's or a wildcard NI's depends on the host's route
 * to that peer.
 */
static inline struct weft_nid ni_source_nid(const struct ni *ni, struct weft_nid to)
{
	struct weft_nid source;

	if ((ni->listens && !ni_is_wildcard(ni)) || !ni->driver->control.source)
		return ni->self.nid;
	source = ni->driver->control.source(ni->device, to);
	return nid_has_port(ni->self.nid) ? nid_with_port(source, ni->device->port) : source;
}

/* This NI's side of a handshake, with its current incarnation. */
static inline struct link_end ni_link_end(const struct ni *ni)
{
	struct link_end end = ni->end;

	end.incarnation = ni->incarnation;
	return end;
}

#endif
