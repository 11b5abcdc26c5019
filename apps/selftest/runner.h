/*
 * Tests in the client's role. A test has one loop of RPCs for each destination and each unit of
 * concurrency. Its loops are dealt out to the workers, and each worker's runner drives its own.
 */
#ifndef APPS_SELFTEST_RUNNER_H
#define APPS_SELFTEST_RUNNER_H

#include "selftest/counters.h"
#include "selftest/events.h"
#include "selftest/queue.h"
#include "selftest/wire.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <weft/weft.h>

struct st_test;

struct st_runner {
	struct weft_worker *worker;
	struct weft_worker *controller; /* woken when a test has come to rest here */
	struct st_counters *counters;
	uint8_t *pattern; /* the source of every write */
	struct st_queue queue;
	LIST_HEAD(, st_share) running;
	struct st_handler grace; /* of tests that were stopped by force */
	bool in_grace;

	pthread_mutex_t lock; /* taken when a test starts, never for its RPCs */
	LIST_HEAD(, st_share) ordered;
};

void st_runner_init(struct st_runner *runner, struct weft_worker *worker,
                    struct weft_worker *controller, struct st_counters *counters, uint8_t *pattern,
                    uint32_t max_sinks);
void st_runner_fini(struct st_runner *runner);

/** Call on WEFT_EVENT_WAKE. */
void st_runner_follow_orders(struct st_runner *runner);

/* The rest is for the controller's thread. */

struct st_test_setup {
	struct st_test_spec spec; /* for a ping its `brw` is zero; else safe, and in bytes */
	uint32_t features;
	const struct weft_process *destinations;
	_Atomic uint32_t *errors; /* counts the RPCs that fail */
	struct st_runner *const *runners;
	uint32_t runner_count;
};

/** NULL without memory. */
struct st_test *st_test_create(const struct st_test_setup *setup);

/** Only while it is not active, or once the engine has gone. @p test may be NULL. */
void st_test_destroy(struct st_test *test);

/** Only while it is not active. */
void st_test_run(struct st_test *test);

/** Start no more RPCs. With @p force, give up on those that do not end soon. */
void st_test_stop(struct st_test *test, bool force);

/** How many of its loops are going. */
uint32_t st_test_active(const struct st_test *test);

#endif
