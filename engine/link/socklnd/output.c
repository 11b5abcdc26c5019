/*
 * Writing a connection. Short frames are gathered in its buffer to share one system call, and long
 * payloads are sent straight from their source.
 */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/socklnd/socklnd.h"

static bool has_queued(const struct sock_conn *conn)
{
	return !list_empty(&conn->answers) || !list_empty(&conn->requests);
}

bool sock_conn_has_output(const struct sock_conn *conn)
{
	return buffered(&conn->out) || conn->unsent.length || conn->cookie_count ||
	       has_queued(conn);
}

static void schedule(struct sock_conn *conn)
{
	if (!conn->blocked && conn->state == SOCK_CONN_OPEN)
		list_enlist(&conn->link->cq->to_write, &conn->to_write);
}

void sock_conn_queue_noop(struct sock_conn *conn, uint64_t cookie)
{
	conn->cookies[conn->cookie_count++] = cookie;
	schedule(conn);
}

void sock_conn_say_goodbye(struct sock_conn *conn)
{
	uint8_t frame[FRAME_BYTES];

	if (conn->state != SOCK_CONN_OPEN || buffered(&conn->out) || conn->unsent.length)
		return;
	frame_encode(frame, FRAME_NOOP, FRAME_GOODBYE);
	(void)tcp_send(conn->fd, &(struct iovec){frame, sizeof(frame)}, 1);
}

static struct sock_conn *next_bulk_conn(struct sock_link *link)
{
	for (uint32_t i = 0; i < link->conn_count; i++) {
		struct sock_conn *conn = link->conns[link->next_bulk++ % link->conn_count];

		if (conn->type == sock_data_conn_type(link) && conn->state == SOCK_CONN_OPEN)
			return conn;
	}
	return NULL;
}

/*
 * Choose the connection for a frame. Peers accept any frame on any connection, so another one will
 * do if the right type is missing. Between weft nodes, an eager payload stays on the control
 * connection with the short frames that usually answer it, which saves a separate TCP ACK.
 */
static struct sock_conn *select_conn(struct sock_link *link, uint32_t payload)
{
	const bool is_bulk = hello_is_from_weft(&link->base.theirs)
	                             ? payload > SOCK_EAGER_BYTES
	                             : FRAME_HEADER_BYTES + payload >= FRAME_BULK_BYTES;
	struct sock_conn *conn = is_bulk ? next_bulk_conn(link) : NULL;

	if (!conn)
		conn = sock_link_find_conn(link, SOCK_CONN_CONTROL);
	return conn ? conn : link->conns[0];
}

static uint8_t *reserve(struct sock_conn *conn, uint32_t length)
{
	struct sock_buffer *out = &conn->out;

	if (!buffered(out))
		out->start = out->end = 0;
	if (length > SOCK_BUFFER_BYTES - out->end)
		return NULL;
	out->end += length;
	return out->bytes + out->end - length;
}

/* Append a frame header and @p payload to the output buffer. Returns false if there is no room. */
static bool append(struct sock_conn *conn, const struct lnet_header *header,
                   const struct span *payload)
{
	const struct sock_link *link = conn->link;
	const uint32_t header_bytes = sock_header_bytes(link, header);
	uint8_t *to = reserve(conn, header_bytes + payload->length);

	if (!to)
		return false;
	if (header_bytes == FRAME_HEADER_BYTES) {
		frame_encode(to, FRAME_LNET, 0);
		lnet_store_addresses(to + FRAME_BYTES, link->ends.peer, link->ends.self);
		lnet_encode(to + FRAME_BYTES, &link->ends, header);
	} else {
		frame_encode(to, link->is_large ? FRAME_LNET : FRAME_LNET_LARGE, 0);
		frame_encode_large(to, &link->names_out, &link->ends, header);
	}
	span_read(to + header_bytes, payload);
	LINK_COUNT(&conn->link->base, messages_sent, 1);
	LINK_COUNT(&conn->link->base, bytes_sent, lnet_payload_length(header));
	return true;
}

