#include "perf/describe.h"

#include "common/fabric.h"
#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF(2, 3) static void append(char text[DESCRIPTION_TEXT], const char *format, ...)
{
	const size_t used = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, DESCRIPTION_TEXT - used, format, arguments);
	va_end(arguments);
}

const char *describe_transport(const struct result *result, char text[WEFT_NID_TEXT])
{
	const char *const at = strchr(weft_nid_format(result->target, text), '@');

	return at != NULL ? at + 1 : text;
}

const char *describe_test(const struct options *options, const struct result *result,
                          char text[DESCRIPTION_TEXT])
{
	static const char *const subjects[] = {
		[TEST_LAT] = "latency",
		[TEST_RATE] = "message rate",
		[TEST_BW] = "bandwidth",
	};
	char nid[WEFT_NID_TEXT];

	snprintf(text, DESCRIPTION_TEXT, "%s %s over %s", options->op == OP_PUT ? "PUT" : "GET",
	         subjects[options->test], describe_transport(result, nid));
	return text;
}

/* As a list of ranges: "0-3,8". */
static void append_cores(char text[DESCRIPTION_TEXT], const struct setting *setting)
{
	const char *separator = "";

	for (uint32_t core = 0; core < BENCH_CORE_WORDS * 64; core++) {
		const uint32_t first = core;

		if (!setting_has_core(setting, core))
			continue;
		while (setting_has_core(setting, core + 1))
			core++;
		append(text, "%s%u", separator, first);
		if (core > first)
			append(text, "-%u", core);
		separator = ",";
	}
}

const char *describe_setting(const struct options *options, const struct result *result,
                             char text[DESCRIPTION_TEXT])
{
	char quantity[QUANTITY_TEXT];

	snprintf(text, DESCRIPTION_TEXT, "depth %u, ", options->depth);
	if (options->rate != 0)
		append(text, "%s offered, ",
		       format_decimal((double)options->rate, "msg/s", quantity));
	if (options->memory != BUFFER_POOL)
		append(text, "%s memory, ", buffer_kind_names[options->memory]);
	if (options->fragments > 1)
		append(text, "%u fragments, ", options->fragments);
	if (options->rewrite)
		append(text, "source rewritten, ");
	append(text, "cores ");
	append_cores(text, &result->client);
	append(text, " and ");
	append_cores(text, &result->server);
	append(text, ", %s wait", wait_mode_names[result->client.wait_mode]);
	if (result->server.wait_mode != result->client.wait_mode)
		append(text, " (server: %s)", wait_mode_names[result->server.wait_mode]);
	append(text, ", %s pages, weft %s", format_size(result_page_size(result), quantity),
	       weft_version());
	return text;
}
