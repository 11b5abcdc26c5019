/* Keepalives, and what a TCP link makes of silence. As on other links, it is counted in ticks. */
#include <errno.h>

#include "engine/link/sock/state.h"

#define TICKS_PER_TIMEOUT 5U
#define LEAST_TIMEOUT_MS  100U
#define READ_OUT_MS       100U

static bool overdue(const struct bundle *bundle, uint32_t *ticks, bool waiting)
{
	*ticks = waiting ? *ticks + 1 : 0;
	return *ticks >= bundle->link->timeout_ms / bundle->tick_ms;
}

/* A weft peer's keepalives come on a lane that carries nothing else, so no stall hides them. */
static bool expects_to_hear(const struct bundle *bundle)
{
	const struct link *link = bundle->link;

	if (link->state != LINK_OPEN)
		return true;
	return hello_is_from_weft(&link->theirs) && !link->paused &&
	       (!bundle->stalled || bundle_find_lane(bundle, LANE_BULK_OUT));
}

/* A weft peer may do so while it is quiesced, and its keepalives vouch for it. */
static bool stopped_in_a_frame(struct bundle *bundle)
{
	for (uint32_t i = 0; i < bundle->lane_count; i++) {
		struct lane *lane = bundle->lanes[i];

		if (overdue(bundle, &lane->stuck_ticks,
		            lane->state == LANE_OPEN && !lane->stalled &&
		                    !list_linked(&lane->to_read) &&
		                    (lane->payload_left || buffered(&lane->in))))
			return !hello_is_from_weft(&bundle->link->theirs);
	}
	return false;
}

/* What is unread waits for another worker or a buffer, and not for the host to act. */
static bool is_being_read_out(const struct bundle *bundle)
{
	return bundle->stalled && !bundle->link->paused && !list_linked(&bundle->spool_wait);
}

/* On a busy worker, what has come may wait for its turn for longer than a tick. */
static bool has_unread(const struct bundle *bundle)
{
	for (uint32_t i = 0; i < bundle->lane_count; i++)
		if (list_linked(&bundle->lanes[i]->to_read))
			return true;
	return false;
}

static void send_keepalive(struct bundle *bundle)
{
	struct lane *lane = bundle_find_lane(bundle, LANE_BULK_IN);

	if (!lane)
		lane = bundle->lanes[0];
	/* The old version has none. */
	if (!lane->cookie_count && !lane->cookie && bundle->link->terms.version >= SOCK_VERSION)
		lane_owe(lane, FRAME_KEEPALIVE);
}

static void stop_reading_out(struct bundle *bundle)
{
	if (bundle->stalled && list_linked(&bundle->spool_wait))
		REACTOR_LOG(
			bundle->port->reactor, WEFT_LOG_WARNING,
			"%s has left, and there is no room for the rest of its PUTs that wait for "
			"an entry; raise lazy_max_bytes, or post entries sooner",
			ADDRESS_TEXT(inet_address_of(bundle->link->theirs.source.nid)));
	link_close(bundle->link, bundle->ending);
}

static void tick(struct timer *timer)
{
	struct link *link = CONTAINER_OF(timer, struct link, tick);
	struct bundle *bundle = link->bundle;
	const bool heard = link->heard || has_unread(bundle);

	link->heard = false;
	reactor_start_timer(link->worker->reactor, timer, bundle->tick_ms);
	if (bundle->ending) {
		if (!heard &&
		    (!is_being_read_out(bundle) || overdue(bundle, &link->silent_ticks, true)))
			stop_reading_out(bundle);
	} else if (overdue(bundle, &link->silent_ticks, !heard && expects_to_hear(bundle))) {
		link_close(link, -EHOSTDOWN);
	} else if (stopped_in_a_frame(bundle)) {
		link_violation(link, "it stopped in the middle of a message");
	} else if (overdue(bundle, &bundle->jammed_ticks,
	                   !link->paused && bundle->held - bundle->parked >= link->most_held)) {
		link_violation(link, "it keeps asking, and does not read the answers");
	} else if (link->state == LINK_OPEN) {
		send_keepalive(bundle);
	} else {
		bundle_check_binding(bundle);
	}
}

void bundle_start_ticking(struct bundle *bundle)
{
	struct link *link = bundle->link;
	const uint32_t theirs = link->theirs.timeout_ms ? link->theirs.timeout_ms : UINT32_MAX;
	/* Each side keeps its own timeout, and speaks often enough for the shorter. */
	const uint32_t shorter = MIN_OF(link->timeout_ms, MAX_OF(theirs, LEAST_TIMEOUT_MS));

	bundle->tick_ms = bundle->ending ? READ_OUT_MS : shorter / TICKS_PER_TIMEOUT;
	link->silent_ticks = 0;
	link->tick.fire = tick;
	reactor_start_timer(link->worker->reactor, &link->tick, bundle->tick_ms);
}