static bool may_send(const struct sock_link *link)
{
	return link_running(&link->base) && !link->ending;
}

/*
 * Whether a new message may go straight into the output buffer. While the socket is full, messages
 * are queued instead, so that a failure can still report them as never sent.
 */
static bool can_append(const struct sock_conn *conn)
{
	return may_send(conn->link) && !conn->blocked && !conn->unsent.length && !has_queued(conn);
}

/* Copy a short message to the connection's output buffer, if that is possible now. */
static bool try_send_on(struct sock_conn *conn, const struct lnet_header *header,
                        const struct span *payload)
{
	if (payload->length > SOCK_EAGER_BYTES || !can_append(conn))
		return false;
	if (UNLIKELY(!append(conn, header, payload))) {
		sock_conn_write(conn);
		if (!can_append(conn) || !append(conn, header, payload))
			return false;
	}
	schedule(conn);
	return true;
}

bool sock_try_send(struct link *base, const struct lnet_header *header, const struct span *payload)
{
	return try_send_on(select_conn(sock_link_of(base), payload->length), header, payload);
}

uint32_t sock_send_puts(struct link *base, const struct weft_op *puts, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct lnet_header header = link_put_header(&puts[i]);
		const struct span payload = span_of(puts[i].addr, header.length);

		if (!sock_try_send(base, &header, &payload))
			return i;
	}
	return count;
}

static void finish(struct xfer *xfer)
{
	xfer->sent = true;
	xfer->moved = lnet_payload_length(&xfer->header);
	sock_xfer_of(xfer)->conn = NULL;
	xfer_complete(xfer);
}

void sock_send(struct link *base, struct xfer *xfer)
{
	const struct span *payload = xfer_payload(xfer);
	struct sock_conn *conn;

	xfer_begin(base, xfer);
	xfer->role = XFER_OUTGOING;
	sock_xfer_of(xfer)->conn = NULL;
	if (base->state == LINK_CLOSED) {
		xfer_fail(xfer, base->failure);
		xfer_complete(xfer);
		return;
	}
	conn = select_conn(sock_link_of(base), payload->length);
	if (try_send_on(conn, &xfer->header, payload)) {
		finish(xfer);
	} else {
		LINK_COUNT(base, credit_stalls, conn->blocked);
		xfer_enqueue(xfer,
		             lnet_is_answer(&xfer->header) ? &conn->answers : &conn->requests);
		schedule(conn);
	}
}

struct link_status sock_status(const struct link *base, uint32_t most)
{
	const struct sock_link *link = sock_link_of(base);
	struct link_status status = {0};

	for (uint32_t i = 0; i < link->conn_count; i++)
		status.queued += list_count(&link->conns[i]->answers, most) +
		                 list_count(&link->conns[i]->requests, most);
	return status;
}

static void gather_noops(struct sock_conn *conn)
{
	uint8_t *to = reserve(conn, conn->cookie_count * FRAME_BYTES);

	if (!to)
		return;
	for (uint32_t i = 0; i < conn->cookie_count; i++, to += FRAME_BYTES)
		frame_encode(to, FRAME_NOOP, conn->cookies[i]);
	conn->link->base.worker->stats->noops_sent += conn->cookie_count;
	conn->cookie_count = 0;
	sock_link_resume(conn->link);
}

