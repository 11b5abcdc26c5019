/* The tests of a selftest session, and the run, stop and query operations on its batches. */
#include "selftest/session.h"

#include "common/alarm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct st_session *st_session_create(const struct st_message *request)
{
	struct st_session *const session = calloc(1, sizeof(*session));

	if (session == NULL)
		return NULL;
	session->id = request->session;
	memcpy(session->name, request->about.name, sizeof(session->name));
	session->features = request->features;
	session->references = 1;
	session->started_ms = clock_ms();
	return session;
}

void st_session_destroy(struct st_session *session)
{
	for (uint32_t i = 0; i < session->test_count; i++)
		st_test_destroy(session->tests[i].client);
	free(session);
}

static uint32_t active_loops(const struct st_session *session, uint32_t index)
{
	const struct st_test *const client = session->tests[index].client;

	return client != NULL ? st_test_active(client) : 0;
}

static uint32_t active_tests(const struct st_session *session, uint64_t batch)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < session->test_count; i++)
		count += session->tests[i].batch == batch && active_loops(session, i) > 0;
	return count;
}

/* Return the index of test @p number (from 1) of @p batch, or `test_count` if there is none. */
static uint32_t find_test(const struct st_session *session, uint64_t batch, uint32_t number)
{
	uint32_t index = 0;

	while (index < session->test_count &&
	       (session->tests[index].batch != batch || --number > 0))
		index++;
	return index;
}

uint32_t st_session_may_add(const struct st_session *session, uint64_t batch)
{
	if (active_tests(session, batch) > 0)
		return EBUSY;
	return session->test_count == ST_MAX_TESTS ? ENOMEM : 0;
}

void st_session_add(struct st_session *session, const struct st_test_spec *spec,
                    struct st_test *client)
{
	session->tests[session->test_count].batch = spec->batch;
	session->tests[session->test_count++].client = client;
	if (client != NULL)
		session->loops += spec->destinations * spec->concurrency;
}

static uint32_t query(const struct st_session *session, uint64_t batch, uint32_t number,
                      uint32_t *active)
{
	if (number == 0) {
		*active = active_tests(session, batch);
		return 0;
	}
	const uint32_t index = find_test(session, batch, number);

	if (index == session->test_count)
		return ENOENT;
	*active = active_loops(session, index);
	return 0;
}

uint32_t st_session_control(struct st_session *session, const struct st_message *request,
                            uint32_t *active)
{
	const uint64_t batch = request->batch.id;
	const uint32_t op = request->batch.op;

	if (find_test(session, batch, 1) == session->test_count)
		return ENOENT;
	if (op == ST_QUERY)
		return query(session, batch, request->batch.test, active);
	if (op != ST_RUN && op != ST_STOP)
		return EINVAL;
	if (op == ST_RUN && active_tests(session, batch) > 0)
		return 0;
	for (uint32_t i = 0; i < session->test_count; i++) {
		struct st_test *const client = session->tests[i].client;

		if (client == NULL || session->tests[i].batch != batch)
			continue;
		if (op == ST_RUN)
			st_test_run(client);
		else
			st_test_stop(client, request->batch.force != 0);
	}
	return 0;
}

void st_session_stop(struct st_session *session)
{
	for (uint32_t i = 0; i < session->test_count; i++) {
		if (active_loops(session, i) > 0)
			st_test_stop(session->tests[i].client, true);
	}
}

uint32_t st_session_batches(const struct st_session *session, bool only_active)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < session->test_count; i++) {
		const uint64_t batch = session->tests[i].batch;

		count += find_test(session, batch, 1) == i &&
		         (!only_active || active_tests(session, batch) > 0);
	}
	return count;
}
