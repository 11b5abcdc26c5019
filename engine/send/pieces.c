/* An operation above LNet's 1 MiB limit is sent as pieces, a few at a time, on one connection. */
#include <errno.h>

#include "engine/send/op.h"

static msg_fn piece_done;

static void start_piece(struct op *parent, struct op **place, struct conn *conn)
{
	const uint32_t length =
		MIN_OF(parent->xfer.header.length - parent->next_piece_offset, WEFT_MAX_MESSAGE);
	struct op *piece = *place = op_take(parent->worker, parent->peer_ni, piece_done);

	piece->parent = parent;
	piece->wants_ack = true;
	piece->xfer.header = parent->xfer.header;
	piece->xfer.header.offset += parent->next_piece_offset;
	piece->xfer.header.handle += parent->next_piece_offset / WEFT_MAX_MESSAGE;
	piece->xfer.header.length = length;
	piece->xfer.header.piece = true;
	piece->xfer.span = span_slice(parent->xfer.span, parent->next_piece_offset, length);
	piece->moved = 0;
	piece->target_start = 0;
	piece->delivery = WEFT_NEVER_SENT;
	parent->next_piece_offset += length;
	op_send(piece, &conn->link);
}

static bool has_more(const struct op *parent)
{
	return !parent->status && parent->next_piece_offset < parent->xfer.header.length;
}

/* The connection that carries the pieces, or NULL if it has closed. */
static struct conn *conn_of_pieces(const struct op *parent)
{
	list_for_each (node, &parent->next_hop->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		if (conn->serial == parent->conn_serial && conn->link.state == LINK_OPEN)
			return conn;
	}
	return NULL;
}

void pieces_start(struct op *parent, struct conn *conn)
{
	struct send_state *send = parent->worker->send;

	parent->xfer.header.handle = piece_first_handle(parent->worker, ++send->pieces_serial,
	                                                parent->xfer.header.length);
	list_append(&send->in_pieces, &parent->queue);
	parent->waiting = OP_WAITS_PIECES;
	parent->next_piece_offset = 0;
	parent->target_start = 0;
	parent->conn_serial = conn->serial;
	conn->long_transfers++;
	for (uint32_t i = 0; i < PIECES_AT_ONCE && has_more(parent); i++)
		start_piece(parent, &parent->pieces[i], conn);
}

void pieces_abort(struct op *parent)
{
	for (uint32_t i = 0; i < PIECES_AT_ONCE; i++)
		if (parent->pieces[i])
			op_abort(parent->pieces[i], parent->status);
}

struct op *pieces_find(struct weft_worker *worker, uint64_t handle)
{
	list_for_each (node, &worker->send->in_pieces) {
		const struct op *parent = CONTAINER_OF(node, struct op, queue);

		if (parent->xfer.header.handle != handle - piece_number(handle))
			continue;
		for (uint32_t i = 0; i < PIECES_AT_ONCE; i++)
			if (parent->pieces[i] && parent->pieces[i]->xfer.header.handle == handle)
				return parent->pieces[i];
	}
	return NULL;
}

/* No connection closes when a routed peer restarts, so compare the start times in its answers. */
static bool routed_target_restarted(struct op *parent, const struct op *piece)
{
	if (!parent->target_start)
		parent->target_start = piece->target_start;
	return piece->target_start && piece->target_start != parent->target_start;
}

static void piece_done(struct thread_msg *msg, struct reactor *here)
{
	struct op *piece = CONTAINER_OF(msg, struct op, msg);
	struct op *parent = piece->parent;
	struct op **place = parent->pieces;
	struct conn *conn = conn_of_pieces(parent);
	int status = routed_target_restarted(parent, piece) ? -ECONNRESET : piece->status;

	while (*place != piece)
		place++;
	*place = NULL;
	parent->moved += piece->moved;
	if (piece->delivery != WEFT_NEVER_SENT)
		parent->delivery = WEFT_MAYBE_DELIVERED;
	piece->parent = NULL;
	op_give(worker_of(here), piece);
	if (status && !parent->status) {
		parent->status = status;
		pieces_abort(parent);
	}
	/*
	 * Do not continue on a new connection: the peer may have restarted and lost the earlier
	 * pieces. Those that are still in flight will tell why the connection has closed.
	 */
	if (has_more(parent) && conn)
		start_piece(parent, place, conn);
	for (uint32_t i = 0; i < PIECES_AT_ONCE; i++)
		if (parent->pieces[i])
			return;
	if (has_more(parent))
		parent->status = -ECONNRESET;
	if (!parent->status)
		parent->delivery = WEFT_DELIVERED;
	if (conn)
		conn->long_transfers--;
	op_stop_waiting(parent);
	op_finish_if_done(parent);
}
