/*
 * The compact encoding, for peers on one host: native byte order, and nothing that the connection
 * already says. A header with 28 bytes of payload, or any rendezvous message, is 60 bytes.
 *
 *   all        0 link type, 1 LNet type and piece flag, 2 credits, 3 portal
 *   LNet       4 offset (ACK: length), 8 match bits, 16 user data (GET: length), 24 handle
 *   IMMEDIATE  32 payload
 *   PUT_REQ, GET_REQ   32 cookie, 40 length, 44 window (optional in a PUT_REQ)
 *   PUT_ACK            4 length, 8 cookie, 16 sink cookie, 24 window
 *   NAK and DONE       4 status, 8 cookie
 *   window     key, first address, then address and length of each further fragment
 */
#ifndef WEFT_LINK_COMPACT_H
#define WEFT_LINK_COMPACT_H

#include "engine/link/message.h"
#include "pmd/qp.h"

#define COMPACT_VERSION      1U
#define COMPACT_HEADER_BYTES 32U
#define COMPACT_PIECE        0x80U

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

#define COMPACT_STORE(to, field, value)                                                            \
	memcpy((to) + offsetof(struct compact_header, field),                                      \
	       &(__typeof__(((struct compact_header *)NULL)->field)){value},                       \
	       sizeof(((struct compact_header *)NULL)->field))

/* Field by field: a copy of the whole would wait for the stores that built it. */
static ALWAYS_INLINE void compact_encode_header(uint8_t *to, enum link_type type, uint8_t credits,
                                                const struct lnet_header *header)
{
	COMPACT_STORE(to, link_type, (uint8_t)type);
	COMPACT_STORE(to, lnet_type, (uint8_t)(header->type | (header->piece ? COMPACT_PIECE : 0)));
	COMPACT_STORE(to, credits, credits);
	COMPACT_STORE(to, portal, header->portal);
	COMPACT_STORE(to, offset, header->type == LNET_ACK ? header->length : header->offset);
	COMPACT_STORE(to, match_bits, header->match_bits);
	COMPACT_STORE(to, user_data, header->type == LNET_GET ? header->length : header->user_data);
	COMPACT_STORE(to, handle, header->handle);
}

/* Whether @p length bytes are a well-formed IMMEDIATE. Reads each byte once. */
static ALWAYS_INLINE bool compact_decode_immediate(const uint8_t *from, uint32_t length,
                                                   struct lnet_header *header, uint8_t *credits)
{
	struct compact_header raw;

	if (length < COMPACT_HEADER_BYTES)
		return false;
	memcpy(&raw, from, sizeof(raw));
	READ_ONCE_BARRIER();
	*credits = raw.credits;
	*header = (struct lnet_header){.match_bits = raw.match_bits,
	                               .user_data = raw.user_data,
	                               .handle = raw.handle,
	                               .offset = raw.offset,
	                               .length = length - COMPACT_HEADER_BYTES,
	                               .type = raw.lnet_type & (uint8_t)~COMPACT_PIECE,
	                               .portal = raw.portal,
	                               .piece = raw.lnet_type & COMPACT_PIECE};
	if (raw.link_type != LINK_IMMEDIATE || raw.portal >= WEFT_PORTALS)
		return false;
	if (LIKELY(lnet_has_payload(header)))
		return true;
	header->length = header->type == LNET_ACK ? raw.offset : (uint32_t)raw.user_data;
	header->user_data = 0;
	return header->type <= LNET_REPLY && length == COMPACT_HEADER_BYTES &&
	       header->length <= WEFT_MAX_MESSAGE;
}

uint32_t compact_size(const struct link_message *message);
void compact_encode(uint8_t *to, const struct link_message *message);

/* False if it is malformed. A window's fragments go to @p fragments; a payload stays in place. */
bool compact_decode(const uint8_t *from, uint32_t length, struct link_message *message,
                    struct link_fragment fragments[LINK_MAX_FRAGMENTS]);

struct qp_private compact_encode_hello(const struct link_hello *hello);
bool compact_decode_hello(const struct qp_private *from, struct link_hello *hello);

#endif
