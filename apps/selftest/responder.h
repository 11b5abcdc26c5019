/* The server's side of RPCs on one worker: it takes requests, moves their bulk and replies. */
#ifndef APPS_SELFTEST_RESPONDER_H
#define APPS_SELFTEST_RESPONDER_H

#include "selftest/counters.h"
#include "selftest/events.h"
#include "selftest/queue.h"
#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

#define ST_INBOXES        4U /* for each portal */
#define ST_INBOX_REQUESTS 128U

/* What a request gets. */
struct st_plan {
	struct st_brw bulk; /* moved before the reply, unless it is all zero */
	bool silence;
};

struct st_service_ops {
	/** @p reply comes with its header filled in. */
	struct st_plan (*begin)(void *arg, const struct st_message *request,
	                        struct st_message *reply);
	/** Unless NULL, it sees fetched bulk that has passed its check, and may change the reply.
	 */
	void (*fetched)(void *arg, const struct st_message *request, const uint8_t *bulk,
	                uint32_t length, struct st_message *reply);
};

struct st_inbox {
	struct st_handler handler;
	struct st_responder *responder;
	uint32_t portal;
	const struct st_service_ops *ops;
	void *arg;
	uint8_t bytes[ST_INBOX_REQUESTS * ST_MESSAGE_BYTES];
};

struct st_responder {
	struct weft_worker *worker;
	struct st_counters *counters;
	uint8_t *pattern; /* the source of every read */
	bool closed;      /* new requests are dropped */
	uint32_t busy;    /* requests that are being served */
	struct st_queue queue;
	struct st_job *jobs;
	struct st_job *free_jobs;
	uint32_t jobs_touched;
	struct st_inbox inboxes[2][ST_INBOXES];
};

/** Call st_responder_fini() whatever the result, after the engine has gone. Errors: -ENOMEM. */
int st_responder_init(struct st_responder *responder, struct weft_worker *worker,
                      struct st_counters *counters, uint8_t *pattern, uint32_t max_sinks);
void st_responder_fini(struct st_responder *responder);

/** Serve the test portal or the framework portal. Errors: those of weft_post(). */
int st_responder_listen(struct st_responder *responder, uint32_t portal,
                        const struct st_service_ops *ops, void *arg);

#endif
