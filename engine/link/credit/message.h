/* What a link sends and receives, apart from how it is encoded. */
#ifndef WEFT_LINK_CREDIT_MESSAGE_H
#define WEFT_LINK_CREDIT_MESSAGE_H

#include "engine/link/hello.h"

/* A PUT that came whole and wants no ACK. */
struct short_put {
	struct lnet_header header;
	const uint8_t *payload;
	uint8_t credits;
};

enum link_type {
	LINK_NOOP,
	LINK_IMMEDIATE, /* `header` and `payload` */
	LINK_PUT_REQ,   /* `header`, `cookie`; a `window` is an offer to read the source there */
	LINK_PUT_NAK,   /* `cookie`, `status`: refused, or the bytes that were read from an offer */
	LINK_PUT_ACK,   /* `cookie`, `sink_cookie`, `window` */
	LINK_PUT_DONE,  /* `cookie` (the sink's), `status` */
	LINK_GET_REQ,   /* `header`, `cookie`, `window` */
	LINK_GET_DONE,  /* `cookie`, `status` */
};

static inline bool link_type_has_header(enum link_type type)
{
	return type == LINK_IMMEDIATE || type == LINK_PUT_REQ || type == LINK_GET_REQ;
}

struct link_fragment {
	uint64_t addr;
	uint32_t length;
};

/* A peer's memory: fragments under one key. */
struct link_window {
	uint64_t key;
	const struct link_fragment *fragments;
	uint32_t count; /* zero: there is none */
	uint32_t length;
};

struct link_message {
	uint8_t type; /* enum link_type */
	uint8_t credits;
	bool stray; /* well-formed, but for another portal or start than any here */
	int32_t status;
	uint64_t cookie;
	uint64_t sink_cookie;
	const uint8_t *payload;
	struct link_window window;
	struct lnet_header header;
};

#endif
