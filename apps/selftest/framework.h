/* The services that a console calls. They all run on one worker, the controller. */
#ifndef APPS_SELFTEST_FRAMEWORK_H
#define APPS_SELFTEST_FRAMEWORK_H

#include "selftest/events.h"
#include "selftest/responder.h"
#include "selftest/runner.h"
#include "selftest/session.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_framework {
	/* The owner's to set, with the rest zero. */
	struct weft_worker *worker;
	uint32_t timeout_s;
	struct st_runner *runners[WEFT_MAX_WORKERS];
	uint32_t runner_count;

	struct st_session *session;
	struct st_session *dead;
	uint64_t heard_ms; /* from a console */
	struct st_handler alarm;
	bool alarm_is_set;
};

/** For the framework portal, with the framework as its argument. */
extern const struct st_service_ops st_framework_services;

/** Stop the session's tests and forget it, if there is one. */
void st_framework_end_session(struct st_framework *framework);

/** Free the dead sessions whose tests have come to rest. Call on WEFT_EVENT_WAKE. */
void st_framework_reap(struct st_framework *framework);

/** Once the engine has gone. */
void st_framework_fini(struct st_framework *framework);

#endif
