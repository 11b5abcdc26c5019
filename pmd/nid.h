/*
 * The 64 bits of a NID. The top three choose one of these layouts:
 *
 *   classic      type:16  number:16  address:32            LNet's own
 *   with a port  form:3   number:13  port:16  address:32   an IPv4 address on tcp or o2ib
 *   IPv6         form:3   number:13  has_port:1  hash:47   on tcp; nid.c keeps the address
 *
 * Only weft nodes understand a NID with a port. Between them, one with an IPv4 address travels in
 * LNet's 64-bit fields. The value of an IPv6 NID means nothing in another process.
 */
#ifndef WEFT_PMD_NID_H
#define WEFT_PMD_NID_H

#include <weft/weft.h>

#include "pmd/ip.h"

/*
 * Network types. The numbers are LNet's, where it has one. A new driver needs no name here, only a
 * number in its row of the table of drivers.
 */
enum net_type {
	NET_TCP = 2,
	NET_O2IB = 5,
	NET_LO = 9,
	/*
	 * From this number up, a NID is valid only on its own host, and pings do not list it. Peers
	 * there are trusted as local (WEFT_EVENT_LOCAL), so the driver must check their user: see
	 * `any_user` and `forbidden` in qp.h.
	 */
	NET_FIRST_HOST_LOCAL = 240,
	NET_SHM = NET_FIRST_HOST_LOCAL,
};

/* The top three bits of a NID. With any other value, the NID is classic. */
enum nid_form {
	NID_TCP_PORT = 4,
	NID_O2IB_PORT = 5,
	NID_IPV6 = 6,
};

#define NID_FORM_SHIFT    61U
#define NID_IPV6_HAS_PORT (UINT64_C(1) << 47)
/* The highest network number of a NID that is not classic. */
#define NID_MAX_SHORT_NUMBER 0x1fffU

/* Put a classic NID together. @p type is an enum net_type, or another number from a driver. */
static inline struct weft_nid nid_make(uint32_t type, uint16_t number, uint32_t address)
{
	return (struct weft_nid){(uint64_t)type << 48 | (uint64_t)number << 32 | address};
}

static inline bool nid_is_ipv6(struct weft_nid nid)
{
	return nid.value >> NID_FORM_SHIFT == NID_IPV6;
}

static inline bool nid_has_port(struct weft_nid nid)
{
	return nid.value >> NID_FORM_SHIFT == NID_TCP_PORT ||
	       nid.value >> NID_FORM_SHIFT == NID_O2IB_PORT ||
	       (nid_is_ipv6(nid) && (nid.value & NID_IPV6_HAS_PORT));
}

/* Whether the NID has LNet's 64-bit layout, which every peer understands. */
static inline bool nid_is_classic(struct weft_nid nid)
{
	return !nid_has_port(nid) && !nid_is_ipv6(nid);
}

/* The NID's network: its type in the upper half, and its number in the lower. */
static inline uint32_t nid_net(struct weft_nid nid)
{
	const uint32_t type = nid.value >> NID_FORM_SHIFT == NID_O2IB_PORT ? NET_O2IB : NET_TCP;

	return nid_is_classic(nid)
	               ? (uint32_t)(nid.value >> 32)
	               : type << 16 | ((uint32_t)(nid.value >> 48) & NID_MAX_SHORT_NUMBER);
}

/* The type of the NID's network. */
static inline uint32_t nid_type(struct weft_nid nid)
{
	return nid_net(nid) >> 16;
}

/* ---- NIDs that have an IP address. Any thread may call these. ---- */

struct nid_parts {
	uint32_t net;
	struct in6_addr ip;
	uint16_t port;
	bool has_port;
	/* The table of IPv6 addresses has dropped the NID's, so `ip` is one that cannot be dialled.
	 */
	bool is_forgotten;
};

/* Returns zero if no layout has room for the parts, or if another IPv6 address has that hash. */
struct weft_nid nid_pack(struct nid_parts parts);
struct nid_parts nid_unpack(struct weft_nid nid);

/* The most IPv6 NIDs, apart from their networks, that nid_keep() accepts. */
#define NID_MAX_KEPT 65536U

/* Never forget the NID's address. Returns false if there is no room. */
bool nid_keep(struct weft_nid nid);
/* Remember the NID's address until the result, which may be NULL, is passed to nid_release(). */
struct nid_entry *nid_hold(struct weft_nid nid);
void nid_release(struct nid_entry *entry);
/* For simulations: give an IPv6 NID the same value in every run. Call it before any is made. */
void nid_use_fixed_key(void);

static inline struct in6_addr nid_ip(struct weft_nid nid)
{
	return nid_unpack(nid).ip;
}

/* The NID's port, or @p otherwise if it names none. */
static inline uint16_t nid_port(struct weft_nid nid, uint16_t otherwise)
{
	return nid_has_port(nid) ? nid_unpack(nid).port : otherwise;
}

/* The NID that has @p ip and no port, on the network of @p neighbour. */
static inline struct weft_nid nid_near(struct weft_nid neighbour, struct in6_addr ip)
{
	return nid_pack((struct nid_parts){.net = nid_net(neighbour), .ip = ip});
}

static inline struct weft_nid nid_without_port(struct weft_nid nid)
{
	return nid_has_port(nid) ? nid_near(nid, nid_ip(nid)) : nid;
}

static inline struct weft_nid nid_with_port(struct weft_nid nid, uint16_t port)
{
	return nid_pack((struct nid_parts){
		.net = nid_net(nid), .ip = nid_ip(nid), .port = port, .has_port = true});
}

/* Whether the NID stands for all of the host's addresses of one family, as 0.0.0.0@tcp does. */
static inline bool nid_is_wildcard(struct weft_nid nid)
{
	return (nid_type(nid) == NET_TCP || nid_type(nid) == NET_O2IB) &&
	       ip_is_wildcard(nid_ip(nid));
}

/*
 * Whether a peer that dialled @p target, and has reached the listener of @p own, is at the right
 * NI. The ports may differ, since one may be forwarded, or be given by the `port` option on one
 * side.
 */
static inline bool nid_answers_to(struct weft_nid own, struct weft_nid target)
{
	return nid_net(own) == nid_net(target) &&
	       (nid_is_wildcard(own) ? ip_covers(nid_ip(own), nid_ip(target))
	                             : ip_equal(nid_ip(own), nid_ip(target)));
}

#endif
