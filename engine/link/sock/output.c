/* Writing a lane: short frames are gathered for one system call, and long payloads go from where
 * they are. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/sock/state.h"

static bool has_queued(const struct lane *lane)
{
	return !list_empty(&lane->answers) || !list_empty(&lane->requests);
}

bool lane_has_output(const struct lane *lane)
{
	return buffered(&lane->out) || lane->unsent.length || lane->cookie_count ||
	       has_queued(lane);
}

static void schedule(struct lane *lane)
{
	if (!lane->blocked && lane->state == LANE_OPEN)
		list_enlist(&lane->bundle->port->to_write, &lane->to_write);
}

void lane_owe(struct lane *lane, uint64_t cookie)
{
	lane->cookies[lane->cookie_count++] = cookie;
	schedule(lane);
}

static struct lane *next_bulk_lane(struct bundle *bundle)
{
	for (uint32_t i = 0; i < bundle->lane_count; i++) {
		struct lane *lane = bundle->lanes[bundle->next_bulk++ % bundle->lane_count];

		if (lane->type == LANE_BULK_OUT && lane->state == LANE_OPEN)
			return lane;
	}
	return NULL;
}

/* A receiver takes any frame on any lane, so a missing type is no obstacle. */
static struct lane *lane_for(struct bundle *bundle, uint32_t payload)
{
	struct lane *lane =
		FRAME_HEADER_BYTES + payload >= FRAME_BULK_BYTES ? next_bulk_lane(bundle) : NULL;

	if (!lane)
		lane = bundle_find_lane(bundle, LANE_CONTROL);
	return lane ? lane : bundle->lanes[0];
}

static uint8_t *reserve(struct lane *lane, uint32_t length)
{
	struct lane_buffer *out = &lane->out;

	if (!buffered(out))
		out->start = out->end = 0;
	if (length > LANE_BUFFER_BYTES - out->end)
		return NULL;
	out->end += length;
	return out->bytes + out->end - length;
}

/* The header, and @p payload with it. False if there is no room. */
static bool append(struct lane *lane, const struct lnet_header *header, const struct span *payload)
{
	const struct lnet_ends *ends = &lane->bundle->link->codec.lnet;
	uint8_t *to = reserve(lane, FRAME_HEADER_BYTES + payload->length);

	if (!to)
		return false;
	frame_encode(to, FRAME_LNET, 0);
	lnet_store_addresses(to + FRAME_BYTES, ends->peer, ends->self);
	lnet_encode(to + FRAME_BYTES, ends, header);
	span_read(to + FRAME_HEADER_BYTES, payload);
	LINK_COUNT(lane->bundle->link, messages_sent, 1);
	LINK_COUNT(lane->bundle->link, bytes_sent, lnet_payload_length(header));
	return true;
}

static bool may_send(const struct bundle *bundle)
{
	return link_running(bundle->link) && !bundle->ending;
}

/* Behind a full socket a message waits its turn, where it can still be called "never sent". */
static bool is_clear(const struct lane *lane)
{
	return may_send(lane->bundle) && !lane->blocked && !lane->unsent.length &&
	       !has_queued(lane);
}

bool sock_try_send(struct link *link, const struct lnet_header *header, const struct span *payload)
{
	struct lane *lane = lane_for(link->bundle, payload->length);

	if (payload->length > EAGER_BYTES || !is_clear(lane))
		return false;
	if (UNLIKELY(!append(lane, header, payload))) {
		lane_write(lane);
		if (!is_clear(lane) || !append(lane, header, payload))
			return false;
	}
	schedule(lane);
	return true;
}

static struct span payload_of(const struct xfer *xfer)
{
	return lnet_has_payload(&xfer->header) ? xfer->span : span_of(NULL, 0);
}

static void finish(struct xfer *xfer)
{
	xfer->sent = true;
	xfer->moved = lnet_payload_length(&xfer->header);
	xfer->waiting = 0;
	xfer->lane = NULL;
	xfer_settle(xfer);
}

void sock_send(struct link *link, struct xfer *xfer)
{
	const struct span payload = payload_of(xfer);

	xfer_begin(link, xfer);
	xfer->role = XFER_OUTGOING;
	xfer->lane = NULL;
	if (link->state == LINK_CLOSED) {
		xfer_fail(xfer, link->failure);
		xfer_settle(xfer);
	} else if (sock_try_send(link, &xfer->header, &payload)) {
		finish(xfer);
	} else {
		struct lane *lane = lane_for(link->bundle, payload.length);

		LINK_COUNT(link, credit_stalls, lane->blocked);
		xfer_enqueue(xfer,
		             lnet_is_answer(&xfer->header) ? &lane->answers : &lane->requests);
		schedule(lane);
	}
}

