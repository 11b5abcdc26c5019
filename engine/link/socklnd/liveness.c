/* Keepalives and timeouts of a TCP link, all driven by the link's periodic tick. */
#include <errno.h>

#include "engine/link/socklnd/socklnd.h"

#define LEAST_TIMEOUT_MS 100U
#define DRAIN_TICK_MS    100U

static bool overdue(const struct sock_link *link, uint32_t *ticks, bool waiting)
{
	*ticks = waiting ? *ticks + 1 : 0;
	return *ticks >= link->base.timeout_ms / link->tick_ms;
}

/*
 * Whether silence counts toward the peer timeout. If a link has both bulk connections, one of them
 * brings only a weft peer's keepalives, so those are read even while other connections stall.
 */
static bool expects_traffic(const struct sock_link *link)
{
	if (link->base.state != LINK_OPEN)
		return true;
	return hello_is_from_weft(&link->base.theirs) && !link->base.paused &&
	       (!link->stalled || (sock_link_find_conn(link, SOCK_CONN_BULK_IN) &&
	                           sock_link_find_conn(link, SOCK_CONN_BULK_OUT)));
}

/*
 * Whether a kernel peer has left a frame unfinished for the whole timeout. A weft peer may do that
 * while it is quiesced; its keepalives show that it is alive.
 */
static bool stopped_in_a_frame(struct sock_link *link)
{
	for (uint32_t i = 0; i < link->conn_count; i++) {
		struct sock_conn *conn = link->conns[i];

		if (overdue(link, &conn->stuck_ticks,
		            conn->state == SOCK_CONN_OPEN && !conn->stalled &&
		                    !list_linked(&conn->to_read) &&
		                    (conn->payload_left || buffered(&conn->in))))
			return !hello_is_from_weft(&link->base.theirs);
	}
	return false;
}

/*
 * Whether stalled input will be read without the application's help, because it waits only for
 * another worker or for a buffer.
 */
static bool is_draining(const struct sock_link *link)
{
	return link->stalled && !link->base.paused && !list_linked(&link->park_wait);
}

/* Whether input is waiting to be read. On a busy worker that can take longer than a tick. */
static bool has_unread(const struct sock_link *link)
{
	for (uint32_t i = 0; i < link->conn_count; i++)
		if (list_linked(&link->conns[i]->to_read))
			return true;
	return false;
}

static void send_keepalive(struct sock_link *link)
{
	struct sock_conn *conn = sock_link_find_conn(link, sock_keepalive_conn_type(link));

	if (!conn)
		conn = link->conns[0];
	/* Version 2 of the protocol has no keepalives. */
	if (!conn->cookie_count && !conn->cookie && link->base.terms.version >= SOCK_VERSION)
		sock_conn_queue_noop(conn, FRAME_KEEPALIVE);
}

static void end_drain(struct sock_link *link)
{
	if (link->stalled && list_linked(&link->park_wait))
		REACTOR_LOG(
			link->cq->reactor, WEFT_LOG_WARNING,
			"%s has left, and there is no room for the rest of its PUTs that wait for "
			"an entry; raise lazy_max_bytes, or post entries sooner",
			IP_TEXT(nid_ip(link->base.theirs.source.nid)));
	link_close(&link->base, link->ending);
}

void sock_link_tick(struct timer *timer)
{
	struct sock_link *link = CONTAINER_OF(timer, struct sock_link, base.tick);
	const bool rx_seen = link->base.rx_seen || has_unread(link);

	link->base.rx_seen = false;
	reactor_start_timer(link->base.worker->reactor, timer, link->tick_ms);
	if (link->ending) {
		if (!rx_seen &&
		    (!is_draining(link) || overdue(link, &link->base.silent_ticks, true)))
			end_drain(link);
	} else if (overdue(link, &link->base.silent_ticks, !rx_seen && expects_traffic(link))) {
		link_close(&link->base, -EHOSTDOWN);
	} else if (stopped_in_a_frame(link)) {
		link_violation(&link->base, "it stopped in the middle of a message");
	} else if (overdue(link, &link->full_ticks,
	                   !link->base.paused &&
	                           link->base.held - link->parked >= link->max_held)) {
		link_violation(&link->base,
		               "it keeps sending requests, and does not read the answers");
	} else if (link->base.state == LINK_OPEN) {
		send_keepalive(link);
	} else {
		sock_link_check_binding(link);
	}
}

void sock_link_restart_timer(struct sock_link *link)
{
	const uint32_t theirs = link->peer_timeout_ms ? link->peer_timeout_ms : UINT32_MAX;
	/*
	 * Each side applies its own timeout, and sends keepalives often enough for the shorter of
	 * the two.
	 */
	const uint32_t shorter = MIN_OF(link->base.timeout_ms, MAX_OF(theirs, LEAST_TIMEOUT_MS));

	link->tick_ms = link->ending ? DRAIN_TICK_MS : shorter / LINK_TICKS_PER_TIMEOUT;
	link->base.silent_ticks = 0;
	reactor_start_timer(link->base.worker->reactor, &link->base.tick, link->tick_ms);
}
