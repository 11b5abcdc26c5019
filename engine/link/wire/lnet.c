/* Decoding and checking LNet's message header. */
#include "engine/link/wire/lnet.h"

/* Decode the fields that depend on the message type. Returns the portal, not yet checked. */
static uint32_t decode_operation(const uint8_t *from, struct lnet_header *header)
{
	if (header->type != LNET_REPLY)
		header->match_bits = load_le64(from + LNET_AT_MATCH_BITS);
	switch (header->type) {
	case LNET_PUT:
		header->user_data = load_le64(from + LNET_AT_PUT_USER_DATA);
		header->offset = load_le32(from + LNET_AT_PUT_OFFSET);
		return load_le32(from + LNET_AT_PUT_PORTAL);
	case LNET_GET:
		header->offset = load_le32(from + LNET_AT_GET_OFFSET);
		header->length = load_le32(from + LNET_AT_GET_LENGTH);
		return load_le32(from + LNET_AT_GET_PORTAL);
	case LNET_ACK:
		header->length = load_le32(from + LNET_AT_ACK_LENGTH);
		return 0;
	default:
		return 0;
	}
}

bool lnet_load_route(const uint8_t *from, struct lnet_header *header)
{
	const uint32_t pid = load_le32(from + LNET_AT_DESTINATION_PID);

	header->destination.value = load_le64(from + LNET_AT_DESTINATION);
	header->source.value = load_le64(from + LNET_AT_SOURCE);
	header->destination_pid = pid & ~(LNET_PIECE | LNET_PRIVILEGE_BITS);
	header->privilege = (uint8_t)((pid & LNET_PRIVILEGE_BITS) >> LNET_PRIVILEGE_SHIFT);
	header->source_pid = load_le32(from + LNET_AT_SOURCE_PID);
	return header->destination.value && header->source.value;
}

static const char *decode_addresses(const uint8_t *from, const struct lnet_ends *ends,
                                    struct lnet_header *header, bool *stray)
{
	const uint64_t self = ends->self.nid.value;
	const uint64_t destination = load_le64(from + LNET_AT_DESTINATION);

	header->piece = load_le32(from + LNET_AT_DESTINATION_PID) & ends->piece_mark;
	if (LIKELY(destination == self &&
	           load_le64(from + LNET_AT_SOURCE) == ends->peer.nid.value)) {
		*stray |= lnet_is_answer(header) && header->handle_owner != ends->incarnation;
		return NULL;
	}
	/* A destination on the local network is never routed through this node. */
	if (destination != self &&
	    nid_net((struct weft_nid){destination}) == nid_net(ends->self.nid))
		return "it sent a message that is for another node";
	if (lnet_is_answer(header))
		header->user_data = load_le64(from + LNET_AT_ANSWER_START);
	*stray |= !lnet_load_route(from, header);
	return NULL;
}

const char *lnet_decode(const uint8_t *from, const struct lnet_ends *ends,
                        struct lnet_header *header, bool *stray)
{
	const uint32_t type = load_le32(from + LNET_AT_TYPE);
	uint32_t portal;

	*header = (struct lnet_header){.type = (uint8_t)type,
	                               .length = load_le32(from + LNET_AT_PAYLOAD_LENGTH),
	                               .handle_owner = load_le64(from + LNET_AT_HANDLE_OWNER),
	                               .handle = load_le64(from + LNET_AT_HANDLE)};
	if (type > LNET_REPLY)
		return "it sent an LNet message of a wrong type";
	if (header->length && !lnet_has_payload(header))
		return "it sent a payload with an ACK or a GET";
	portal = decode_operation(from, header);
	if (header->length > WEFT_MAX_MESSAGE)
		return "it sent an LNet message of more than 1 MiB";
	header->portal = (uint8_t)(portal % WEFT_PORTALS);
	*stray = portal >= WEFT_PORTALS;
	return decode_addresses(from, ends, header, stray);
}
