/* Writes the results to standard output, as a text table, JSON or CSV. */
#include "perf/report.h"

#include "common/json.h"

#include <inttypes.h>
#include <stdio.h>

#define DIGITS JSON_REAL_PRECISION(12)

static const char *const statistics[] = {"min", "p50", "avg", "p99", "p99.9", "max"};

static void print_heading(const struct options *options, const struct result *result)
{
	char text[DESCRIPTION_TEXT];

	printf("%s", describe_test(options, result, text));
	printf(" (%s)\n", describe_setting(options, result, text));
	/* With --rate the full response time is shown, because halving it would hide queueing. */
	if (wants_samples(options))
		printf("%50s%s\n", "", options->rate != 0 ? "due to answered" : "half round trip");
	printf("%9s %11s %13s %11s", "size", "messages", "rate", "bandwidth");
	for (size_t i = 0; wants_samples(options) && i < ARRAY_SIZE(statistics); i++)
		printf(" %8s", statistics[i]);
	putchar('\n');
}

static void print_row(const struct options *options, const struct result *result)
{
	const struct summary *const ns =
		options->rate != 0 ? &result->response_ns : &result->half_rtt_ns;
	const double times[] = {ns->min, ns->p50, ns->avg, ns->p99, ns->p999, ns->max};
	char text[QUANTITY_TEXT];

	printf("%9s %11" PRIu64, format_size(result->size, text), result->iters);
	printf(" %13s", format_decimal(result->msgs_per_s, "msg/s", text));
	printf(" %11s", format_decimal(result->bytes_per_s, "B/s", text));
	for (size_t i = 0; wants_samples(options) && i < ARRAY_SIZE(times); i++)
		printf(" %8s", result->iters > 0 ? format_time(times[i], text) : "-");
	if (result->errors > 0)
		printf("  FAILED, errors: %" PRIu64, result->errors);
	else if (options->verify)
		printf("  %" PRIu64 " byte%s verified", result->bytes,
		       result->bytes == 1 ? "" : "s");
	if (result->maybe_delivered > 0)
		printf("  (%" PRIu64 " more may have been delivered)", result->maybe_delivered);
	putchar('\n');
}

static json_t *cores_json(const struct setting *setting)
{
	json_t *const cores = json_array();

	for (uint32_t core = 0; core < BENCH_CORE_WORDS * 64; core++) {
		if (setting_has_core(setting, core))
			json_array_append_new(cores, json_integer(core));
	}
	return cores;
}

/* Round to a hundredth of a nanosecond, which is finer than any cycle counter. */
static double rounded(double ns)
{
	return (double)(uint64_t)(ns * 100 + 0.5) / 100;
}

static json_t *summary_json(const struct summary *ns)
{
	return json_pack("{sf sf sf sf sf sf}", "min", rounded(ns->min), "p50", rounded(ns->p50),
	                 "avg", rounded(ns->avg), "p99", rounded(ns->p99), "p999",
	                 rounded(ns->p999), "max", rounded(ns->max));
}

/* Build the record of one result, for both JSON and CSV. Returns NULL if out of memory. */
static json_t *result_json(const struct options *options, const struct result *result)
{
	char nid[WEFT_NID_TEXT];
	char transport[DESCRIPTION_TEXT];
	const bool is_paced = options->rate != 0;

	/* "o*" leaves a key out if its value is NULL, and "s?" writes null for NULL. */
	/* clang-format off */
	return json_pack("{ss ss sI sI sI sI sI sf sf sf so* so* so* sb si ss si sb sb ss ss ss ss? s{so so} sI ss ss}",
		"test", test_names[options->test],
		"op", operation_names[options->op],
		"size", (json_int_t)result->size,
		"iters", (json_int_t)result->iters,
		"bytes", (json_int_t)(result->bytes & INT64_MAX),
		"errors", (json_int_t)result->errors,
		"maybe_delivered", (json_int_t)result->maybe_delivered,
		"seconds", result->seconds,
		"msgs_per_s", result->msgs_per_s,
		"bytes_per_s", result->bytes_per_s,
		"half_rtt_ns", options->test == TEST_LAT ? summary_json(&result->half_rtt_ns) : NULL,
		"offered_per_s", is_paced ? json_integer((json_int_t)options->rate) : NULL,
		"response_ns", is_paced ? summary_json(&result->response_ns) : NULL,
		"verified", options->verify && result->errors == 0,
		"depth", (int)options_depth(options, result->size),
		"memory", buffer_kind_names[result->memory],
		"fragments", (int)options->fragments,
		"rewrite", options->pattern == PATTERN_NEW,
		"selftest", options->selftest,
		"target", weft_nid_format(result->target, nid),
		"transport", describe_transport(result, transport),
		"wait", wait_mode_names[result->client.wait_mode],
		"server_wait", options->selftest ? NULL : wait_mode_names[result->server.wait_mode],
		"cores", "client", cores_json(&result->client), "server", cores_json(&result->server),
		"page_size", (json_int_t)result_page_size(result),
		"version", weft_version(),
		"pattern", pattern_names[options->pattern]);
	/* clang-format on */
}

