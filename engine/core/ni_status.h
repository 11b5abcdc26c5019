/*
 * The status of each local network interface (NI). Pings, pushes, reports and the choice of a rail
 * all read it here. The control thread follows the kernel's link and address events, logs each
 * change, and signals the workers, which push it to their peers.
 */
#ifndef WEFT_CORE_NI_STATUS_H
#define WEFT_CORE_NI_STATUS_H

#include <net/if.h>

#include "base/reactor.h"

/* The local addresses that an initiator follows. Any further one counts as always up. */
#define MAX_SOURCES 32U

struct iface;

enum ni_status {
	NI_UP,
	NI_NO_ADDRESS,
	NI_NO_CARRIER,
	NI_QUIESCED,
	NI_CUT_OFF, /* a router gets no answer from anyone on the network; see reach.h */
};

/* A listener's NID, or an address that an initiator has dialled from. */
struct ni {
	_Atomic enum ni_status link; /* NI_UP, NI_NO_ADDRESS or NI_NO_CARRIER */

	/* The control thread's. */
	enum ni_status reported;
	char interface[IF_NAMESIZE]; /* the last that had the address; empty if none has */
	uint64_t usable_at_ns;       /* when `link` may be up again; zero while there is a fault */
	uint32_t hold_ms;            /* how long the link must be free of faults for that */
};

struct ni_source {
	_Atomic uint32_t address; /* zero in a free place; a worker claims one for good */
	struct ni ni;
};

struct ni_monitor {
	_Atomic uint32_t changes; /* of any status. It rises after the status has changed */
	struct ni_source sources[MAX_SOURCES];

	/* The control thread's. */
	enum {
		NETLINK_UNUSED,
		NETLINK_OPEN,
		NETLINK_FAILED
	} netlink;
	int netlink_fd;
	struct watch netlink_watch;
	struct timer hold_timer;
};

/* ---- On any thread ---- */

enum ni_status ni_status_of(const struct weft_engine *engine, const struct iface *iface);
/* Why it is not up, as a phrase for logs and reports. NULL for NI_UP. */
const char *ni_status_cause(enum ni_status status);
/* The NI of a connection that leaves @p iface from the NID @p source. */
const struct ni *ni_of_source(struct weft_engine *engine, const struct iface *iface,
                              struct weft_nid source);

static inline bool ni_link_is_down(const struct ni *ni)
{
	return atomic_load_explicit(&ni->link, memory_order_relaxed) != NI_UP;
}

/* ---- On the control thread, or while there is none ---- */

/* Look at every NI again, and make known what has changed. */
void ni_monitor_refresh(struct weft_engine *engine);
void ni_monitor_close(struct weft_engine *engine);

#endif
