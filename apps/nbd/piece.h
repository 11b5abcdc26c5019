/*
 * A request is served in pieces. Each is at most one call and one pool buffer, and then at most one
 * message to the client. A connection that can take no piece is not read, which is all the
 * back-pressure there is.
 */
#ifndef APPS_NBD_PIECE_H
#define APPS_NBD_PIECE_H

#include "nbd/io.h"

#define MAX_PIECES 64U /* of one connection */

struct connection;
struct request;

struct piece {
	struct io io; /* first, so that its callback finds the piece */
	struct connection *connection;
	struct request *request;
	STAILQ_ENTRY(piece) link;
	uint32_t charge; /* the size of its buffer */
	/* The message: a header, and then the start of the buffer. */
	uint32_t header_length;
	uint32_t data_length;
	uint8_t header[28];
};

STAILQ_HEAD(piece_list, piece);

/** With a buffer unless @p length is zero. After NULL, the connection is woken to try again. */
struct piece *piece_take(struct connection *connection, uint32_t length);

void piece_release(struct piece *piece);

#endif
