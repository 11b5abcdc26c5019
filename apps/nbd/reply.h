/* Turning finished pieces into replies. */
#ifndef APPS_NBD_REPLY_H
#define APPS_NBD_REPLY_H

#include "nbd/piece.h"

/**
 * A read of several pieces for a client without structured replies. Its data goes in order and
 * with nothing between, so the connection has no other request meanwhile.
 */
struct stream {
	struct request *request;
	struct piece *pieces[MAX_PIECES]; /* not yet given to the connection */
	uint32_t count;
	bool begun;
};

/** Send the piece or release it. The last one of a request ends that too. */
void reply_for(struct piece *piece, uint32_t error);

#endif
