/*
 * The 64 bits of a NID. The top three choose one of these layouts:
 *
 *   classic      type:16  number:16  address:32            LNet's own
 *   with a port  form:3   number:13  port:16  address:32   an IPv4 address on tcp or o2ib
 *
 * Only weft nodes understand a NID with a port. Between them it travels in LNet's 64-bit fields.
 */
#ifndef WEFT_PMD_NID_H
#define WEFT_PMD_NID_H

#include <stdbool.h>

#include <weft/weft.h>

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
};

#define NID_FORM_SHIFT 61U
/* The highest network number of a NID that is not classic. */
#define NID_MAX_SHORT_NUMBER 0x1fffU

/* Put a classic NID together. @p type is an enum net_type, or another number from a driver. */
static inline struct weft_nid nid_make(uint32_t type, uint16_t number, uint32_t address)
{
	return (struct weft_nid){(uint64_t)type << 48 | (uint64_t)number << 32 | address};
}

static inline bool nid_has_port(struct weft_nid nid)
{
	return nid.value >> NID_FORM_SHIFT == NID_TCP_PORT ||
	       nid.value >> NID_FORM_SHIFT == NID_O2IB_PORT;
}

/* Whether the NID has LNet's 64-bit layout, which every peer understands. */
static inline bool nid_is_classic(struct weft_nid nid)
{
	return !nid_has_port(nid);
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

/* The NID's port, or @p otherwise if it names none. */
static inline uint16_t nid_port(struct weft_nid nid, uint16_t otherwise)
{
	return nid_has_port(nid) ? (uint16_t)(nid.value >> 32) : otherwise;
}

static inline struct weft_nid nid_without_port(struct weft_nid nid)
{
	return (struct weft_nid){(uint64_t)nid_net(nid) << 32 | (uint32_t)nid.value};
}

/* @p nid is on tcp or o2ib, and its network number is at most NID_MAX_SHORT_NUMBER. */
static inline struct weft_nid nid_with_port(struct weft_nid nid, uint16_t port)
{
	const uint64_t form = nid_type(nid) == NET_O2IB ? NID_O2IB_PORT : NID_TCP_PORT;

	return (struct weft_nid){form << NID_FORM_SHIFT |
	                         (uint64_t)(nid_net(nid) & NID_MAX_SHORT_NUMBER) << 48 |
	                         (uint64_t)port << 32 | (uint32_t)nid.value};
}

#endif
