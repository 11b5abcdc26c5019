/*
 * How a piece of an operation above 1 MiB tells its target where it belongs. LNet's header has no
 * room for that, so the piece's handle carries it. Every target echoes a handle unread, and every
 * router forwards it. From the top, the fields are:
 *
 *   34 bits  a serial number of the operation
 *    6 bits  the worker, as in any handle
 *    4 bits  PIECE_MARK, which is above the slab index of any operation
 *   10 bits  the number of the last piece
 *   10 bits  the number of this piece, from zero
 */
#ifndef WEFT_SEND_PIECE_H
#define WEFT_SEND_PIECE_H

#include <assert.h>

#include "engine/link/wire/incarnation.h"
#include "engine/worker/worker.h"

/*
 * This many pieces are in flight. Targets rely on it: a piece with a higher number is sent only
 * after an earlier one was acknowledged.
 */
#define PIECES_AT_ONCE 4U
#define MAX_PIECES     1024U
#define PIECE_MARK     (0xaU * MAX_PIECES * MAX_PIECES)

static_assert(WEFT_MAX_TRANSFER / WEFT_MAX_MESSAGE <= MAX_PIECES, "a piece's number has 10 bits");

/* The handle of piece zero of an operation of @p length bytes. Each further piece adds one. */
static inline uint64_t piece_first_handle(const struct weft_worker *worker, uint64_t serial,
                                          uint32_t length)
{
	return serial * ID_GENERATION +
	       id_first(worker, PIECE_MARK + (length - 1) / WEFT_MAX_MESSAGE * MAX_PIECES);
}

/* Whether @p handle has the fields above. The pieces of release 0.1.0 have ordinary handles. */
static inline bool handle_is_of_piece(uint64_t handle)
{
	return id_index(handle) - PIECE_MARK < MAX_PIECES * MAX_PIECES;
}

static inline uint32_t piece_number(uint64_t handle)
{
	return (uint32_t)(handle % MAX_PIECES);
}

static inline uint32_t piece_last_number(uint64_t handle)
{
	return (uint32_t)(handle / MAX_PIECES % MAX_PIECES);
}

/*
 * Whether the message is a piece of a PUT. lnet_header.piece is lost at a kernel router, but the
 * handle's owner still shows that a weft node made the handle.
 */
static inline bool is_piece_of_put(const struct lnet_header *header)
{
	return header->type == LNET_PUT &&
	       (header->piece ||
	        (lnet_is_routed(header) && incarnation_is_marked(header->handle_owner) &&
	         handle_is_of_piece(header->handle)));
}

#endif
