/* Answering pings and taking pushes. The host hears of neither. */
#include <errno.h>
#include <stdlib.h>

#include "engine/discovery/discovery.h"

/* A peer holds its traffic back for up to twice its own timeout, and does not ask again before. */
#define PATIENCE_MS (2 * LONGEST_PEER_TIMEOUT_MS)

struct push {
	struct peer_update update;
	struct ni_report status;
	struct rx *rx;
	uint8_t block[];
};

static void end(struct rx *rx)
{
	timer_stop(&rx->timer);
	free(rx->buffer);
	link_release(&rx->xfer);
}

/* Without memory. A neighbour's traffic waits for the answer, and a new connection comes sooner. */
static void give_up(struct rx *rx)
{
	struct weft_worker *worker = rx->conn->worker;

	worker->stats.dropped++;
	REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "no memory to answer %s; free some",
	            PROCESS_TEXT(rx_source(rx)));
	if (!lnet_is_routed(&rx->xfer.header))
		link_close(&rx->conn->link, -ENOBUFS);
	end(rx);
}

static void on_answered(struct xfer *xfer)
{
	end(CONTAINER_OF(xfer, struct rx, xfer));
}

static void answer_ping(struct rx *rx)
{
	const struct lnet_header *header = &rx->xfer.header;
	const struct link *link = &rx->conn->link;
	const bool routed = lnet_is_routed(header);
	struct ping ping =
		ping_of_this_engine(rx->conn->worker, !routed && hello_is_from_weft(&link->theirs));
	uint32_t length;
	uint32_t offset;

	ping_add_rail(&ping, routed ? header->destination : link->ours.source.nid, true);
	length = ping_encode(rx->buffer, &ping);
	offset = MIN_OF(header->offset, length);
	rx_transfer(
		rx,
		span_of((uint8_t *)rx->buffer + offset, MIN_OF(header->length, length - offset)),
		PATIENCE_MS, on_answered);
}

/* The peer's traffic follows the ACK, so by then every worker must know its name. */
static void acknowledge(struct peer_update *update)
{
	struct rx *rx = CONTAINER_OF(update, struct push, update)->rx;

	if (update->lost) {
		give_up(rx);
	} else if (rx->xfer.header.handle == LNET_NO_HANDLE) {
		end(rx);
	} else {
		free(rx->buffer);
		rx_acknowledge(rx, rx->xfer.moved);
	}
}

static void learn_nids(struct ni_report *status)
{
	peer_update_from_ping(status->origin, status->sender, status->incarnation,
	                      &CONTAINER_OF(status, struct push, status)->update, acknowledge);
}

static void on_pushed(struct xfer *xfer)
{
	struct rx *rx = CONTAINER_OF(xfer, struct rx, xfer);
	const struct weft_process sender = rx_source(rx);
	const bool routed = lnet_is_routed(&xfer->header);
	struct push *push = rx->buffer;

	timer_stop(&rx->timer);
	push->rx = rx;
	push->update = (struct peer_update){
		.acked_sequence = rx->conn->acked_sequence,
		.pushed = true,
		.privileged = routed ? !(xfer->header.privilege & LNET_FROM_UNPRIVILEGED)
	                             : rx->conn->privileged};
	push->status =
		(struct ni_report){.ping = &push->update.ping,
	                           .sender = sender,
	                           .incarnation = routed ? 0 : xfer->link->theirs.incarnation,
	                           .origin = rx->conn->worker,
	                           .done = learn_nids};
	if (xfer->status)
		end(rx);
	else if (!ping_decode(push->block, xfer->moved, sender.nid, &push->update.ping))
		acknowledge(&push->update);
	else if (routed)
		learn_nids(&push->status);
	else
		ni_report_broadcast(&push->status);
}

void responder_take(struct rx *rx)
{
	const bool get = rx->xfer.header.type == LNET_GET;
	const uint32_t length = MIN_OF(rx->xfer.header.length, WEFT_PING_BYTES);

	if (drain_take(rx))
		return;
	/* Zeroed, since the peer may report bytes that it has not written. */
	rx->buffer = calloc(1, get ? PING_OWN_MAXIMUM : sizeof(struct push) + length);
	if (!rx->buffer) {
		link_decline(&rx->xfer, 0);
		give_up(rx);
	} else if (get)
		answer_ping(rx);
	else
		rx_transfer(rx, span_of(((struct push *)rx->buffer)->block, length), PATIENCE_MS,
		            on_pushed);
}
