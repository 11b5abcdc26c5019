/*
 * o2iblnd's encoding, byte for byte. The message header may come in either byte order, and weft
 * sends little-endian; the LNet header inside it is always little-endian.
 */
#ifndef WEFT_LINK_CREDIT_O2IB_H
#define WEFT_LINK_CREDIT_O2IB_H

#include <assert.h>

#include "engine/link/credit/message.h"
#include "pmd/qp.h"

#define O2IB_MAGIC       0x0be91b91U
#define O2IB_VERSION     0x12U
#define O2IB_OLD_VERSION 0x11U
#define O2IB_OLD_DEPTH   8U
#define O2IB_MAX_MESSAGE 4096U

enum o2ib_type {
	O2IB_CONNREQ = 0xc0,
	O2IB_CONNACK,
	O2IB_NOOP = 0xd0, /* the other types follow, in the order of enum link_type */
};

/* Byte offsets of the fields, from the start of a message. */
enum o2ib_offset {
	O2IB_AT_MAGIC = 0,
	O2IB_AT_VERSION = 4,
	O2IB_AT_TYPE = 6,
	O2IB_AT_CREDITS = 7,
	O2IB_AT_LENGTH = 8,
	O2IB_AT_CHECKSUM = 12,
	O2IB_AT_SENDER = 16,
	O2IB_AT_SENDER_INCARNATION = 24,
	O2IB_AT_RECEIVER = 32,
	O2IB_AT_RECEIVER_INCARNATION = 40,
	O2IB_AT_BODY = 48,
	O2IB_AFTER_ADDRESSES = O2IB_AT_BODY + LNET_AT_TYPE,
	O2IB_HEADER_BYTES = O2IB_AT_BODY + LNET_HEADER_BYTES,
};

/* Templates of the first bytes of a connection's messages, which are mostly constant. */
struct o2ib_ends {
	uint8_t outgoing[O2IB_AFTER_ADDRESSES];
	uint8_t incoming[O2IB_AFTER_ADDRESSES];
	uint64_t short_start; /* the first word of an incoming IMMEDIATE, without its credits */
	struct lnet_ends lnet;
};

/* Build the templates from the two hellos of a completed handshake. */
void o2ib_ends_init(struct o2ib_ends *ends, const struct link_hello *ours,
                    const struct link_hello *theirs, uint16_t version);

/* Copy @p fixed_bytes of the template, and fill in the type, the credits and the length. */
static ALWAYS_INLINE void o2ib_encode_start(uint8_t *to, const struct o2ib_ends *ends,
                                            uint32_t fixed_bytes, enum link_type type,
                                            uint8_t credits, uint32_t length)
{
	memcpy(to, ends->outgoing, fixed_bytes);
	store_le16(to + O2IB_AT_TYPE, (uint16_t)((O2IB_NOOP + type) | (uint32_t)credits << 8));
	store_le32(to + O2IB_AT_LENGTH, length);
}

/* Encode the o2iblnd header and the LNet header of a message that is @p length bytes long. */
static ALWAYS_INLINE void o2ib_encode_header(uint8_t *to, const struct o2ib_ends *ends,
                                             enum link_type type, uint8_t credits, uint32_t length,
                                             const struct lnet_header *header)
{
	o2ib_encode_start(to, ends, O2IB_AFTER_ADDRESSES, type, credits, length);
	lnet_encode(to + O2IB_AT_BODY, &ends->lnet, header);
}