/* Write one object, or the array of them for --all. The last object carries @p failure, if any. */
static bool write_json(json_t *records, bool as_array, const char *failure)
{
	if (json_array_size(records) == 0)
		json_array_append_new(records, json_pack("{si}", "errors", 1));
	json_t *const last = json_array_get(records, json_array_size(records) - 1);

	if (failure != NULL && json_object_set_new(last, "error", text_json(failure)) != 0)
		return false;
	return json_dumpf(as_array ? records : last, stdout, JSON_INDENT(2) | DIGITS) == 0 &&
	       putchar('\n') != EOF;
}

/* No string needs CSV quoting: each is a fixed word, a network name or a formatted NID. */
static void write_csv_value(const json_t *value)
{
	if (json_is_string(value)) {
		fputs(json_string_value(value), stdout);
	} else if (json_is_array(value)) {
		for (size_t i = 0; i < json_array_size(value); i++)
			printf("%s%lld", i == 0 ? "" : " ",
			       json_integer_value(json_array_get(value, i)));
	} else {
		json_dumpf(value, stdout, JSON_ENCODE_ANY | DIGITS);
	}
}

/*
 * Write a record's values, or their names, as one row. A nested field's column is named after both
 * levels, as in "half_rtt_ns_p50". @p outer_name is NULL at the top level.
 */
static void write_csv_row(json_t *object, const char *outer_name, bool is_header)
{
	const char *separator = "";
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value)
	{
		fputs(separator, stdout);
		separator = ",";
		if (json_is_object(value))
			write_csv_row(value, name, is_header);
		else if (!is_header)
			write_csv_value(value);
		else if (outer_name != NULL)
			printf("%s_%s", outer_name, name);
		else
			fputs(name, stdout);
	}
	if (outer_name == NULL)
		putchar('\n');
}

static void write_csv(const json_t *records)
{
	for (size_t i = 0; i < json_array_size(records); i++) {
		if (i == 0)
			write_csv_row(json_array_get(records, i), NULL, true);
		write_csv_row(json_array_get(records, i), NULL, false);
	}
}

void report_progress(const struct options *options, const struct result *result, uint32_t index)
{
	char size[QUANTITY_TEXT];
	uint32_t total = 1;

	if (options->format == FORMAT_TEXT) {
		if (index == 0)
			print_heading(options, result);
		print_row(options, result);
		fflush(stdout);
	} else if (options->sweep) {
		while (options->first_size << total <= options->last_size)
			total++;
		say("measured %s (%u of %u)", format_size(result->size, size), index + 1, total);
	}
}

bool report_finish(const struct options *options, const struct result *results, uint32_t count,
                   const char *failure)
{
	json_t *const records = json_array();
	bool ok = true;

	for (uint32_t i = 0; i < count && ok && options->format != FORMAT_TEXT; i++)
		ok = json_array_append_new(records, result_json(options, &results[i])) == 0;
	if (ok && options->format == FORMAT_JSON)
		ok = write_json(records, options->sweep, failure);
	if (ok && options->format == FORMAT_CSV)
		write_csv(records);
	json_decref(records);
	return ok && fflush(stdout) == 0 && !ferror(stdout);
}
