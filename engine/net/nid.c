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

#define NAMES_TEXT 128U

/* The row whose name is the longest prefix of @p text, or NULL. */
static const struct net_driver *find_by_name(const char *text)
{
	const struct net_driver *found = NULL;

	for (const struct net_driver *net = net_drivers; net->name[0]; net++)
		if (strncasecmp(text, net->name, strlen(net->name)) == 0 &&
		    (!found || strlen(net->name) > strlen(found->name)))
			found = net;
	return found;
}

/* List the names of the networks for an error message, as in "shm, tcp or o2ib". */
static const char *list_names(bool with_lo, char text[NAMES_TEXT])
{
	text[0] = 0;
	for (const struct net_driver *net = net_drivers; net->name[0]; net++) {
		const size_t length = strlen(text);
		const char *separator = net[1].name[0] ? ", " : " or ";

		if (with_lo || net->type != NET_LO)
			(void)snprintf(text + length, NAMES_TEXT - length, "%s%s",
			               length ? separator : "", net->name);
	}
	return text;
}

static bool parse_number(const char *text, uint32_t max, uint32_t *number)
{
	const unsigned long long value = strtoull(text, NULL, 10);

	*number = (uint32_t)value;
	return *text && !text[strspn(text, "0123456789")] && value <= max;
}

static bool parse_address(const struct net_driver *net, const char *text, uint32_t *address)
{
	struct in_addr ip;

	if (net->address != NET_ADDRESS_IPV4)
		return parse_number(text, net->address == NET_ADDRESS_ZERO ? 0 : UINT32_MAX,
		                    address);
	if (inet_pton(AF_INET, text, &ip) != 1)
		return false;
	*address = ntohl(ip.s_addr);
	return true;
}

/* Parse the optional number that follows the name of @p net in @p text. */
static bool parse_net_number(const struct net_driver *net, const char *text, uint32_t *number)
{
	const char *digits = text + strlen(net->name);

	*number = 0;
	return !*digits ||
	       (net->address != NET_ADDRESS_ZERO && parse_number(digits, UINT16_MAX, number));
}

int weft_nid_parse(const char *text, struct weft_nid *nid, struct weft_error *error)
{
	static const char *const examples[] = {[NET_ADDRESS_NUMBER] = "7",
	                                       [NET_ADDRESS_IPV4] = "192.0.2.1",
	                                       [NET_ADDRESS_ZERO] = "0"};
	const char *at = text ? strchr(text, '@') : NULL;
	const struct net_driver *net = at ? find_by_name(at + 1) : NULL;
	char address_text[WEFT_NID_TEXT] = {0};
	char names[NAMES_TEXT];
	uint32_t address;
	uint32_t number;

	if (!at)
		return FAIL(error, -EINVAL,
		            "'%.64s' is not a NID; write address@network, like 7@shm",
		            text ? text : "");
	if (!net)
		return FAIL(error, -EINVAL,
		            "NID '%.64s' names an unknown network; use %s, like 7@shm", text,
		            list_names(true, names));
	if ((size_t)(at - text) < sizeof(address_text))
		memcpy(address_text, text, (size_t)(at - text));
	if (!parse_address(net, address_text, &address))
		return FAIL(error, -EINVAL, "NID '%.64s' has a wrong address; write it like %s@%s",
		            text, examples[net->address], net->name);
	if (!parse_net_number(net, at + 1, &number))
		return FAIL(error, -EINVAL,
		            "NID '%.64s' has a wrong network number; write it like %s@%s%s", text,
		            examples[net->address], net->name,
		            net->address == NET_ADDRESS_ZERO ? "" : ", or add 0 to 65535");
	*nid = nid_make(net->type, (uint16_t)number, address);
	return 0;
}

/* Parse a network that a route can lead to. */
static bool parse_net(const char *text, uint32_t *parsed)
{
	const struct net_driver *net = find_by_name(text);
	uint32_t number;

	if (!net || net->type == NET_LO || !parse_net_number(net, text, &number))
		return false;
	*parsed = nid_net(nid_make(net->type, (uint16_t)number, 0));
	return true;
}

int weft_route_parse(const char *text, struct weft_route *route, struct weft_error *error)
{
	struct weft_route parsed = {0};
	char copy[3 * WEFT_NID_TEXT];
	char names[NAMES_TEXT];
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
		            "route '%s' names an unknown network; use %s, like tcp1", text,
		            list_names(false, names));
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
	const struct net_driver *net = nid_driver(nid);
	const struct in_addr ip = {htonl((uint32_t)nid.value)};
	char address[INET_ADDRSTRLEN];

	if (!net) {
		(void)snprintf(text, WEFT_NID_TEXT, "0x%016" PRIx64, nid.value);
		return text;
	}
	if (net->address == NET_ADDRESS_IPV4)
		inet_ntop(AF_INET, &ip, address, sizeof(address));
	else
		(void)snprintf(address, sizeof(address), "%u", (uint32_t)nid.value);
	/* A precision of zero prints nothing for network 0. */
	(void)snprintf(text, WEFT_NID_TEXT, "%s@%s%.0u", address, net->name,
	               (uint16_t)nid_net(nid));
	return text;
}

const char *weft_process_format(struct weft_process process, char text[WEFT_PROCESS_TEXT])
{
	(void)snprintf(text, WEFT_PROCESS_TEXT, "%s%u-%s",
	               process.pid & WEFT_PID_INITIATOR ? "U" : "",
	               process.pid & ~WEFT_PID_INITIATOR, NID_TEXT(process.nid));
	return text;
}