/* Move queued messages into the output buffer, up to and including the first long one's header. */
static void gather(struct sock_conn *conn)
{
	const struct span nothing = span_of(NULL, 0);

	if (UNLIKELY(conn->cookie_count) && !conn->unsent.length)
		gather_noops(conn);
	while (has_queued(conn) && may_send(conn->link) && !conn->unsent.length) {
		struct list *queue = list_empty(&conn->answers) ? &conn->requests : &conn->answers;
		struct xfer *xfer = LIST_FIRST_OF(queue, struct xfer, queue_node);
		const struct span *payload = xfer_payload(xfer);
		/* A payload that has a system call to itself gains nothing from a copy. */
		const bool is_alone = !buffered(&conn->out) && xfer->queue_node.next == queue;
		const bool copied =
			payload->length <= (is_alone ? SOCK_EAGER_BYTES : SOCK_COPY_BYTES);

		if (!append(conn, &xfer->header, copied ? payload : &nothing))
			return;
		xfer_dequeue(xfer);
		if (copied) {
			finish(xfer);
			continue;
		}
		xfer->waiting = XFER_WAIT_PEER;
		sock_xfer_of(xfer)->conn = conn;
		conn->outgoing = xfer;
		conn->unsent = *payload;
	}
}

static void count_sent(struct sock_conn *conn, uint32_t bytes)
{
	const uint32_t gathered = MIN_OF(bytes, buffered(&conn->out));
	struct xfer *xfer = conn->outgoing;

	conn->out.start += gathered;
	if (bytes == gathered)
		return;
	span_advance(&conn->unsent, bytes - gathered);
	if (conn->unsent.length)
		return;
	free(conn->aborted_payload);
	conn->aborted_payload = NULL;
	conn->outgoing = NULL;
	if (xfer)
		finish(xfer);
}

/* Make one send call. Returns the bytes sent, or zero if the connection can send no more now. */
static uint32_t send_some(struct sock_conn *conn)
{
	struct iovec iov[1 + SOCK_MAX_IOV];
	uint32_t count = buffered(&conn->out) > 0;
	size_t offered = 0;
	ssize_t sent;

	iov[0] = (struct iovec){conn->out.bytes + conn->out.start, buffered(&conn->out)};
	if (conn->unsent.length && !conn->link->base.paused)
		count += sock_fill_iov(conn->unsent, iov + count);
	if (!count)
		return 0;
	for (uint32_t i = 0; i < count; i++)
		offered += iov[i].iov_len;
	sent = tcp_send(conn->fd, iov, count);
	if (sent < 0) {
		sock_link_fail(conn->link, (int)sent);
		return 0;
	}
	conn->blocked = (size_t)sent < offered;
	count_sent(conn, (uint32_t)sent);
	return conn->blocked ? 0 : (uint32_t)sent;
}

void sock_conn_write(struct sock_conn *conn)
{
	uint32_t total = 0;

	while (conn->state == SOCK_CONN_OPEN && !conn->link->ending && sock_conn_has_output(conn)) {
		uint32_t sent;

		if (total >= SOCK_BYTES_PER_POLL) {
			schedule(conn);
			break;
		}
		gather(conn);
		sent = send_some(conn);
		if (!sent)
			break;
		total += sent;
	}
	sock_conn_watch(conn);
}

void sock_conn_drop_outgoing(struct sock_conn *conn)
{
	struct xfer *xfer = conn->outgoing;

	if (!xfer)
		return;
	xfer->sent = buffered(&conn->out) < sock_header_bytes(conn->link, &xfer->header);
	sock_xfer_of(xfer)->conn = NULL;
	conn->outgoing = NULL;
	conn->unsent = span_of(NULL, 0);
	if (!xfer->sent)
		conn->out.end -= sock_header_bytes(conn->link, &xfer->header);
}

void sock_conn_abort_outgoing(struct sock_conn *conn)
{
	const struct xfer *xfer = conn->outgoing;
	const struct span rest = conn->unsent;

	sock_conn_drop_outgoing(conn);
	if (!xfer->sent || conn->state != SOCK_CONN_OPEN)
		return;
	conn->aborted_payload = malloc(rest.length);
	if (!conn->aborted_payload) {
		link_close(&conn->link->base, -ECONNABORTED);
		return;
	}
	span_read(conn->aborted_payload, &rest);
	conn->unsent = span_of(conn->aborted_payload, rest.length);
}
