/*
 * The selftest framework services, which the lst console calls to control a test node. They all run
 * on one worker, called the controller.
 */
#ifndef APPS_SELFTEST_FRAMEWORK_H
#define APPS_SELFTEST_FRAMEWORK_H

#include "selftest/events.h"
#include "selftest/runner.h"
#include "selftest/session.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_framework {
	/* The creator sets these four and initialises `dead`. The other fields start as zero. */
	struct weft_worker *worker;
	uint32_t timeout_s;
	struct st_runner *runners[WEFT_MAX_WORKERS];
	uint32_t runner_count;

	struct st_session *session;
	/* sessions that have ended while their tests still have RPCs in flight */
	struct list dead;
	uint64_t last_request_ms; /* when the last request from a console arrived */
	struct st_handler alarm;
	bool alarm_is_set;
};

/**
 * Serve a request on the framework portal, and complete @p reply. Returns the bulk transfer that
 * must fetch a client test's list of destinations before the reply is sent, or else all zero.
 */
struct st_brw st_framework_serve(struct st_framework *framework, const struct st_message *request,
                                 struct st_message *reply);

/** Add the client test of @p request, now that its @p list has been fetched. */
void st_framework_add_client(struct st_framework *framework, const struct st_message *request,
                             const uint8_t *list, struct st_message *reply);

/** End the current session, if there is one, and stop its tests. */
void st_framework_end_session(struct st_framework *framework);

/** Free the ended sessions whose tests have stopped. Call this on WEFT_EVENT_WAKE. */
void st_framework_reap(struct st_framework *framework);

/** Free all sessions, after the engine has been destroyed. */
void st_framework_fini(struct st_framework *framework);

#endif
