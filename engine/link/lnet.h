/* LNet's message header as o2iblnd and socklnd carry it: always little-endian. */
#ifndef WEFT_LINK_LNET_H
#define WEFT_LINK_LNET_H

#include <string.h>

#include "base/compiler.h"
#include "engine/link/bytes.h"
#include "engine/link/message.h"

enum lnet_offset {
	LNET_AT_DESTINATION = 0,
	LNET_AT_SOURCE = 8,
	LNET_AT_DESTINATION_PID = 16,
	LNET_AT_SOURCE_PID = 20,
	LNET_AT_TYPE = 24,
	LNET_AT_PAYLOAD_LENGTH = 28,
	LNET_AT_HANDLE_OWNER = 32,
	LNET_AT_HANDLE = 40,
	LNET_AT_MATCH_BITS = 48,
	LNET_AT_PUT_USER_DATA = 56,
	LNET_AT_PUT_PORTAL = 64,
	LNET_AT_PUT_OFFSET = 68,
	LNET_AT_GET_PORTAL = 56,
	LNET_AT_GET_OFFSET = 60,
	LNET_AT_GET_LENGTH = 64,
	LNET_AT_ACK_LENGTH = 56,
	LNET_AT_ANSWER_START = 64, /* weft's own. A kernel sends zero, and forwards what it gets */
	LNET_HEADER_BYTES = 72,
};

/* Between weft nodes, a reserved bit of the destination PID marks a piece. */
#define LNET_PIECE 0x40000000U
/* In a routed message, the two reserved bits below it hold enum lnet_privilege. */
#define LNET_PRIVILEGE_SHIFT 28U
#define LNET_PRIVILEGE_BITS  (3U << LNET_PRIVILEGE_SHIFT)

/* The two ends of a connection, as its headers name them. */
struct lnet_ends {
	struct weft_process self;
	struct weft_process peer;
	uint64_t incarnation; /* this side's, which owns its handles */
	uint32_t piece_mark;  /* zero toward a kernel */
};

struct lnet_ends lnet_ends_of(const struct link_hello *ours, const struct link_hello *theirs);

static ALWAYS_INLINE void lnet_store_addresses(uint8_t *to, struct weft_process destination,
                                               struct weft_process source)
{
	store_le64(to + LNET_AT_DESTINATION, destination.nid.value);
	store_le64(to + LNET_AT_SOURCE, source.nid.value);
	store_le32(to + LNET_AT_DESTINATION_PID, destination.pid);
	store_le32(to + LNET_AT_SOURCE_PID, source.pid);
}

static ALWAYS_INLINE uint64_t lnet_handle_owner(const struct lnet_ends *ends,
                                                const struct lnet_header *header)
{
	if (lnet_is_answer(header) || header->handle_owner)
		return header->handle_owner;
	return header->handle == LNET_NO_HANDLE ? LNET_NO_HANDLE : ends->incarnation;
}

static ALWAYS_INLINE void lnet_store_route(uint8_t *to, const struct lnet_ends *ends,
                                           const struct lnet_header *header)
{
	struct weft_process destination = lnet_destination(header);

	if (ends->piece_mark)
		destination.pid |= (uint32_t)header->privilege << LNET_PRIVILEGE_SHIFT;
	lnet_store_addresses(to, destination,
	                     header->source.value ? lnet_source(header) : ends->self);
}

/* Over the addresses of a message that is not routed, which are at @p to already. */
static ALWAYS_INLINE void lnet_encode(uint8_t *to, const struct lnet_ends *ends,
                                      const struct lnet_header *header)
{
	if (UNLIKELY(lnet_is_routed(header)))
		lnet_store_route(to, ends, header);
	if (UNLIKELY(header->piece))
		store_le32(to + LNET_AT_DESTINATION_PID,
		           load_le32(to + LNET_AT_DESTINATION_PID) | ends->piece_mark);
	store_le32(to + LNET_AT_TYPE, header->type);
	store_le32(to + LNET_AT_PAYLOAD_LENGTH, lnet_payload_length(header));
	store_le64(to + LNET_AT_HANDLE_OWNER, lnet_handle_owner(ends, header));
	store_le64(to + LNET_AT_HANDLE, header->handle);
	store_le64(to + LNET_AT_MATCH_BITS, header->type == LNET_REPLY ? 0 : header->match_bits);
	if (header->type == LNET_PUT) {
		store_le64(to + LNET_AT_PUT_USER_DATA, header->user_data);
		store_le32(to + LNET_AT_PUT_PORTAL, header->portal);
		store_le32(to + LNET_AT_PUT_OFFSET, header->offset);
		return;
	}
	memset(to + LNET_AT_GET_PORTAL, 0, LNET_HEADER_BYTES - LNET_AT_GET_PORTAL);
	if (header->type == LNET_GET) {
		store_le32(to + LNET_AT_GET_PORTAL, header->portal);
		store_le32(to + LNET_AT_GET_OFFSET, header->offset);
		store_le32(to + LNET_AT_GET_LENGTH, header->length);
		return;
	}
	if (header->type == LNET_ACK)
		store_le32(to + LNET_AT_ACK_LENGTH, header->length);
	store_le64(to + LNET_AT_ANSWER_START, header->user_data);
}

/* Take the addresses as those of a routed message. False if one of them names nobody. */
bool lnet_load_route(const uint8_t *from, struct lnet_header *header);

/*
 * NULL, or what the peer did wrong. @p stray: it is well-formed, but for a portal or a start that
 * is not here.
 */
const char *lnet_decode(const uint8_t *from, const struct lnet_ends *ends,
                        struct lnet_header *header, bool *stray);

#endif
