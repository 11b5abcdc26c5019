/* The choice between the encodings. Nothing else in the link knows which one it speaks. */
#ifndef WEFT_LINK_CREDIT_CODEC_H
#define WEFT_LINK_CREDIT_CODEC_H

#include "engine/link/credit/compact.h"
#include "engine/link/credit/o2ib.h"

struct codec {
	uint32_t header_bytes; /* before an IMMEDIATE's payload */
	bool is_o2ib;
	bool checksum;
	/* Known once the link is open. */
	struct o2ib_ends o2ib;
	struct lnet_ends lnet;
};

static inline struct codec codec_for(bool is_o2ib, bool checksum)
{
	return (struct codec){.header_bytes = is_o2ib ? O2IB_HEADER_BYTES : COMPACT_HEADER_BYTES,
	                      .is_o2ib = is_o2ib,
	                      .checksum = is_o2ib && checksum};
}

/* What a message grows by, for addresses that the compact encoding otherwise leaves out. */
static inline uint32_t codec_route_bytes(const struct codec *codec,
                                         const struct lnet_header *header)
{
	return UNLIKELY(lnet_is_routed(header)) && !codec->is_o2ib ? COMPACT_ROUTE_BYTES : 0;
}

static inline uint32_t codec_size(const struct codec *codec, const struct link_message *message)
{
	return codec->is_o2ib ? o2ib_size(message)
	                      : compact_size(message) + codec_route_bytes(codec, &message->header);
}

static inline void codec_encode(const struct codec *codec, uint8_t *to,
                                const struct link_message *message)
{
	if (codec->is_o2ib) {
		o2ib_encode(to, &codec->o2ib, message);
		return;
	}
	compact_encode(to, message);
	if (UNLIKELY(lnet_is_routed(&message->header)))
		compact_encode_route(to, compact_size(message), &codec->lnet, &message->header);
}

/* All but the payload of an IMMEDIATE that is @p length bytes long. */
static ALWAYS_INLINE void codec_encode_immediate(const struct codec *codec, uint8_t *to,
                                                 uint8_t credits, uint32_t length,
                                                 const struct lnet_header *header)
{
	if (codec->is_o2ib)
		o2ib_encode_header(to, &codec->o2ib, LINK_IMMEDIATE, credits, length, header);
	else
		compact_encode_header(to, LINK_IMMEDIATE, credits, header);
}

/* Last of all, for every message. */
static ALWAYS_INLINE void codec_seal(const struct codec *codec, uint8_t *message, uint32_t length)
{
	if (UNLIKELY(codec->checksum))
		o2ib_add_checksum(message, length);
}

/* NULL, or what the peer did wrong. */
static inline const char *codec_decode(const struct codec *codec, const uint8_t *from,
                                       uint32_t length, struct link_message *message,
                                       struct link_fragment fragments[LINK_MAX_FRAGMENTS])
{
	if (codec->is_o2ib)
		return o2ib_decode(&codec->o2ib, from, length, message, fragments);
	return compact_decode(from, length, message, fragments) ? NULL
	                                                        : "it sent a malformed message";
}

/* False for anything but the plainest PUT, which is no verdict: codec_decode() gives that. */
static ALWAYS_INLINE bool codec_peek_put(const struct codec *codec, const uint8_t *from,
                                         uint32_t length, struct short_put *put)
{
	return codec->is_o2ib ? o2ib_peek_put(&codec->o2ib, from, length, put)
	                      : compact_peek_put(from, length, put);
}

#endif
