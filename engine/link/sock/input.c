/* Reading a lane: short frames out of its buffer, and long payloads straight into their sinks. */
#include "engine/link/sock/state.h"

enum appetite {
	SATED,  /* for now: it has stalled, closed or had its turn */
	HUNGRY, /* for more bytes */
	GOING,
};

static enum appetite stall(struct lane *lane)
{
	lane->stalled = lane->bundle->stalled = true;
	return SATED;
}

void bundle_resume(struct bundle *bundle)
{
	if (LIKELY(!bundle->stalled))
		return;
	bundle->stalled = false;
	for (uint32_t i = 0; i < bundle->lane_count; i++) {
		struct lane *lane = bundle->lanes[i];

		if (lane->stalled && lane->state == LANE_OPEN)
			list_enlist(&bundle->port->to_read, &lane->to_read);
		lane->stalled = false;
	}
}

void lane_aim(struct lane *lane, struct xfer *xfer, struct span sink)
{
	lane->incoming = xfer;
	lane->sink = sink;
	lane->undecided = false;
	bundle_resume(lane->bundle);
}

static void return_cookie(struct lane *lane)
{
	if (UNLIKELY(lane->cookie))
		lane_owe(lane, lane->cookie);
	lane->cookie = 0;
}

static enum appetite take_payload(struct lane *lane)
{
	const uint32_t bytes = MIN_OF(buffered(&lane->in), lane->payload_left);
	uint32_t wanted;

	if (lane->undecided && !lane_spool(lane))
		return stall(lane);
	wanted = MIN_OF(bytes, lane->sink.length);
	span_copy(lane->sink, span_of(lane->in.bytes + lane->in.start, wanted));
	span_advance(&lane->sink, wanted);
	lane->in.start += bytes;
	lane->payload_left -= bytes;
	if (lane->payload_left)
		return HUNGRY;
	lane->in_payload = false;
	return_cookie(lane);
	lane_finish_incoming(lane);
	return GOING;
}

static void begin_payload(struct lane *lane, const struct lnet_header *header, bool stray)
{
	struct xfer *xfer = stray ? NULL : sock_hold(lane->bundle->link, header, NULL);

	lane->in_payload = true;
	lane->payload_left = header->length;
	lane->incoming = xfer;
	lane->sink = span_of(NULL, 0);
	lane->undecided = xfer;
	if (!xfer)
		return;
	xfer->role = XFER_RENDEZVOUS;
	xfer->lane = lane;
	link_on_rendezvous(xfer);
}

static enum appetite take_message(struct lane *lane, const uint8_t *frame)
{
	struct bundle *bundle = lane->bundle;
	struct link *link = bundle->link;
	struct lnet_header header;
	bool stray;
	const char *fault = lnet_decode(frame + FRAME_BYTES, &link->codec.lnet, &header, &stray);
	const uint32_t payload = lnet_payload_length(&header);
	const uint32_t length = FRAME_HEADER_BYTES + (payload > EAGER_BYTES ? 0 : payload);

	if (UNLIKELY(fault)) {
		link_violation(link, fault);
		return SATED;
	}
	lane->bulky = payload > EAGER_BYTES;
	if (buffered(&lane->in) < length)
		return HUNGRY;
	if (UNLIKELY(!bundle_can_hold(bundle) || lane->cookie_count == LANE_COOKIES))
		return stall(lane);
	lane->in.start += length;
	lane->cookie = load64(frame + FRAME_AT_REQUEST, lane->swapped);
	bundle->port->quota--;
	bundle->jammed_ticks = 0;
	link->heard = true;
	LINK_COUNT(link, messages_received, 1);
	LINK_COUNT(link, bytes_received, payload);
	link->worker->stats->dropped += stray;
	if (lane->bulky) {
		begin_payload(lane, &header, stray);
		return GOING;
	}
	return_cookie(lane);
	if (LIKELY(!stray))
		link_on_immediate(link, &header, frame + FRAME_HEADER_BYTES);
	return GOING;
}

