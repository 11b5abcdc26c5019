/* An IP address of either family is a struct in6_addr. An IPv4 address has the IPv4-mapped form. */
#ifndef WEFT_PMD_IP_H
#define WEFT_PMD_IP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

/* @p address is in host byte order. */
static inline struct in6_addr ip_of_v4(uint32_t address)
{
	return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), htonl(address)}};
}

/* The last four bytes in host byte order, which are the whole of an IPv4 address. */
static inline uint32_t ip_v4(struct in6_addr ip)
{
	return ntohl(ip.s6_addr32[3]);
}

static inline bool ip_is_v4(struct in6_addr ip)
{
	return IN6_IS_ADDR_V4MAPPED(&ip);
}

static inline bool ip_equal(struct in6_addr a, struct in6_addr b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

/* The wildcard address of the family of @p ip: 0.0.0.0 or ::. */
static inline struct in6_addr ip_wildcard_like(struct in6_addr ip)
{
	return ip_is_v4(ip) ? ip_of_v4(INADDR_ANY) : in6addr_any;
}

static inline bool ip_is_wildcard(struct in6_addr ip)
{
	return ip_equal(ip, ip_wildcard_like(ip));
}

/* Whether a socket that listens at @p own gets the connections to @p ip. */
static inline bool ip_covers(struct in6_addr own, struct in6_addr ip)
{
	return ip_equal(own, ip) || ip_equal(own, ip_wildcard_like(ip));
}

/* The number of leading bits that are the same in both, of all 128. */
static inline uint32_t ip_common_bits(struct in6_addr a, struct in6_addr b)
{
	for (uint32_t i = 0; i < 4; i++)
		if (a.s6_addr32[i] != b.s6_addr32[i])
			return 32 * i +
			       (uint32_t)__builtin_clz(ntohl(a.s6_addr32[i] ^ b.s6_addr32[i]));
	return 128;
}

#endif
