/*
 * Tests in the client role. A test has `concurrency` loops of RPCs for each destination. The loops
 * are spread over the workers, and each worker's runner drives those that it was given.
 */
#ifndef APPS_SELFTEST_RUNNER_H
#define APPS_SELFTEST_RUNNER_H

#include "selftest/events.h"
#include "selftest/queue.h"
#include "selftest/wire.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_test;

struct st_runner {
	struct weft_worker *worker;
	/* the framework's worker, woken when a test's last loop ends */
	struct weft_worker *controller;
	struct st_counters *counters;
	uint8_t *pattern; /* the source buffer for every brw write */
	struct st_queue queue;
	/* the st_shares with loops in progress on this worker */
	struct list running;
	/* the alarm after which a forced stop cancels the RPCs in flight */
	struct st_handler grace;
	bool in_grace;

	/* protects `starting`; taken when a test starts, never for an RPC */
	pthread_mutex_t lock;
	/* the st_shares that the controller has told this worker to start */
	struct list starting;
};

void st_runner_init(struct st_runner *runner, struct weft_worker *worker,
                    struct weft_worker *controller, struct st_counters *counters, uint8_t *pattern,
                    uint32_t max_sinks);

/** Start and stop tests as the controller has asked. Call this on WEFT_EVENT_WAKE. */
void st_runner_on_wake(struct st_runner *runner);

/* Only the controller's thread may call the functions below. */

/**
 * Create the test of a valid ST_ADD_TEST request and its @p list of destinations, and spread its
 * loops over the runners. @p errors counts the RPCs that fail. Returns NULL if out of memory.
 */
struct st_test *st_test_create(const struct st_message *request, const uint8_t *list,
                               _Atomic uint32_t *errors, struct st_runner *const *runners,
                               uint32_t runner_count);

/** Free a test. It must not be active, unless the engine has been destroyed. Accepts NULL. */
void st_test_destroy(struct st_test *test);

/** Start a test that is not active. */
void st_test_run(struct st_test *test);

/** Start no more RPCs. With @p force, also cancel those still in flight after a grace period. */
void st_test_stop(struct st_test *test, bool force);

/** Return the number of the test's loops that have not ended. */
uint32_t st_test_active(const struct st_test *test);

#endif