uint32_t sock_count_queued(const struct link *link, uint32_t most)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < link->bundle->lane_count; i++)
		count += list_count(&link->bundle->lanes[i]->answers, most) +
		         list_count(&link->bundle->lanes[i]->requests, most);
	return count;
}

static void gather_noops(struct lane *lane)
{
	uint8_t *to = reserve(lane, lane->cookie_count * FRAME_BYTES);

	if (!to)
		return;
	for (uint32_t i = 0; i < lane->cookie_count; i++, to += FRAME_BYTES)
		frame_encode(to, FRAME_NOOP, lane->cookies[i]);
	lane->bundle->link->worker->stats->noops_sent += lane->cookie_count;
	lane->cookie_count = 0;
	bundle_resume(lane->bundle);
}

/* Up to the first long payload. */
static void gather(struct lane *lane)
{
	const struct span nothing = span_of(NULL, 0);

	if (UNLIKELY(lane->cookie_count) && !lane->unsent.length)
		gather_noops(lane);
	while (has_queued(lane) && may_send(lane->bundle) && !lane->unsent.length) {
		struct list *queue = list_empty(&lane->answers) ? &lane->requests : &lane->answers;
		struct xfer *xfer = LIST_FIRST_OF(queue, struct xfer, turn);
		const struct span payload = payload_of(xfer);
		const bool eager = payload.length <= EAGER_BYTES;

		if (!append(lane, &xfer->header, eager ? &payload : &nothing))
			return;
		xfer_dequeue(xfer);
		if (eager) {
			finish(xfer);
			continue;
		}
		xfer->waiting = WAIT_ANSWER;
		xfer->lane = lane;
		lane->outgoing = xfer;
		lane->unsent = payload;
	}
}

static void count_sent(struct lane *lane, uint32_t bytes)
{
	const uint32_t gathered = MIN_OF(bytes, buffered(&lane->out));
	struct xfer *xfer = lane->outgoing;

	lane->out.start += gathered;
	if (bytes == gathered)
		return;
	span_advance(&lane->unsent, bytes - gathered);
	if (lane->unsent.length)
		return;
	free(lane->orphan);
	lane->orphan = NULL;
	lane->outgoing = NULL;
	if (xfer)
		finish(xfer);
}

/* One system call. Returns the bytes sent, or zero if the lane can do no more now. */
static uint32_t send_some(struct lane *lane)
{
	struct iovec parts[1 + LANE_PARTS];
	uint32_t count = buffered(&lane->out) > 0;
	size_t offered = 0;
	ssize_t sent;

	parts[0] = (struct iovec){lane->out.bytes + lane->out.start, buffered(&lane->out)};
	if (lane->unsent.length && !lane->bundle->link->paused)
		count += lane_list_parts(lane->unsent, LANE_BYTES_PER_TURN, parts + count);
	if (!count)
		return 0;
	for (uint32_t i = 0; i < count; i++)
		offered += parts[i].iov_len;
	sent = tcp_send(lane->fd, parts, count);
	if (sent < 0) {
		bundle_end(lane->bundle, (int)sent);
		return 0;
	}
	lane->blocked = (size_t)sent < offered;
	count_sent(lane, (uint32_t)sent);
	return lane->blocked ? 0 : (uint32_t)sent;
}

void lane_write(struct lane *lane)
{
	uint32_t total = 0;

	while (lane->state == LANE_OPEN && !lane->bundle->ending && lane_has_output(lane)) {
		uint32_t sent;

		if (total >= LANE_BYTES_PER_TURN) {
			schedule(lane);
			break;
		}
		gather(lane);
		sent = send_some(lane);
		if (!sent)
			break;
		total += sent;
	}
	lane_watch(lane);
}

void lane_drop_outgoing(struct lane *lane)
{
	struct xfer *xfer = lane->outgoing;

	if (!xfer)
		return;
	xfer->sent = buffered(&lane->out) < FRAME_HEADER_BYTES;
	xfer->lane = NULL;
	lane->outgoing = NULL;
	lane->unsent = span_of(NULL, 0);
	if (!xfer->sent)
		lane->out.end -= FRAME_HEADER_BYTES;
}

void lane_abort_outgoing(struct lane *lane)
{
	const struct xfer *xfer = lane->outgoing;
	const struct span rest = lane->unsent;

	lane_drop_outgoing(lane);
	if (!xfer->sent || lane->state != LANE_OPEN)
		return;
	lane->orphan = malloc(rest.length);
	if (!lane->orphan) {
		link_close(lane->bundle->link, -ECONNABORTED);
		return;
	}
	span_read(lane->orphan, &rest);
	lane->unsent = span_of(lane->orphan, rest.length);
}
