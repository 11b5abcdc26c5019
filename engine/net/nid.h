/* What the engine asks about a NID, and NIDs as text. pmd/nid.h has the layout of its bits. */
#ifndef WEFT_NET_NID_H
#define WEFT_NET_NID_H

#include <errno.h>

#include "pmd/drivers.h"

/* The row of the table of drivers for the NID's network, or NULL if weft has no driver for it. */
static inline const struct net_driver *nid_driver(struct weft_nid nid)
{
	return net_driver_find(nid_type(nid));
}

/* Whether the NID names the same node on every host, even if weft has no driver for it. */
static inline bool nid_is_on_network(struct weft_nid nid)
{
	return nid_type(nid) && nid_type(nid) != NET_LO && nid_type(nid) < NET_FIRST_HOST_LOCAL;
}

/* Whether the NID's address is an IP address. */
static inline bool nid_has_ip(struct weft_nid nid)
{
	const struct net_driver *net = nid_driver(nid);

	return net && net->address == NET_ADDRESS_IP;
}

/* Whether two processes have the same NID and PID. */
static inline bool process_equal(struct weft_process a, struct weft_process b)
{
	return a.nid.value == b.nid.value && a.pid == b.pid;
}

/* Whether the NID asks for a free port, so that it can be listened on but not dialled. */
static inline bool nid_has_port_zero(struct weft_nid nid)
{
	return nid_port(nid, 1) == 0;
}

/* Whether the NID names one listener, as one with port 0 or the wildcard address does not. */
static inline bool nid_is_dialable(struct weft_nid nid)
{
	return !nid_has_port_zero(nid) && !nid_is_wildcard(nid);
}

/* Like weft_nid_parse() and weft_route_parse(), but they refuse host names and so never block. */
int nid_parse_numeric(const char *text, struct weft_nid *nid, struct weft_error *error);
int route_parse_numeric(const char *text, struct weft_route *route, struct weft_error *error);

/* Format a network's name, such as "tcp1". The result points into @p text, not at its start. */
const char *net_format(uint32_t net, char text[WEFT_NID_TEXT]);

/* Text for an argument of printf(). It is valid until the end of the enclosing block. */
#define NID_TEXT(nid)         weft_nid_format(nid, (char[WEFT_NID_TEXT]){0})
#define NET_TEXT(net)         net_format(net, (char[WEFT_NID_TEXT]){0})
#define PROCESS_TEXT(process) weft_process_format(process, (char[WEFT_PROCESS_TEXT]){0})

/* Say in @p error that nid_driver() has found no driver, and return -EPROTONOSUPPORT. */
static inline int nid_fail_without_driver(struct weft_nid nid, struct weft_error *error)
{
	return FAIL(error, -EPROTONOSUPPORT,
	            "this release has no driver for %s; use a NID like 7@shm or 192.0.2.1@tcp",
	            NID_TEXT(nid));
}

#endif
