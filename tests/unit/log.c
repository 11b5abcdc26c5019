#include "base/log.h"

#include <stdio.h>
#include <string.h>

#include "base/timer.h"
#include "tests/unit/unit.h"

struct logged {
	uint32_t lines;
	enum weft_log_level level;
	char last[1024];
	char before_last[1024];
};

static void keep_line(enum weft_log_level level, const char *line, void *arg)
{
	struct logged *logged = arg;

	logged->lines++;
	logged->level = level;
	memcpy(logged->before_last, logged->last, sizeof(logged->last));
	(void)snprintf(logged->last, sizeof(logged->last), "%s", line);
}

static void a_flood_is_cut_short_and_counted(void **state)
{
	struct logged logged = {0};
	struct log log = {.sink = keep_line, .arg = &logged};
	char summary[64];

	(void)state;
	for (uint32_t i = 0; i < 1000; i++)
		log_line(&log, i * NS_PER_MS, WEFT_LOG_WARNING, "line %u", i);
	assert_in_range(logged.lines, 5, 50);
	assert_int_equal(logged.level, WEFT_LOG_WARNING);
	(void)snprintf(summary, sizeof(summary), "%u more lines were not logged",
	               1000 - logged.lines);
	log_line(&log, 60 * NS_PER_SECOND, WEFT_LOG_ERROR, "later");
	assert_string_equal(logged.before_last, summary);
	assert_string_equal(logged.last, "later");
	assert_int_equal(logged.level, WEFT_LOG_ERROR);
}

static void a_trickle_is_never_cut(void **state)
{
	struct logged logged = {0};
	struct log log = {.sink = keep_line, .arg = &logged};

	(void)state;
	for (uint32_t i = 0; i < 1000; i++)
		log_line(&log, i * NS_PER_SECOND, WEFT_LOG_NOTICE, "line");
	assert_int_equal(logged.lines, 1000);
}

static void control_characters_are_replaced(void **state)
{
	struct logged logged = {0};
	struct log log = {.sink = keep_line, .arg = &logged};
	struct weft_error error;

	(void)state;
	log_line(&log, 0, WEFT_LOG_ERROR, "peer %s", "a\nb\r\x1b[2J\x7f\tc");
	assert_string_equal(logged.last, "peer a?b??[2J??c");
	error_set(&error, "%s", "gr\xc3\xbcn\n");
	assert_string_equal(error.text, "gr\xc3\xbcn?");
}

static void a_long_line_is_cut_and_ended(void **state)
{
	struct weft_error error;

	(void)state;
	memset(&error, 'x', sizeof(error));
	assert_int_equal(FAIL(&error, -7, "%2000d", 1), -7);
	assert_int_equal(strnlen(error.text, sizeof(error.text)), sizeof(error.text) - 1);
	assert_int_equal(FAIL(NULL, -7, "nobody asked"), -7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flood_is_cut_short_and_counted),
		cmocka_unit_test(a_trickle_is_never_cut),
		cmocka_unit_test(control_characters_are_replaced),
		cmocka_unit_test(a_long_line_is_cut_and_ended),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