static enum appetite take_frame(struct lane *lane)
{
	const uint8_t *frame = lane->in.bytes + lane->in.start;
	const uint32_t length = buffered(&lane->in);
	uint32_t type;

	if (length < sizeof(type))
		return HUNGRY;
	type = load32(frame + FRAME_AT_TYPE, lane->swapped);
	if (UNLIKELY(type != FRAME_LNET && type != FRAME_NOOP)) {
		link_violation(lane->bundle->link, "it sent a frame of an unknown type");
		return SATED;
	}
	if (length < (type == FRAME_LNET ? FRAME_HEADER_BYTES : FRAME_BYTES))
		return HUNGRY;
	if (type == FRAME_NOOP) {
		lane->in.start += FRAME_BYTES;
		return GOING;
	}
	if (LIKELY(lane->bundle->port->quota))
		return take_message(lane, frame);
	list_enlist(&lane->bundle->port->to_read, &lane->to_read);
	return SATED;
}

static enum appetite digest(struct lane *lane)
{
	enum appetite appetite = GOING;

	while (appetite == GOING) {
		if (UNLIKELY(lane->state != LANE_OPEN))
			return SATED;
		if (UNLIKELY(!link_running(lane->bundle->link)))
			return stall(lane);
		appetite = lane->in_payload ? take_payload(lane) : take_frame(lane);
	}
	return appetite;
}

/* The sink comes first, and the buffer takes what follows it. Returns the number of parts. */
static uint32_t list_room(struct lane *lane, struct iovec parts[LANE_PARTS + 1], size_t *room)
{
	struct lane_buffer *in = &lane->in;
	const uint32_t count = lane_list_parts(lane->sink, LANE_BYTES_PER_TURN, parts);
	const uint32_t skipped = lane->payload_left - lane->sink.length;

	*room = 0;
	for (uint32_t i = 0; i < count; i++)
		*room += parts[i].iov_len;
	if (*room < lane->sink.length)
		return count;
	if (buffered(in))
		memmove(in->bytes, in->bytes + in->start, buffered(in));
	in->end -= in->start;
	in->start = 0;
	parts[count] = (struct iovec){
		in->bytes + in->end,
		MIN_OF(lane->bulky ? skipped + FRAME_HEADER_BYTES : LANE_BUFFER_BYTES,
	               LANE_BUFFER_BYTES) -
			in->end};
	*room += parts[count].iov_len;
	return count + 1;
}

/* Returns the bytes read. @p more: the socket may have further ones. */
static uint32_t fill(struct lane *lane, bool *more)
{
	struct iovec parts[LANE_PARTS + 1];
	size_t room;
	const uint32_t count = list_room(lane, parts, &room);
	const ssize_t received = tcp_receive(lane->fd, parts, count);
	uint32_t placed;

	*more = (size_t)received == room;
	if (UNLIKELY(received < 0)) {
		/* Nothing above has heard of the frame that the stream ended in. */
		lane->bundle->link->worker->stats->dropped += buffered(&lane->in) > 0;
		bundle_lane_ended(lane, (int)received);
	}
	if (received <= 0)
		return 0;
	placed = MIN_OF((uint32_t)received, lane->sink.length);
	span_advance(&lane->sink, placed);
	lane->payload_left -= placed;
	lane->in.end += (uint32_t)received - placed;
	lane->stuck_ticks = 0;
	lane->bundle->link->heard = true;
	return (uint32_t)received;
}

bool lane_read(struct lane *lane)
{
	const uint32_t quota = lane->bundle->port->quota;
	uint32_t total = 0;
	bool more = true;

	while (digest(lane) == HUNGRY && more && total < LANE_BYTES_PER_TURN)
		total += fill(lane, &more);
	if (UNLIKELY((!lane->watched && !lane->spun_on) || lane->blocked) && !lane->stalled)
		lane_watch(lane);
	return total || quota != lane->bundle->port->quota;
}
