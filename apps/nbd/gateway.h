/* The state of weft-nbd as a whole. */
#ifndef APPS_NBD_GATEWAY_H
#define APPS_NBD_GATEWAY_H

#include "common/loop.h"
#include "common/text.h"
#include "nbd/volume.h"

#define MAX_CLIENTS 256U
/* The pool's pages are resident, so this limit is most of the memory bound in docs/nbd.md. */
#define POOL_MAX_BYTES (UINT64_C(160) << 20)

struct gateway {
	struct loop loop; /* must be first: the loop's hooks cast it to this struct */
	const struct options *options;
	struct volume volume;
	uint32_t max_clients;
	uint32_t borrowed; /* buffer bytes that connections hold beyond their guaranteed shares */
	uint64_t swept_ms; /* when the clients on TCP were last checked for a dead host */
	bool handshakes_wait; /* a handshake waits for the target, so the next tick wakes all */
	struct io size_query; /* a GET_SIZE for handshakes; in flight while its `done` is set */
	uint64_t size_reply;
	struct io last_flush; /* the FLUSH at exit; in flight while its `done` is set */
	bool leaves_unflushed;
	struct log_limit full_log;
	struct log_limit vanish_log;
	struct log_limit refusal_log;
};

#endif
