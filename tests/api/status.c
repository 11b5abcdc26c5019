/* Tests of weft_status_text(). The argument is a pattern that names the public headers. */
#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>

#include "support/rig.h"

static char headers[256 * KIB];

static bool headers_name(int number)
{
	const char *name = number == ENOTSUP ? "ENOTSUP" : strerrorname_np(number);

	for (const char *at = headers; name && (at = strstr(at + 1, name));)
		if (at[-1] == '-' && !isupper((unsigned char)at[strlen(name)]))
			return true;
	return false;
}

static void each_status_in_the_headers_has_a_text_of_its_own(void **state)
{
	uint32_t named = 0;

	(void)state;
	for (int number = 1; number <= EHWPOISON; number++) {
		if (!headers_name(number))
			continue;
		named++;
		assert_string_not_equal(weft_status_text(-number), strerrordesc_np(number));
		for (int other = 0; other < number; other++)
			assert_string_not_equal(weft_status_text(-number),
			                        weft_status_text(-other));
	}
	assert_in_range(named, 30, EHWPOISON);
}

static void any_other_number_has_a_text_too(void **state)
{
	const int unknown[] = {ETIMEDOUT, -4096, INT_MIN, INT_MAX};

	(void)state;
	assert_string_equal(weft_status_text(0), "success");
	assert_string_equal(weft_status_text(-EROFS), "Read-only file system");
	for (size_t i = 0; i < COUNT_OF(unknown); i++)
		assert_string_equal(weft_status_text(unknown[i]), "unknown status");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_status_in_the_headers_has_a_text_of_its_own),
		cmocka_unit_test(any_other_number_has_a_text_too),
	};
	size_t length = 0;
	glob_t paths;

	if (argc != 2 || glob(argv[1], 0, NULL, &paths) != 0)
		return 1;
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		FILE *file = fopen(paths.gl_pathv[i], "re");

		if (!file) {
			perror(paths.gl_pathv[i]);
			return 1;
		}
		length += fread(headers + length, 1, sizeof(headers) - 1 - length, file);
		fclose(file);
	}
	globfree(&paths);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
