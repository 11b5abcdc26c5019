/* A console's session: its tests, grouped into batches. A status is a positive errno, or zero. */
#ifndef APPS_SELFTEST_SESSION_H
#define APPS_SELFTEST_SESSION_H

#include "selftest/runner.h"
#include "selftest/wire.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define ST_MAX_TESTS 1024U

struct st_session {
	struct st_session *next; /* among those that have ended but are not at rest */
	struct st_session_id id;
	char name[ST_NAME_BYTES];
	uint32_t features;
	uint32_t references;
	uint64_t started_ms;
	_Atomic uint32_t brw_errors;
	_Atomic uint32_t ping_errors;
	uint32_t loops; /* of all its tests */
	uint32_t test_count;
	struct {
		uint64_t batch;
		struct st_test *client; /* NULL in the server's role, which has nothing to run */
	} tests[ST_MAX_TESTS];
};

/** From a request to make one. NULL without memory. */
struct st_session *st_session_create(const struct st_message *request);

/** Only at rest, or once the engine has gone. */
void st_session_destroy(struct st_session *session);

/** Whether the batch can take another test now. */
uint32_t st_session_may_add(const struct st_session *session, uint64_t batch);

/** After st_session_may_add(). The session takes @p client over. */
void st_session_add(struct st_session *session, const struct st_test_spec *spec,
                    struct st_test *client);

/** Carry out a batch request, and for a query set @p active. */
uint32_t st_session_control(struct st_session *session, const struct st_message *request,
                            uint32_t *active);

/** Stop every test, by force. */
void st_session_stop(struct st_session *session);

uint32_t st_session_batches(const struct st_session *session, bool only_active);

#endif
