/*
 * A console's session on this node: its tests, grouped into batches. Functions that return a status
 * return zero or a positive errno, as the wire protocol does.
 */
#ifndef APPS_SELFTEST_SESSION_H
#define APPS_SELFTEST_SESSION_H

#include "selftest/runner.h"
#include "selftest/wire.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define ST_MAX_TESTS 1024U

struct st_session {
	/* on the framework's `dead` list, once the session has ended */
	struct list link;
	struct st_session_id id;
	char name[ST_NAME_BYTES];
	uint32_t features;
	uint32_t references;
	uint64_t started_ms;
	_Atomic uint32_t brw_errors;
	_Atomic uint32_t ping_errors;
	uint32_t loops; /* destinations * concurrency, summed over its client tests */
	uint32_t test_count;
	struct {
		uint64_t batch;
		/* NULL if this node is the test's server, which runs no loops */
		struct st_test *client;
	} tests[ST_MAX_TESTS];
};

/** Create a session from an ST_MAKE_SESSION request. Returns NULL if out of memory. */
struct st_session *st_session_create(const struct st_message *request);

/** Free a session. None of its tests may be active, unless the engine has been destroyed. */
void st_session_destroy(struct st_session *session);

/** Returns zero if a test can be added to @p batch, EBUSY while it runs, or ENOMEM at the limit. */
uint32_t st_session_may_add(const struct st_session *session, uint64_t batch);

/** Add a test that st_session_may_add() has allowed. The session then owns @p client. */
void st_session_add(struct st_session *session, const struct st_test_spec *spec,
                    struct st_test *client);

/** Run, stop or query a batch, as an ST_BATCH request says. A query sets @p active. */
uint32_t st_session_control(struct st_session *session, const struct st_message *request,
                            uint32_t *active);

/** Stop every test, and abort its RPCs in flight. */
void st_session_stop(struct st_session *session);

/** Count the session's batches, or only those that are running. */
uint32_t st_session_batches(const struct st_session *session, bool only_active);

#endif
