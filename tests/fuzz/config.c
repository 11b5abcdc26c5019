/* The configuration file. What loads must also be written back, and load again. */
#include <netdb.h>
#include <stdlib.h>

#include <weft/config.h>

#include "tests/fuzz/fuzz.h"

/* This replaces the C library's, so that no generated host name is sent to a name server. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
	(void)name;
	(void)service;
	(void)req;
	(void)pai;
	return EAI_NONAME;
}

static char *formatted(const char *text, size_t length, struct weft_error *error)
{
	struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_config *config;
	char *result = NULL;

	if (weft_config_parse(text, length, "input", &config, error) != 0)
		return NULL;
	assert_int_equal(weft_config_engine_opts(config, &opts), 0);
	if (weft_config_format(&opts, &result, error) != 0)
		fail_msg("%s", error->text);
	weft_config_free(config);
	return result;
}

static void run(void)
{
	static char text[8192];
	struct weft_error error = {{0}};
	char *first = formatted(text, feed_copy(text, sizeof(text)), &error);
	char *second = first ? formatted(first, strlen(first), &error) : NULL;

	if (!first)
		assert_true(error.text[0] && !strchr(error.text, '\n'));
	else if (!second)
		fail_msg("%s\n%s", error.text, first);
	else
		assert_string_equal(first, second);
	free(first);
	free(second);
}

const struct fuzz_target fuzz_target = {.run = run};
