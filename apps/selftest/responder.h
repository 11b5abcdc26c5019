/*
 * The server side of selftest RPCs on one worker: receives requests, moves bulk data and replies.
 */
#ifndef APPS_SELFTEST_RESPONDER_H
#define APPS_SELFTEST_RESPONDER_H

#include "selftest/events.h"
#include "selftest/framework.h"
#include "selftest/queue.h"
#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

#define ST_RECV_BUFS         4U /* receive buffers posted on each portal */
#define ST_RECV_BUF_REQUESTS 128U

/** A posted buffer that receives up to ST_RECV_BUF_REQUESTS requests. */
struct st_recv_buf {
	struct st_handler handler;
	struct st_responder *responder;
	uint32_t portal;
	uint8_t bytes[ST_RECV_BUF_REQUESTS * ST_MESSAGE_BYTES];
};

struct st_responder {
	struct weft_worker *worker;
	struct st_framework *framework; /* NULL on every worker but the controller */
	struct st_counters *counters;
	uint8_t *pattern; /* the source buffer for every brw read */
	bool closed;      /* new requests are dropped */
	uint32_t busy;    /* requests that are being served */
	struct st_queue queue;
	struct st_job *jobs;
	struct list free_jobs;
	/* how many elements of `jobs` have ever been used */
	uint32_t jobs_touched;
	struct st_recv_buf recv_bufs[2][ST_RECV_BUFS];
};

/**
 * Post receive buffers on the test portal, and with @p framework on the framework portal too.
 * Errors: -ENOMEM; those of weft_post(). Even then, call st_responder_fini(), after the engine has
 * been destroyed.
 */
int st_responder_init(struct st_responder *responder, struct weft_worker *worker,
                      struct st_framework *framework, struct st_counters *counters,
                      uint8_t *pattern, uint32_t max_sinks);
void st_responder_fini(struct st_responder *responder);

#endif
