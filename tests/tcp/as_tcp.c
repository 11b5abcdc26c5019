/*
 * Preloaded into a test of the public API, this moves it from shared memory to tcp, without root:
 * N@shm becomes 127.0.0.N@tcp. Cases that match a pattern in WEFT_TEST_OMIT are left out.
 */
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>

#include "tests/api/support/rig.h"
#include "tests/tcp/loopback.h"

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static uint32_t port;

/* The environment carries the port to child processes. */
__attribute__((constructor)) static void begin(void)
{
	const char *inherited = getenv("WEFT_TEST_PORT");
	char text[16];

	port = inherited ? (uint32_t)strtoul(inherited, NULL, 10) : reserve_port();
	(void)snprintf(text, sizeof(text), "%u", port);
	setenv("WEFT_TEST_PORT", text, 1);
	use_low_ports(false);
}

int weft_nid_parse(const char *text, struct weft_nid *nid, struct weft_error *error)
{
	char moved[WEFT_NID_TEXT];
	char *rest;
	const unsigned long number = strtoul(text, &rest, 10);

	if (strcmp(rest, "@shm") == 0 && number != 0) {
		(void)snprintf(moved, sizeof(moved), "127.0.0.%u@tcp", (uint8_t)number);
		text = moved;
	}
	return NEXT(weft_nid_parse)(text, nid, error);
}

int weft_engine_create(const struct weft_engine_opts *opts, struct weft_engine **engine,
                       struct weft_error *error)
{
	struct weft_engine_opts moved = *opts;

	moved.port = port;
	return NEXT(weft_engine_create)(&moved, engine, error);
}

/* Report an initiator as 127.0.0.1@tcp, which is how its peers on the loopback see it. */
int weft_engine_info(const struct weft_engine *engine, struct weft_info *info)
{
	const int status = NEXT(weft_engine_info)(engine, info);

	if (status || !(info->self.pid & WEFT_PID_INITIATOR))
		return status;
	return weft_nid_parse("1@shm", &info->self.nid, NULL);
}

static bool is_omitted(const char *name)
{
	const char *given = getenv("WEFT_TEST_OMIT");
	char patterns[1024];

	(void)snprintf(patterns, sizeof(patterns), "%s", given ? given : "");
	for (char *rest = patterns; rest;)
		if (fnmatch(strsep(&rest, " "), name, 0) == 0)
			return true;
	return false;
}

int _cmocka_run_group_tests(const char *group_name, const struct CMUnitTest *const tests,
                            const size_t num_tests, CMFixtureFunction group_setup,
                            CMFixtureFunction group_teardown)
{
	struct CMUnitTest kept[128];
	size_t count = 0;

	if (num_tests > COUNT_OF(kept))
		abort();
	for (size_t i = 0; i < num_tests; i++)
		if (!is_omitted(tests[i].name))
			kept[count++] = tests[i];
	return NEXT(_cmocka_run_group_tests)(group_name, kept, count, group_setup, group_teardown);
}
