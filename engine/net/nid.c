/* NIDs and routes as text. A NID is address@network, as LNet writes it. */
#include "engine/net/nid.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"

static const struct net_kind {
	const char *name;
	enum net_type type;
	bool dotted;
	const char *example;
} kinds[] = {
	{"shm", NET_SHM, false, "7@shm"},
	{"lo", NET_LO, false, "0@lo"},
	{"tcp", NET_TCP, true, "192.0.2.1@tcp"},
	{"o2ib", NET_O2IB, true, "192.0.2.1@o2ib"},
};

static bool parse_number(const char *text, uint32_t max, uint32_t *number)
{
	const unsigned long long value = strtoull(text, NULL, 10);

	*number = (uint32_t)value;
	return *text && !text[strspn(text, "0123456789")] && value <= max;
}

static bool parse_address(const struct net_kind *kind, const char *text, uint32_t *address)
{
	struct in_addr dotted;

	if (!kind->dotted)
		return parse_number(text, kind->type == NET_LO ? 0 : UINT32_MAX, address);
	if (inet_pton(AF_INET, text, &dotted) != 1)
		return false;
	*address = ntohl(dotted.s_addr);
	return true;
}

static int parse_parts(const struct net_kind *kind, const char *text, const char *at,
                       struct weft_nid *nid, struct weft_error *error)
{
	const char *number_text = at + 1 + strlen(kind->name);
	char address_text[WEFT_NID_TEXT] = {0};
	uint32_t number = 0;
	uint32_t address;

	if ((size_t)(at - text) < sizeof(address_text))
		memcpy(address_text, text, (size_t)(at - text));
	if (!parse_address(kind, address_text, &address))
		return FAIL(error, -EINVAL, "NID '%.64s' has a wrong address; write it like %s",
		            text, kind->example);
	if (*number_text &&
	    (kind->type == NET_LO || !parse_number(number_text, UINT16_MAX, &number)))
		return FAIL(error, -EINVAL,
		            "NID '%.64s' has a wrong network number; write it like %s%s", text,
		            kind->example, kind->type == NET_LO ? "" : ", or add 0 to 65535");
	*nid = nid_make(kind->type, (uint16_t)number, address);
	return 0;
}

int weft_nid_parse(const char *text, struct weft_nid *nid, struct weft_error *error)
{
	const char *at = text ? strchr(text, '@') : NULL;

	if (!at)
		return FAIL(error, -EINVAL,
		            "'%.64s' is not a NID; write address@network, like 7@shm",
		            text ? text : "");
	for (const struct net_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++)
		if (strncasecmp(at + 1, kind->name, strlen(kind->name)) == 0)
			return parse_parts(kind, text, at, nid, error);
	return FAIL(error, -EINVAL,
	            "NID '%.64s' names an unknown network; use shm, lo, tcp or o2ib, like 7@shm",
	            text);
}

static bool parse_net(const char *text, uint32_t *net)
{
	for (const struct net_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		const size_t length = strlen(kind->name);
		uint32_t number = 0;

		if (kind->type == NET_LO || strncasecmp(text, kind->name, length) != 0 ||
		    (text[length] && !parse_number(text + length, UINT16_MAX, &number)))
			continue;
		*net = nid_net(nid_make(kind->type, (uint16_t)number, 0));
		return true;
	}
	return false;
}

int weft_route_parse(const char *text, struct weft_route *route, struct weft_error *error)
{
	struct weft_route parsed = {0};
	char copy[3 * WEFT_NID_TEXT];
	char *rest = copy;
	const char *net;
	const char *gateway;
	int status;

	if (!text || snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy) ||
	    !strchr(copy, '='))
		return FAIL(
			error, -EINVAL,
			"'%.64s' is not a route; write network=gateway, like o2ib=192.0.2.9@tcp",
			text ? text : "");
	net = strsep(&rest, "=");
	gateway = strsep(&rest, ":");
	if (!parse_net(net, &parsed.net))
		return FAIL(error, -EINVAL,
		            "route '%s' names an unknown network; use tcp, o2ib or shm, like tcp1",
		            text);
	if (rest && !parse_number(rest, UINT32_MAX, &parsed.priority))
		return FAIL(
			error, -EINVAL,
			"route '%s' has a wrong priority; give a whole number, 0 for the first choice",
			text);
	status = weft_nid_parse(gateway, &parsed.gateway, error);
	if (!status)
		*route = parsed;
	return status;
}

const char *net_format(uint32_t net, char text[WEFT_NID_TEXT])
{
	const char *at = strchr(weft_nid_format((struct weft_nid){(uint64_t)net << 32}, text), '@');

	return at ? at + 1 : text;
}

const char *weft_nid_format(struct weft_nid nid, char text[WEFT_NID_TEXT])
{
	const struct in_addr dotted = {htonl((uint32_t)nid.value)};
	char address[INET_ADDRSTRLEN];

	for (const struct net_kind *kind = kinds; kind < kinds + ARRAY_SIZE(kinds); kind++) {
		if (kind->type != nid_type(nid))
			continue;
		if (kind->dotted)
			inet_ntop(AF_INET, &dotted, address, sizeof(address));
		else
			(void)snprintf(address, sizeof(address), "%u", (uint32_t)nid.value);
		/* A precision of zero prints nothing for network 0. */
		(void)snprintf(text, WEFT_NID_TEXT, "%s@%.4s%.0u", address, kind->name,
		               (uint16_t)nid_net(nid));
		return text;
	}
	(void)snprintf(text, WEFT_NID_TEXT, "0x%016" PRIx64, nid.value);
	return text;
}

const char *weft_process_format(struct weft_process process, char text[WEFT_PROCESS_TEXT])
{
	(void)snprintf(text, WEFT_PROCESS_TEXT, "%s%u-%s",
	               process.pid & WEFT_PID_INITIATOR ? "U" : "",
	               process.pid & ~WEFT_PID_INITIATOR, NID_TEXT(process.nid));
	return text;
}
