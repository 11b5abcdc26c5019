/* What a link sends and receives, apart from how it is encoded. */
#ifndef WEFT_LINK_MESSAGE_H
#define WEFT_LINK_MESSAGE_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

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

#define LINK_MAX_FRAGMENTS 257U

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

/* Why a listener refuses a connection. The numbers are o2iblnd's. */
enum link_reject {
	LINK_ACCEPTED,
	REJECT_RACE,
	REJECT_NO_RESOURCES,
	REJECT_FATAL,
	REJECT_VERSION,
	REJECT_STALE,
	REJECT_FRAGMENTS,
	REJECT_DEPTH,
	REJECT_SERVICE,
	REJECT_EARLY,
	REJECT_RESERVED = 0x40, /* weft's own: a privileged process has that NID and PID */
	/* What a TCP listener may have meant by hanging up. */
	REJECT_HUNG_UP = 0x80,
	REJECT_HIGH_PORT,
};

enum link_encoding {
	ENCODING_COMPACT,
	ENCODING_O2IB,
	ENCODING_SOCK,
};

/* What the two sides of a connection must agree on. */
struct link_terms {
	uint16_t version;
	uint16_t depth;
	uint16_t fragments;
};

enum link_hello_type {
	HELLO_REQUEST = 1,
	HELLO_ACCEPT,
	HELLO_REJECT,
};

/* The private data of a connection request and of its answer. */
struct link_hello {
	uint8_t type;     /* enum link_hello_type */
	uint8_t reason;   /* enum link_reject */
	uint8_t encoding; /* enum link_encoding */
	bool checksum;    /* this side adds one to what it sends */
	struct link_terms terms;
	uint32_t max_message;
	struct weft_process source;
	struct weft_nid target;
	uint64_t incarnation;
	uint64_t target_incarnation; /* in a request, zero or the last one known */
	/* On TCP. */
	uint8_t lane; /* enum lane_type, from this side's point of view */
	bool swapped;
	uint32_t bundle; /* the same for all the lanes of a link that weft dials */
	uint32_t timeout_ms;
};

#endif
