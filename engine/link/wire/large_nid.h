/*
 * Lustre's large NID: the address's length less 4, the network's type, its number, and 16 bytes of
 * address. It is big-endian on every host, and has no room for a port, which weft sends beside it.
 */
#ifndef WEFT_LINK_WIRE_LARGE_NID_H
#define WEFT_LINK_WIRE_LARGE_NID_H

#include "pmd/nid.h"

#define LARGE_NID_BYTES 20U
/* The first byte of a large NID that has an IPv6 address. */
#define LARGE_NID_IPV6 12U

/* Encode @p nid. Returns its port, or zero if it has none. */
uint16_t large_nid_store(uint8_t to[LARGE_NID_BYTES], struct weft_nid nid);
/* Decode a NID, and add @p port unless that is zero. Returns zero if weft has no form for it. */
struct weft_nid large_nid_load(const uint8_t from[LARGE_NID_BYTES], uint16_t port);
/* Order two NIDs as a kernel does, and by port if they are otherwise equal. Like memcmp(). */
int large_nid_compare(struct weft_nid a, struct weft_nid b);

#endif
