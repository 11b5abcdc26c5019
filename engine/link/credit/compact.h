/*
 * The compact encoding, weft's own. It is little-endian, and leaves out what the connection already
 * implies. An IMMEDIATE with 28 bytes of payload, or a rendezvous message with one fragment, is at
 * most 60 bytes. The numbers below are byte offsets.
 *
 *   all        0 link type, 1 LNet type and flags, 2 credits, 3 portal
 *   NOOP       1 is COMPACT_GOODBYE or zero; release 0.1.0 ignores it
 *   LNet       4 offset (ACK: length), 8 match bits, 16 user data (GET: length), 24 handle
 *   IMMEDIATE  32 payload
 *   PUT_REQ, GET_REQ   32 cookie, 40 length, 44 window (optional in a PUT_REQ)
 *   PUT_ACK            4 length, 8 cookie, 16 sink cookie, 24 window
 *   NAK and DONE       4 status, 8 cookie
 *   window     key, first address, then address and length of each further fragment
 *   routed     at the very end: the addresses as in LNet's header, then the handle's owner
 */
#ifndef WEFT_LINK_CREDIT_COMPACT_H
#define WEFT_LINK_CREDIT_COMPACT_H

#include "engine/link/credit/message.h"
#include "pmd/qp.h"

#define COMPACT_VERSION      1U
#define COMPACT_HEADER_BYTES 32U
#define COMPACT_PIECE        0x80U
#define COMPACT_ROUTED       0x40U
#define COMPACT_GOODBYE      0x01U
#define COMPACT_ROUTE_BYTES  32U

struct compact_header {
	uint8_t link_type;
	uint8_t lnet_type;
	uint8_t credits;
	uint8_t portal;
	uint32_t offset;
	uint64_t match_bits;
	uint64_t user_data;
	uint64_t handle;
};

#define COMPACT_LOAD(bits, from, field)                                                            \
	load_le##bits((from) + offsetof(struct compact_header, field))
#define COMPACT_STORE(bits, to, field, value)                                                      \
	store_le##bits((to) + offsetof(struct compact_header, field), value)

/*
 * Encode the first 32 bytes of a message that has an LNet header. Each field is stored by itself,
 * because copying a whole struct would stall on the stores that had just built it.
 */
static ALWAYS_INLINE void compact_encode_header(uint8_t *to, enum link_type type, uint8_t credits,
                                                const struct lnet_header *header)
{
	const uint32_t lnet_type = header->type | (header->piece ? COMPACT_PIECE : 0);

	store_le32(to, type | lnet_type << 8 | (uint32_t)credits << 16 |
	                       (uint32_t)header->portal << 24);
	COMPACT_STORE(32, to, offset, header->type == LNET_ACK ? header->length : header->offset);
	COMPACT_STORE(64, to, match_bits, header->match_bits);
	COMPACT_STORE(64, to, user_data,
	              header->type == LNET_GET ? header->length : header->user_data);
	COMPACT_STORE(64, to, handle, header->handle);
}

/* See codec_peek_put(). */
static ALWAYS_INLINE bool compact_peek_put(const uint8_t *from, uint32_t length,
                                           struct lnet_header *header, uint8_t *credits)
{
	if (length < COMPACT_HEADER_BYTES)
		return false;

	const uint32_t start = load_le32(from);

	header->match_bits = COMPACT_LOAD(64, from, match_bits);
	header->user_data = COMPACT_LOAD(64, from, user_data);
	header->offset = COMPACT_LOAD(32, from, offset);
	header->length = length - COMPACT_HEADER_BYTES;
	header->portal = (uint8_t)(start >> 24);
	*credits = (uint8_t)(start >> 16);
	/* Check the link type, the LNet type and the portal's range with one comparison. */
	return (start & (0xffffU | ~(WEFT_PORTALS - 1) << 24)) ==
	               (LNET_PUT << 8 | LINK_IMMEDIATE) &&
	       COMPACT_LOAD(64, from, handle) == LNET_NO_HANDLE;
}

/* Append the addresses of a routed message. @p length is the message's length without them. */
void compact_encode_route(uint8_t *message, uint32_t length, const struct lnet_ends *ends,
                          const struct lnet_header *header);

/* The encoded length of @p message, without the addresses of a routed one. */
uint32_t compact_size(const struct link_message *message);
/* Encode @p message, without the addresses of a routed one. */
void compact_encode(uint8_t *to, const struct link_message *message);

/*
 * Decode a message, or return false if it is malformed. A window's fragments are copied to
 * @p fragments; a payload stays where it is.
 */
bool compact_decode(const uint8_t *from, uint32_t length, struct link_message *message,
                    struct link_fragment fragments[LINK_MAX_FRAGMENTS]);

/* These implement link_ops.encode_hello() and link_ops.decode_hello(). */
struct qp_private compact_encode_hello(const struct link_hello *hello);
bool compact_decode_hello(const struct qp_private *from, struct link_hello *hello);

#endif
