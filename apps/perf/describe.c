/* Describes a run in words, for the text report and the plot. */
#include "common/network.h"
#include "perf/report.h"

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

/*
 * Whether to name the network of rail @p index: the rail is up, it is the first such rail on its
 * network, and no shm rail, which would take all the traffic, is up instead.
 */
static bool is_network_in_use(const struct weft_node *node, uint32_t index)
{
	const struct weft_nid nid = node->rails[index].nid;

	if (!(node->rails[index].flags & WEFT_RAIL_UP))
		return false;
	for (uint32_t i = 0; i < node->rail_count; i++) {
		const struct weft_nid other = node->rails[i].nid;

		if (!(node->rails[i].flags & WEFT_RAIL_UP))
			continue;
		if ((network_is(other, "shm") && !network_is(nid, "shm")) ||
		    (i < index && weft_nid_net(other) == weft_nid_net(nid)))
			return false;
	}
	return true;
}

const char *describe_transport(const struct result *result, char text[DESCRIPTION_TEXT])
{
	char nid[WEFT_NID_TEXT];

	text[0] = '\0';
	for (uint32_t i = 0; i < result->rails.rail_count && result->gateway.value == 0; i++) {
		if (is_network_in_use(&result->rails, i))
			append(text, "%s%s", text[0] != '\0' ? "+" : "",
			       network_name(result->rails.rails[i].nid, nid));
	}
	if (text[0] == '\0')
		append(text, "%s", network_name(result->target, nid));
	if (result->gateway.value != 0)
		append(text, " via %s", network_name(result->gateway, nid));
	return text;
}

static const char *describe_load(const struct options *options)
{
	static const char *const loads[] = {
		[OP_PUT] = "PUT", [OP_GET] = "GET", [OP_CALL] = "call", [OP_FETCH] = "fetch"};

	if (!options->selftest)
		return loads[options->op];
	if (options->test != TEST_BW)
		return "selftest ping";
	return options->op == OP_PUT ? "selftest write" : "selftest read";
}

const char *describe_test(const struct options *options, const struct result *result,
                          char text[DESCRIPTION_TEXT])
{
	static const char *const subjects[] = {
		[TEST_LAT] = "latency",
		[TEST_RATE] = "message rate",
		[TEST_BW] = "bandwidth",
	};
	char transport[DESCRIPTION_TEXT];

	text[0] = '\0';
	append(text, "%s %s over %s", describe_load(options), subjects[options->test],
	       describe_transport(result, transport));
	return text;
}

/* Append the cores as a list of ranges, such as "0-3,8". */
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
	const uint32_t first_depth = options_depth(options, options->first_size);
	const uint32_t last_depth = options_depth(options, options->last_size);
	char quantity[QUANTITY_TEXT];

	snprintf(text, DESCRIPTION_TEXT, "%s bytes, depth %u", pattern_names[options->pattern],
	         first_depth);
	if (last_depth != first_depth)
		append(text, " down to %u", last_depth);
	append(text, ", ");
	if (options->rate != 0)
		append(text, "%s offered, ",
		       format_decimal((double)options->rate, "msg/s", quantity));
	if (options->memory != BUFFER_POOL)
		append(text, "%s memory, ", buffer_kind_names[options->memory]);
	if (options->fragments > 1)
		append(text, "%u fragments, ", options->fragments);
	append(text, "cores ");
	append_cores(text, &result->client);
	if (!options->selftest)
		append(text, " and ");
	append_cores(text, &result->server);
	append(text, ", %s wait", wait_mode_names[result->client.wait_mode]);
	if (!options->selftest && result->server.wait_mode != result->client.wait_mode)
		append(text, " (server: %s)", wait_mode_names[result->server.wait_mode]);
	append(text, ", %s pages, weft %s", format_size(result_page_size(result), quantity),
	       weft_version());
	return text;
}
