/* LNet's message header as o2iblnd and socklnd carry it: always little-endian. */
#ifndef WEFT_LINK_WIRE_LNET_H
#define WEFT_LINK_WIRE_LNET_H

#include <string.h>

#include <weft/weft.h>

#include "base/compiler.h"
#include "engine/link/wire/bytes.h"

enum lnet_type {
	LNET_ACK,
	LNET_PUT,
	LNET_GET,
	LNET_REPLY,
};

/* LNet keeps the top four bits of a PID for flags. */
#define PID_BITS 0x0fffffffU

#define LNET_NO_HANDLE UINT64_MAX /* a PUT that wants no ACK */

/* What weft nodes tell each other of a message, beside LNet's header. */
enum lnet_privilege {
	LNET_FROM_UNPRIVILEGED = 1U << 0, /* routed, and its source has shown no privileged port */
	LNET_TO_PRIVILEGED = 1U << 1,     /* WEFT_OP_PRIVILEGED */
};

struct lnet_header {
	uint64_t match_bits;
	/*
	 * A PUT's is the sender's own. In an answer that a weft node sends through a router, it is
	 * the time at which that node started, which the node puts into the request when it takes
	 * it.
	 */
	uint64_t user_data;
	uint64_t handle; /* names the initiator's operation; an answer echoes it */
	/* o2iblnd's handles have a second word, for the initiator's start. Zero: this side's. */
	uint64_t handle_owner;
	uint32_t offset;
	uint32_t length; /* of the payload; a GET's is of its sink, an ACK's of what was accepted */
	uint8_t type;    /* enum lnet_type */
	uint8_t portal;
	bool piece;        /* of a transfer that is longer than one message */
	uint8_t privilege; /* enum lnet_privilege */
	/* Only for a message that passes a router. A zero source is the sending end of the link. */
	uint32_t destination_pid;
	struct weft_nid destination;
	struct weft_nid source;
	uint32_t source_pid;
};

static inline bool lnet_has_payload(const struct lnet_header *header)
{
	return header->type == LNET_PUT || header->type == LNET_REPLY;
}

static inline uint32_t lnet_payload_length(const struct lnet_header *header)
{
	return lnet_has_payload(header) ? header->length : 0;
}

static inline bool lnet_is_answer(const struct lnet_header *header)
{
	return header->type == LNET_ACK || header->type == LNET_REPLY;
}

static inline bool lnet_is_routed(const struct lnet_header *header)
{
	return header->destination.value;
}

static inline struct weft_process lnet_destination(const struct lnet_header *header)
{
	return (struct weft_process){.nid = header->destination, .pid = header->destination_pid};
}

static inline struct weft_process lnet_source(const struct lnet_header *header)
{
	return (struct weft_process){.nid = header->source, .pid = header->source_pid};
}

/* The ACK of a PUT, or the REPLY to a GET. It goes back the way that the request came. */
static inline struct lnet_header lnet_answer(const struct lnet_header *request, uint32_t length)
{
	const bool put = request->type == LNET_PUT;

	return (struct lnet_header){.type = put ? LNET_ACK : LNET_REPLY,
	                            .handle = request->handle,
	                            .handle_owner = request->handle_owner,
	                            .match_bits = put ? request->match_bits : 0,
	                            .user_data = lnet_is_routed(request) ? request->user_data : 0,
	                            .length = length,
	                            .destination = request->source,
	                            .destination_pid = request->source_pid,
	                            .source = request->destination,
	                            .source_pid = request->destination_pid};
}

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
