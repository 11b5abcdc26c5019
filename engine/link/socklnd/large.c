/*
 * LNet's header with large NIDs. After its two NIDs it is the same as the classic header, so these
 * functions convert it and leave the rest to lnet_encode() and lnet_decode().
 */
#include "engine/link/socklnd/wire.h"

#define CLASSIC_NIDS_BYTES LNET_AT_DESTINATION_PID

struct large_names large_names_of(struct weft_nid destination, struct weft_nid source)
{
	struct large_names names;

	names.ports = large_nid_store(names.nids, destination);
	names.ports |= (uint32_t)large_nid_store(names.nids + LARGE_NID_BYTES, source) << 16;
	return names;
}

void frame_encode_large(uint8_t *frame, const struct large_names *usual,
                        const struct lnet_ends *ends, const struct lnet_header *header)
{
	uint8_t *const classic = frame + FRAME_LARGE_HEADER_BYTES - LNET_HEADER_BYTES;
	const struct large_names names =
		lnet_is_routed(header)
			? large_names_of(header->destination,
	                                 header->source.value ? header->source : ends->self.nid)
			: *usual;

	lnet_store_addresses(classic, ends->peer, ends->self);
	lnet_encode(classic, ends, header);
	memcpy(frame + FRAME_BYTES, names.nids, sizeof(names.nids));
	store_le32(frame + FRAME_AT_PORTS, names.ports);
}

const char *frame_decode_large(const uint8_t *frame, const struct large_names *usual,
                               const struct lnet_ends *ends, struct lnet_header *header,
                               bool *stray)
{
	const uint8_t *nids = frame + FRAME_BYTES;
	/* Only a weft peer has a piece mark. From a kernel, this field is a checksum. */
	const uint32_t ports = ends->piece_mark ? load_le32(frame + FRAME_AT_PORTS) : 0;
	const bool is_usual =
		ports == usual->ports && memcmp(nids, usual->nids, sizeof(usual->nids)) == 0;
	uint8_t classic[LNET_HEADER_BYTES];

	store_le64(classic + LNET_AT_DESTINATION,
	           is_usual ? ends->self.nid.value : large_nid_load(nids, (uint16_t)ports).value);
	store_le64(classic + LNET_AT_SOURCE,
	           is_usual
	                   ? ends->peer.nid.value
	                   : large_nid_load(nids + LARGE_NID_BYTES, (uint16_t)(ports >> 16)).value);
	memcpy(classic + CLASSIC_NIDS_BYTES, nids + sizeof(usual->nids),
	       LNET_HEADER_BYTES - CLASSIC_NIDS_BYTES);
	return lnet_decode(classic, ends, header, stray);
}
