/* Encoding and decoding Lustre's large NIDs. */
#include "engine/link/wire/large_nid.h"

enum large_nid_offset {
	AT_SIZE = 0,
	AT_TYPE = 1,
	AT_NUMBER = 2,
	AT_ADDRESS = 4,
	AT_PADDING = 8, /* follows an address of 4 bytes */
};

uint16_t large_nid_store(uint8_t to[LARGE_NID_BYTES], struct weft_nid nid)
{
	const struct nid_parts parts = nid_unpack(nid);

	memset(to, 0, LARGE_NID_BYTES);
	to[AT_TYPE] = (uint8_t)(parts.net >> 16);
	to[AT_NUMBER] = (uint8_t)(parts.net >> 8);
	to[AT_NUMBER + 1] = (uint8_t)parts.net;
	if (nid_is_ipv6(nid)) {
		to[AT_SIZE] = LARGE_NID_IPV6;
		memcpy(to + AT_ADDRESS, &parts.ip, sizeof(parts.ip));
	} else {
		memcpy(to + AT_ADDRESS, &parts.ip.s6_addr32[3], AT_PADDING - AT_ADDRESS);
	}
	return parts.port;
}

struct weft_nid large_nid_load(const uint8_t from[LARGE_NID_BYTES], uint16_t port)
{
	static const uint8_t zeros[LARGE_NID_BYTES - AT_PADDING];
	struct nid_parts parts = {.net = (uint32_t)from[AT_TYPE] << 16 |
	                                 (uint32_t)from[AT_NUMBER] << 8 | from[AT_NUMBER + 1],
	                          .port = port,
	                          .has_port = port};

	memcpy(&parts.ip, from + AT_ADDRESS, sizeof(parts.ip));
	if (from[AT_SIZE] == 0 && memcmp(from + AT_PADDING, zeros, sizeof(zeros)) == 0)
		parts.ip = ip_of_v4(ntohl(parts.ip.s6_addr32[0]));
	/* An IPv4-mapped address would become another NID, which its sender does not have. */
	else if (from[AT_SIZE] != LARGE_NID_IPV6 || ip_is_v4(parts.ip))
		return (struct weft_nid){0};
	return nid_pack(parts);
}

int large_nid_compare(struct weft_nid a, struct weft_nid b)
{
	uint8_t bytes[2][LARGE_NID_BYTES];
	const int by_port = large_nid_store(bytes[0], a) - large_nid_store(bytes[1], b);
	const int order = memcmp(bytes[0], bytes[1], LARGE_NID_BYTES);

	return order ? order : by_port;
}
