/* The protocol of the object store, which server.c and client.c share. */
#ifndef STORE_H
#define STORE_H

#include <stdint.h>

#define STORE_SERVICE    1U
#define STORE_MAX_OBJECT (256U << 20)

enum store_command {
	STORE_PUT,  /* the call's data is the object */
	STORE_STAT, /* the reply is a struct store_stat */
	STORE_GET,  /* the reply is the object */
};

/* Numbers are in the host's byte order. A call's result is zero or a negative errno. */
struct store_request {
	uint64_t command;
	uint64_t version; /* of a STORE_PUT: the client's clock, in nanoseconds */
	char name[128];
};

struct store_stat {
	uint64_t version;
	uint64_t length;
};

#endif
