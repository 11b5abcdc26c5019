/* Writing NIDs as text, and the public functions that take one apart. */
#include "engine/net/nid.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "pmd/inet/inet.h"

uint32_t weft_nid_net(struct weft_nid nid)
{
	return nid_net(nid);
}

int weft_nid_port(struct weft_nid nid)
{
	return nid_has_port(nid) ? nid_port(nid, 0) : -ENOENT;
}

const char *net_format(uint32_t net, char text[WEFT_NID_TEXT])
{
	const char *at = strchr(weft_nid_format((struct weft_nid){(uint64_t)net << 32}, text), '@');

	return at ? at + 1 : text;
}

const char *weft_nid_format(struct weft_nid nid, char text[WEFT_NID_TEXT])
{
	const struct net_driver *net = nid_driver(nid);
	const struct nid_parts parts = nid_unpack(nid);
	int length;

	if (!net || parts.is_forgotten) {
		(void)snprintf(text, WEFT_NID_TEXT, "0x%016" PRIx64, nid.value);
		return text;
	}
	if (net->address != NET_ADDRESS_IP)
		length = snprintf(text, WEFT_NID_TEXT, "%u", (uint32_t)nid.value);
	else if (!parts.has_port)
		length = snprintf(text, WEFT_NID_TEXT, "%s", IP_TEXT(parts.ip));
	else
		length = snprintf(text, WEFT_NID_TEXT, nid_is_ipv6(nid) ? "[%s]:%u" : "%s:%u",
		                  IP_TEXT(parts.ip), parts.port);
	/* A precision of zero prints nothing for network 0. */
	(void)snprintf(text + length, WEFT_NID_TEXT - (size_t)length, "@%s%.0u", net->name,
	               (uint16_t)parts.net);
	return text;
}

const char *weft_process_format(struct weft_process process, char text[WEFT_PROCESS_TEXT])
{
	(void)snprintf(text, WEFT_PROCESS_TEXT, "%s%u-%s",
	               process.pid & WEFT_PID_INITIATOR ? "U" : "",
	               process.pid & ~WEFT_PID_INITIATOR, NID_TEXT(process.nid));
	return text;
}
