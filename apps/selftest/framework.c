/* Serves a console's framework requests: sessions, tests, batches and statistics. */
#include "selftest/framework.h"

#include "common/alarm.h"
#include "selftest/call.h"

#include <errno.h>
#include <string.h>

#define MAX_CONCURRENCY 1024U
/* the limit on destinations times concurrency, summed over all tests */
#define MAX_LOOPS         16384U
#define MAX_DEAD_SESSIONS 16U

void st_framework_reap(struct st_framework *framework)
{
	list_for_each (node, &framework->dead) {
		struct st_session *const session = CONTAINER_OF(node, struct st_session, link);

		if (st_session_batches(session, true) == 0) {
			list_remove(node);
			st_session_destroy(session);
		}
	}
}

void st_framework_end_session(struct st_framework *framework)
{
	struct st_session *const session = framework->session;

	if (session == NULL)
		return;
	st_session_stop(session);
	list_append(&framework->dead, &session->link);
	framework->session = NULL;
	st_framework_reap(framework);
}

void st_framework_fini(struct st_framework *framework)
{
	if (framework->session != NULL)
		st_session_destroy(framework->session);
	list_for_each (node, &framework->dead)
		st_session_destroy(CONTAINER_OF(node, struct st_session, link));
}

static uint64_t loops_held(const struct st_framework *framework)
{
	uint64_t count = framework->session->loops;

	list_for_each (node, &framework->dead)
		count += CONTAINER_OF(node, struct st_session, link)->loops;
	return count;
}

static void check_timeout(struct st_framework *framework);

static void on_alarm(struct st_handler *handler, const struct weft_event *event)
{
	struct st_framework *const framework = CONTAINER_OF(handler, struct st_framework, alarm);

	(void)event;
	framework->alarm_is_set = false;
	check_timeout(framework);
}

/*
 * End the session if the console has been silent for the timeout, else set an alarm for that time.
 */
static void check_timeout(struct st_framework *framework)
{
	const uint64_t silent_ms = clock_ms() - framework->last_request_ms;
	const uint64_t timeout_ms = framework->timeout_s * UINT64_C(1000);

	if (framework->session == NULL || framework->alarm_is_set)
		return;
	if (silent_ms >= timeout_ms) {
		st_framework_end_session(framework);
		return;
	}
	framework->alarm.on_event = on_alarm;
	framework->alarm_is_set =
		alarm_set(framework->worker, ST_ANSWER_PORTAL, st_cookie(&framework->alarm),
	                  (uint32_t)(timeout_ms - silent_ms), NULL) == 0;
}

/* Whether @p request names the current session. */
static bool is_current(const struct st_framework *framework, const struct st_message *request)
{
	const struct st_session *const session = framework->session;

	return session != NULL && session->id.console == request->session.console &&
	       session->id.stamp == request->session.stamp;
}

static uint32_t describe_session(const struct st_framework *framework, struct st_message *reply)
{
	if (framework->session == NULL)
		return ESRCH;
	reply->about.timeout_s = framework->timeout_s;
	reply->about.batches = st_session_batches(framework->session, false);
	memcpy(reply->about.name, framework->session->name, ST_NAME_BYTES);
	return 0;
}

static uint32_t make_session(struct st_framework *framework, const struct st_message *request)
{
	if (request->session.console == ST_NO_SESSION.console)
		return EINVAL;
	if (request->features & ~ST_BYTE_LENGTHS)
		return EPROTO;
	if (is_current(framework, request)) {
		framework->session->references++;
		return 0;
	}
	if ((framework->session != NULL && !request->about.force) ||
	    list_count(&framework->dead, UINT32_MAX) >= MAX_DEAD_SESSIONS)
		return EBUSY;
	struct st_session *const session = st_session_create(request);

	if (session == NULL)
		return ENOMEM;
	st_framework_end_session(framework);
	framework->session = session;
	return 0;
}

static uint32_t remove_session(struct st_framework *framework, const struct st_message *request)
{
	if (!is_current(framework, request))
		return framework->session == NULL ? ESRCH : EBUSY;
	if (--framework->session->references == 0)
		st_framework_end_session(framework);
	return 0;
}

static uint32_t read_statistics(const struct st_framework *framework,
                                const struct st_message *request, uint64_t counters[ST_COUNTERS])
{
	const struct st_session *const session = framework->session;

	if (!is_current(framework, request))
		return ESRCH;
	for (uint32_t which = 0; which < ST_COUNTERS; which++) {
		counters[which] = 0;
		for (uint32_t i = 0; i < framework->runner_count; i++)
			counters[which] += st_counter_read(framework->runners[i]->counters, which);
	}
	counters[ST_SESSION_MS] = clock_ms() - session->started_ms;
	counters[ST_ACTIVE_BATCHES] = st_session_batches(session, true);
	counters[ST_DEAD_SESSIONS] = list_count(&framework->dead, UINT32_MAX);
	counters[ST_BRW_ERRORS] = session->brw_errors;
	counters[ST_PING_ERRORS] = session->ping_errors;
	return 0;
}

