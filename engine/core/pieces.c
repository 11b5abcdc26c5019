/* A transfer above LNet's limit goes as several operations, a few at a time, by one hop. */
#include <errno.h>

#include "engine/core/op.h"

static void start_piece(struct op *whole, struct op **place, struct conn *conn)
{
	const uint32_t length = MIN_OF(whole->xfer.header.length - whole->cut, WEFT_MAX_MESSAGE);
	struct op *piece = *place = op_take(whole->worker, whole->path);

	piece->whole = whole;
	piece->wants_ack = true;
	piece->xfer.header = whole->xfer.header;
	piece->xfer.header.offset += whole->cut;
	piece->xfer.header.length = length;
	piece->xfer.header.piece = true;
	piece->xfer.span = span_slice(whole->xfer.span, whole->cut, length);
	piece->moved = 0;
	piece->target_start = 0;
	piece->delivery = WEFT_NEVER_SENT;
	whole->cut += length;
	op_send(piece, &conn->link);
}

static bool has_more(const struct op *whole)
{
	return !whole->status && whole->cut < whole->xfer.header.length;
}

/* NULL once it has closed. */
static struct conn *conn_of_pieces(const struct op *whole)
{
	list_for_each (node, &whole->hop->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		if (conn->serial == whole->conn_serial && conn->link.state == LINK_OPEN)
			return conn;
	}
	return NULL;
}

void pieces_start(struct op *whole, struct conn *conn)
{
	whole->waiting = OP_WAITS_PIECES;
	whole->cut = 0;
	whole->target_start = 0;
	whole->conn_serial = conn->serial;
	conn->long_transfers++;
	for (uint32_t i = 0; i < PIECES_AT_ONCE && has_more(whole); i++)
		start_piece(whole, &whole->pieces[i], conn);
}

void pieces_abort(struct op *whole)
{
	for (uint32_t i = 0; i < PIECES_AT_ONCE; i++)
		if (whole->pieces[i])
			op_abort(whole->pieces[i], whole->status);
}

/* No connection closes when a peer behind a router restarts, so its answers have to show that. */
static bool target_has_restarted(struct op *whole, const struct op *piece)
{
	if (!whole->target_start)
		whole->target_start = piece->target_start;
	return piece->target_start && piece->target_start != whole->target_start;
}

void piece_done(struct thread_msg *msg, struct reactor *here)
{
	struct op *piece = CONTAINER_OF(msg, struct op, msg);
	struct op *whole = piece->whole;
	struct op **place = whole->pieces;
	struct conn *conn = conn_of_pieces(whole);
	int status = target_has_restarted(whole, piece) ? -ECONNRESET : piece->status;

	while (*place != piece)
		place++;
	*place = NULL;
	whole->moved += piece->moved;
	if (piece->delivery != WEFT_NEVER_SENT)
		whole->delivery = WEFT_MAYBE_DELIVERED;
	piece->whole = NULL;
	op_give(worker_of(here), piece);
	/* The rest must not go to a peer that has started again with an empty entry. */
	if (!status && has_more(whole) && !conn)
		status = -ECONNRESET;
	if (status && !whole->status) {
		whole->status = status;
		pieces_abort(whole);
	}
	if (has_more(whole))
		start_piece(whole, place, conn);
	for (uint32_t i = 0; i < PIECES_AT_ONCE; i++)
		if (whole->pieces[i])
			return;
	if (!whole->status)
		whole->delivery = WEFT_DELIVERED;
	if (conn)
		conn->long_transfers--;
	whole->waiting = 0;
	op_settle(whole);
}
