#include "engine/link/sock/wire.h"

#include <assert.h>

#include "engine/link/hello.h"

#define ACCEPTOR_MAGIC   0xacce7100U
#define ACCEPTOR_VERSION 1U
#define HELLO_MAGIC      0x45726963U
#define LANE_REFUSED     UINT32_MAX

/* Kernels ignore the receiver's PID and incarnation, so weft nodes say more there. */
enum hello_offset {
	AT_MAGIC = 0,
	AT_VERSION = 4,
	AT_SENDER = 8,
	AT_RECEIVER = 16,
	AT_SENDER_PID = 24,
	AT_REASON = 28,
	AT_INCARNATION = 32,
	AT_BUNDLE = 40,
	AT_TIMEOUT = 44,
	AT_LANE = 48,
	AT_ADDRESS_COUNT = 52,
};

static_assert(HELLO_BYTES <= QP_PRIVATE_MAX, "a hello passes as private data");

static bool starts_with(const uint8_t *from, uint32_t magic, bool *swapped)
{
	*swapped = load_le32(from) != magic;
	return load32(from, *swapped) == magic;
}

void acceptor_encode(uint8_t *to, struct weft_nid target)
{
	store_le32(to + AT_MAGIC, ACCEPTOR_MAGIC);
	store_le32(to + AT_VERSION, ACCEPTOR_VERSION);
	store_le64(to + 8, target.value);
}

enum greeting acceptor_decode(const uint8_t *from, uint32_t length, struct weft_nid *target)
{
	bool swapped;

	if (length < AT_VERSION)
		return GREETING_SHORT;
	/* A later acceptor protocol would start with the hello's magic. */
	if (!starts_with(from, ACCEPTOR_MAGIC, &swapped))
		return starts_with(from, HELLO_MAGIC, &swapped) ? GREETING_OTHER_VERSION
		                                                : GREETING_FOREIGN;
	if (length >= AT_SENDER && load32(from + AT_VERSION, swapped) != ACCEPTOR_VERSION)
		return GREETING_OTHER_VERSION;
	if (length < ACCEPTOR_BYTES)
		return GREETING_SHORT;
	target->value = load64(from + 8, swapped);
	return GREETING_WHOLE;
}

enum greeting sock_measure_hello(const uint8_t *from, uint32_t length, uint32_t *whole)
{
	uint32_t version;
	uint32_t addresses;
	bool swapped;

	*whole = HELLO_BYTES;
	if (length < AT_SENDER)
		return GREETING_SHORT;
	if (!starts_with(from, HELLO_MAGIC, &swapped))
		return GREETING_FOREIGN;
	version = load32(from + AT_VERSION, swapped);
	if (version < SOCK_OLD_VERSION || version > SOCK_VERSION)
		return GREETING_OTHER_VERSION;
	if (length < HELLO_BYTES)
		return GREETING_SHORT;
	addresses = load32(from + AT_ADDRESS_COUNT, swapped);
	if (addresses > HELLO_MAX_TRAILER / sizeof(uint32_t))
		return GREETING_FOREIGN;
	*whole += addresses * (uint32_t)sizeof(uint32_t);
	return length < *whole ? GREETING_SHORT : GREETING_WHOLE;
}

struct qp_private sock_encode_hello(const struct link_hello *hello)
{
	struct qp_private encoded = {.length = HELLO_BYTES};
	uint8_t *to = encoded.bytes;

	store_le32(to + AT_MAGIC, HELLO_MAGIC);
	store_le32(to + AT_VERSION, hello->terms.version);
	store_le64(to + AT_SENDER, hello->source.nid.value);
	store_le64(to + AT_RECEIVER, hello->target.value);
	store_le32(to + AT_SENDER_PID, hello->source.pid);
	store_le32(to + AT_REASON, hello->reason);
	store_le64(to + AT_INCARNATION, hello->incarnation);
	store_le32(to + AT_BUNDLE, hello->bundle);
	store_le32(to + AT_TIMEOUT, hello->timeout_ms);
	store_le32(to + AT_LANE, hello->type == HELLO_REJECT ? LANE_REFUSED : hello->lane);
	return encoded;
}

/* The two bulk types are each other's mirror image. */
static uint8_t seen_from_here(uint32_t lane)
{
	return (uint8_t)(lane >= LANE_BULK_IN ? LANE_BULK_IN + LANE_BULK_OUT - lane : lane);
}

bool sock_decode_hello(const struct qp_private *from, struct link_hello *hello)
{
	const uint8_t *bytes = from->bytes;
	bool swapped;
	const bool known = starts_with(bytes, HELLO_MAGIC, &swapped);
	const uint32_t lane = load32(bytes + AT_LANE, swapped);

	/* A stream has neither credits nor fragments to agree on. */
	*hello = (struct link_hello){
		.type = lane == LANE_REFUSED ? HELLO_REJECT : HELLO_REQUEST,
		.reason = lane == LANE_REFUSED ? REJECT_RACE : LINK_ACCEPTED,
		.encoding = ENCODING_SOCK,
		.lane = seen_from_here(lane),
		.swapped = swapped,
		.terms = {(uint16_t)load32(bytes + AT_VERSION, swapped), LINK_MIN_DEPTH, 1},
		.source = {{load64(bytes + AT_SENDER, swapped)},
	                   load32(bytes + AT_SENDER_PID, swapped),
	                   0},
		.target = {load64(bytes + AT_RECEIVER, swapped)},
		.incarnation = load64(bytes + AT_INCARNATION, swapped)};
	if (hello_is_from_weft(hello)) {
		hello->bundle = load_le32(bytes + AT_BUNDLE);
		hello->timeout_ms = load_le32(bytes + AT_TIMEOUT);
		if (hello->reason && bytes[AT_REASON])
			hello->reason = bytes[AT_REASON];
	}
	return known && (lane <= LANE_BULK_OUT || lane == LANE_REFUSED);
}

bool sock_take_as_answer(const struct link_hello *request, struct link_hello *answer)
{
	if (answer->terms.version != request->terms.version) {
		answer->type = HELLO_REJECT;
		answer->reason = REJECT_VERSION;
	}
	if (answer->type == HELLO_REJECT)
		return true;
	answer->type = HELLO_ACCEPT;
	return answer->source.nid.value == request->target.value &&
	       answer->source.pid == WEFT_PID_LISTENER && answer->lane == request->lane &&
	       answer->incarnation != 0;
}
