/* Reading a client's requests, checking them, and cutting them into pieces. */
#ifndef APPS_NBD_REQUEST_H
#define APPS_NBD_REQUEST_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct connection;

struct request {
	uint64_t cookie;
	uint64_t offset; /* of what is still to be cut */
	uint32_t left;
	uint32_t unfinished; /* pieces */
	uint32_t error;      /* the first; enum nbd_error */
	uint16_t command;    /* enum nbd_command */
	uint16_t flags;
	SLIST_ENTRY(request) link;
};

enum step {
	STEP_MADE,
	STEP_NEEDS_INPUT,
	STEP_BLOCKED, /* until the connection is woken */
};

enum step request_step(struct connection *connection);

/** No more input will come: give up the request that is being cut. */
void request_abandon(struct connection *connection);

#endif