/* Whether a message has the NIDs, PIDs and incarnations of the `incoming` template. */
static ALWAYS_INLINE bool o2ib_has_addresses(const struct o2ib_ends *ends, const uint8_t *from)
{
	typedef uint64_t chunk __attribute__((vector_size(16), aligned(1), may_alias));
	const chunk *theirs = (const chunk *)(from + O2IB_AT_SENDER);
	const chunk *wanted = (const chunk *)(ends->incoming + O2IB_AT_SENDER);
	const chunk differs =
		(theirs[0] ^ wanted[0]) | (theirs[1] ^ wanted[1]) | (theirs[2] ^ wanted[2]);
	const uint32_t pids = O2IB_AT_BODY + LNET_AT_DESTINATION_PID;

	static_assert(O2IB_AT_SENDER + 3 * sizeof(chunk) + 8 == O2IB_AFTER_ADDRESSES, "no gap");
	return !(differs[0] | differs[1]) &&
	       load_le64(from + pids) == load_le64(ends->incoming + pids);
}

/* See codec_peek_put(). */
static ALWAYS_INLINE bool o2ib_peek_put(const struct o2ib_ends *ends, const uint8_t *from,
                                        uint32_t length, struct lnet_header *header,
                                        uint8_t *credits)
{
	const uint32_t payload = length - O2IB_HEADER_BYTES;

	if (payload > O2IB_MAX_MESSAGE - O2IB_HEADER_BYTES)
		return false;

	const uint64_t start = load_le64(from);
	const uint8_t *lnet = from + O2IB_AT_BODY;
	const uint32_t portal = load_le32(lnet + LNET_AT_PUT_PORTAL);

	/* The length's word also holds the checksum, which must be absent. */
	if (start << 8 != ends->short_start || portal >= WEFT_PORTALS ||
	    load_le64(from + O2IB_AT_LENGTH) != length || !o2ib_has_addresses(ends, from) ||
	    load_le32(lnet + LNET_AT_TYPE) != LNET_PUT ||
	    load_le32(lnet + LNET_AT_PAYLOAD_LENGTH) != payload ||
	    load_le64(lnet + LNET_AT_HANDLE) != LNET_NO_HANDLE)
		return false;
	header->match_bits = load_le64(lnet + LNET_AT_MATCH_BITS);
	header->user_data = load_le64(lnet + LNET_AT_PUT_USER_DATA);
	header->offset = load_le32(lnet + LNET_AT_PUT_OFFSET);
	header->length = payload;
	header->portal = (uint8_t)portal;
	*credits = (uint8_t)(start >> 56);
	return true;
}

/* The encoded length of @p message. */
uint32_t o2ib_size(const struct link_message *message);
/* Encode @p message into the o2ib_size() bytes at @p to. */
void o2ib_encode(uint8_t *to, const struct o2ib_ends *ends, const struct link_message *message);
/* Compute the checksum of a complete message, and store it in the message's header. */
void o2ib_add_checksum(uint8_t *message, uint32_t length);

/*
 * Decode a message. Returns NULL, or a description of the peer's protocol violation. A window's
 * fragments are copied to @p fragments; a payload stays where it is.
 */
const char *o2ib_decode(const struct o2ib_ends *ends, const uint8_t *from, uint32_t length,
                        struct link_message *message,
                        struct link_fragment fragments[LINK_MAX_FRAGMENTS]);

/*
 * A received message whose fields are read in its sender's byte order. `length` is the one in its
 * header.
 */
struct o2ib_reader {
	const uint8_t *bytes;
	uint32_t length;
	bool swapped;
};

/* Set up @p reader. Returns NULL, or what is wrong with the magic number, length or checksum. */
const char *o2ib_open(struct o2ib_reader *reader, const uint8_t *from, uint32_t length);

#define DEFINE_READ(bits)                                                                          \
	static inline uint##bits##_t o2ib_read##bits(const struct o2ib_reader *reader,             \
	                                             uint32_t at)                                  \
	{                                                                                          \
		return load##bits(reader->bytes + at, reader->swapped);                            \
	}

DEFINE_READ(16)
DEFINE_READ(32)
DEFINE_READ(64)

/* These implement link_ops.encode_hello() and link_ops.decode_hello(). */
struct qp_private o2ib_encode_hello(const struct link_hello *hello);
bool o2ib_decode_hello(const struct qp_private *from, struct link_hello *hello);

#endif