/* Returns zero if the test in @p request can be added, else a positive errno. */
static uint32_t check_test(const struct st_framework *framework, const struct st_message *request)
{
	const struct st_test_spec *const spec = &request->test;
	const struct st_brw brw = st_test_brw(request);

	if (spec->loops == 0 || spec->concurrency == 0 || spec->concurrency > MAX_CONCURRENCY ||
	    (spec->service != ST_SERVICE_BRW && spec->service != ST_SERVICE_PING))
		return EINVAL;
	if (!is_current(framework, request))
		return ENOENT;
	if (spec->is_client) {
		if (spec->destinations == 0 ||
		    (spec->service == ST_SERVICE_BRW && !st_brw_is_safe(&brw, request->features)))
			return EINVAL;
		if (loops_held(framework) + (uint64_t)spec->destinations * spec->concurrency >
		    MAX_LOOPS)
			return ENOMEM;
	}
	return st_session_may_add(framework->session, spec->batch);
}

/* Add a test in the server role. One in the client role waits for st_framework_add_client(). */
static uint32_t add_test(struct st_framework *framework, const struct st_message *request)
{
	const uint32_t status = check_test(framework, request);

	if (status == 0 && !request->test.is_client)
		st_session_add(framework->session, &request->test, NULL);
	return status;
}

static uint32_t add_client(struct st_framework *framework, const struct st_message *request,
                           const uint8_t *list)
{
	struct st_session *const session = framework->session;
	/* Check again: other requests may have been served while the list was fetched. */
	const uint32_t status = check_test(framework, request);
	struct weft_process last;

	if (status != 0)
		return status;
	if (!st_list_read(request, list, request->test.destinations - 1, &last))
		return EINVAL;
	struct st_test *const test =
		st_test_create(request, list,
	                       request->test.service == ST_SERVICE_BRW ? &session->brw_errors
	                                                               : &session->ping_errors,
	                       framework->runners, framework->runner_count);

	if (test == NULL)
		return ENOMEM;
	st_session_add(session, &request->test, test);
	return 0;
}

static bool features_fit(const struct st_framework *framework, const struct st_message *request)
{
	if (request->type == ST_MAKE_SESSION || request->type == ST_DEBUG)
		return true;
	if (framework->session != NULL)
		return request->features == framework->session->features;
	return !(request->features & ~ST_BYTE_LENGTHS);
}

static uint32_t serve(struct st_framework *framework, const struct st_message *request,
                      struct st_message *reply)
{
	uint32_t status;

	switch (request->type) {
	case ST_MAKE_SESSION:
		status = make_session(framework, request);
		if (status == 0)
			reply->about.timeout_s = framework->timeout_s;
		else
			describe_session(framework, reply);
		return status;
	case ST_REMOVE_SESSION:
		return remove_session(framework, request);
	case ST_BATCH:
		if (!is_current(framework, request))
			return ESRCH;
		return st_session_control(framework->session, request, &reply->batch.active);
	case ST_STATISTICS:
		return read_statistics(framework, request, reply->counters);
	case ST_ADD_TEST:
		return add_test(framework, request);
	default:
		return describe_session(framework, reply);
	}
}

/*
 * Put the current session in the reply, which tells a console whether the node is free or its own.
 */
static void set_reply_session(const struct st_framework *framework, struct st_message *reply)
{
	const struct st_session *const session = framework->session;

	reply->session = session != NULL ? session->id : ST_NO_SESSION;
	reply->features = session != NULL ? session->features : ST_BYTE_LENGTHS;
}

struct st_brw st_framework_serve(struct st_framework *framework, const struct st_message *request,
                                 struct st_message *reply)
{
	reply->status =
		features_fit(framework, request) ? serve(framework, request, reply) : EPROTO;
	set_reply_session(framework, reply);
	framework->last_request_ms = clock_ms();
	check_timeout(framework);
	if (reply->status != 0 || request->type != ST_ADD_TEST || !request->test.is_client)
		return (struct st_brw){0};
	return (struct st_brw){ST_WRITE, ST_CHECK_NONE, st_list_bytes(request)};
}

void st_framework_add_client(struct st_framework *framework, const struct st_message *request,
                             const uint8_t *list, struct st_message *reply)
{
	reply->status = add_client(framework, request, list);
	set_reply_session(framework, reply);
}
