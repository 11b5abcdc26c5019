/* Answering pings and taking pushes. The host hears of neither. */
#include <errno.h>
#include <stdlib.h>

#include "engine/core/arrival.h"
#include "engine/core/farewell.h"
#include "engine/core/identity.h"
#include "engine/core/options.h"
#include "engine/core/peer_status.h"

/* A peer holds its traffic back for up to twice its own timeout, and does not ask again before. */
#define PATIENCE_MS (2 * LONGEST_PEER_TIMEOUT_MS)

struct push {
	struct news news;
	struct peer_status status;
	struct arrival *arrival;
	uint8_t block[];
};

static void end(struct arrival *arrival)
{
	timer_stop(&arrival->timer);
	free(arrival->buffer);
	link_release(&arrival->xfer);
}

/* Without memory. A neighbour's traffic waits for the answer, and a new connection comes sooner. */
static void give_up(struct arrival *arrival)
{
	struct weft_worker *worker = arrival->conn->worker;

	worker->stats.dropped++;
	REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "no memory to answer %s; free some",
	            PROCESS_TEXT(arrival_source(arrival)));
	if (!lnet_is_routed(&arrival->xfer.header))
		link_close(&arrival->conn->link, -ENOBUFS);
	end(arrival);
}

static void on_answered(struct xfer *xfer)
{
	end(CONTAINER_OF(xfer, struct arrival, xfer));
}

static void answer_ping(struct arrival *arrival)
{
	const struct lnet_header *header = &arrival->xfer.header;
	const struct link *link = &arrival->conn->link;
	const bool routed = lnet_is_routed(header);
	struct ping ping =
		ping_of_engine(arrival->conn->worker, !routed && hello_is_from_weft(&link->theirs));
	uint32_t length;
	uint32_t offset;

	ping_add_rail(&ping, routed ? header->destination : link->ours.source.nid, true);
	length = ping_encode(arrival->buffer, &ping);
	offset = MIN_OF(header->offset, length);
	arrival_move(arrival,
	             span_of((uint8_t *)arrival->buffer + offset,
	                     MIN_OF(header->length, length - offset)),
	             PATIENCE_MS, on_answered);
}

/* The peer's traffic follows the ACK, so by then every worker must know its name. */
static void acknowledge(struct news *news)
{
	struct arrival *arrival = CONTAINER_OF(news, struct push, news)->arrival;

	if (news->lost) {
		give_up(arrival);
	} else if (arrival->xfer.header.handle == LNET_NO_HANDLE) {
		end(arrival);
	} else {
		free(arrival->buffer);
		arrival_acknowledge(arrival, arrival->xfer.moved);
	}
}

static void learn_nids(struct peer_status *status)
{
	identity_learn(status->origin, status->sender, status->incarnation,
	               &CONTAINER_OF(status, struct push, status)->news, acknowledge);
}

static void on_pushed(struct xfer *xfer)
{
	struct arrival *arrival = CONTAINER_OF(xfer, struct arrival, xfer);
	const struct weft_process sender = arrival_source(arrival);
	const bool routed = lnet_is_routed(&xfer->header);
	struct push *push = arrival->buffer;

	timer_stop(&arrival->timer);
	push->arrival = arrival;
	push->news = (struct news){
		.heard = arrival->conn->heard,
		.pushed = true,
		.privileged = routed ? !(xfer->header.privilege & LNET_FROM_UNPRIVILEGED)
	                             : arrival->conn->privileged};
	push->status =
		(struct peer_status){.ping = &push->news.ping,
	                             .sender = sender,
	                             .incarnation = routed ? 0 : xfer->link->theirs.incarnation,
	                             .origin = arrival->conn->worker,
	                             .done = learn_nids};
	if (xfer->status)
		end(arrival);
	else if (!ping_decode(push->block, xfer->moved, sender.nid, &push->news.ping))
		acknowledge(&push->news);
	else if (routed)
		learn_nids(&push->status);
	else
		peer_status_spread(&push->status);
}

void responder_take(struct arrival *arrival)
{
	const bool get = arrival->xfer.header.type == LNET_GET;
	const uint32_t length = MIN_OF(arrival->xfer.header.length, WEFT_PING_BYTES);

	/* A router must not answer that it is cut off from the network that the ping came by. */
	reach_heard(arrival->conn);
	if (farewell_take(arrival))
		return;
	/* Zeroed, since the peer may report bytes that it has not written. */
	arrival->buffer = calloc(1, get ? PING_OWN_MAXIMUM : sizeof(struct push) + length);
	if (!arrival->buffer) {
		link_decline(&arrival->xfer, 0);
		give_up(arrival);
	} else if (get)
		answer_ping(arrival);
	else
		arrival_move(arrival, span_of(((struct push *)arrival->buffer)->block, length),
		             PATIENCE_MS, on_pushed);
}
