/* The messages of the credit link in decoded form. The types and their names are o2iblnd's. */
#ifndef WEFT_LINK_CREDIT_MESSAGE_H
#define WEFT_LINK_CREDIT_MESSAGE_H

#include "engine/link/link.h"

/* The comments name the fields of struct link_message that each type uses. */
enum link_type {
	LINK_NOOP,      /* `goodbye` */
	LINK_IMMEDIATE, /* `header` and `payload` */
	LINK_PUT_REQ,   /* `header`, `cookie`, and a `window` if the source may be read */
	LINK_PUT_NAK,   /* `cookie`, `status`: an errno, or the bytes read from the source */
	LINK_PUT_ACK,   /* `cookie`, `sink_cookie`, `window` */
	LINK_PUT_DONE,  /* `cookie` (the PUT_ACK's sink_cookie), `status` */
	LINK_GET_REQ,   /* `header`, `cookie`, `window` */
	LINK_GET_DONE,  /* `cookie`, `status` */
};

/* Whether a message of this type contains an LNet header. */
static inline bool link_type_has_header(enum link_type type)
{
	return type == LINK_IMMEDIATE || type == LINK_PUT_REQ || type == LINK_GET_REQ;
}

struct link_fragment {
	uint64_t addr;
	uint32_t length;
};

/* Memory that the sender of a message has exposed: a list of fragments under one key. */
struct link_window {
	uint64_t key;
	const struct link_fragment *fragments;
	uint32_t count; /* zero if the message has no window */
	uint32_t length;
};

struct link_message {
	uint8_t type; /* enum link_type */
	uint8_t credits;
	bool stray;   /* the message is valid but must be dropped: see lnet_decode() */
	bool goodbye; /* the sender is a weft node that is about to exit */
	int32_t status;
	uint64_t cookie;
	uint64_t sink_cookie;
	struct link_window window;
	union {
		struct link_rx rx; /* the same two fields, as the engine takes them */
		struct {
			struct lnet_header header;
			const uint8_t *payload;
		};
	};
};

#endif
