#include "perf/record.h"

#include "common/fabric.h"
#include "common/json.h"
#include "common/text.h"
#include "perf/describe.h"

#include <jansson.h>
#include <stdio.h>

#define DIGITS JSON_REAL_PRECISION(12)

static json_t *cores_json(const struct setting *setting)
{
	json_t *const cores = json_array();

	for (uint32_t core = 0; core < BENCH_CORE_WORDS * 64; core++) {
		if (setting_has_core(setting, core))
			json_array_append_new(cores, json_integer(core));
	}
	return cores;
}

/* To a hundredth of a nanosecond, which is finer than any cycle counter. */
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

static json_t *count_json(uint64_t count)
{
	return json_integer((json_int_t)(count & INT64_MAX));
}

/* NULL without memory. */
static json_t *result_json(const struct options *options, const struct result *result)
{
	char nid[WEFT_NID_TEXT];
	char transport[DESCRIPTION_TEXT];
	json_t *const record = json_object();
	int rc = 0;

	rc |= json_object_set_new(record, "test", json_string(test_names[options->test]));
	rc |= json_object_set_new(record, "op", json_string(operation_names[options->op]));
	rc |= json_object_set_new(record, "size", count_json(result->size));
	rc |= json_object_set_new(record, "iters", count_json(result->iters));
	rc |= json_object_set_new(record, "bytes", count_json(result->bytes));
	rc |= json_object_set_new(record, "errors", count_json(result->errors));
	rc |= json_object_set_new(record, "maybe_delivered", count_json(result->maybe_delivered));
	rc |= json_object_set_new(record, "seconds", json_real(result->seconds));
	rc |= json_object_set_new(record, "msgs_per_s", json_real(result->msgs_per_s));
	rc |= json_object_set_new(record, "bytes_per_s", json_real(result->bytes_per_s));
	if (options->test == TEST_LAT)
		rc |= json_object_set_new(record, "half_rtt_ns",
		                          summary_json(&result->half_rtt_ns));
	if (options->rate != 0) {
		rc |= json_object_set_new(record, "offered_per_s", count_json(options->rate));
		rc |= json_object_set_new(record, "response_ns",
		                          summary_json(&result->response_ns));
	}
	rc |= json_object_set_new(record, "verified",
	                          json_boolean(options->verify && result->errors == 0));
	rc |= json_object_set_new(record, "depth", count_json(options->depth));
	rc |= json_object_set_new(record, "memory", json_string(buffer_kind_names[result->memory]));
	rc |= json_object_set_new(record, "fragments", count_json(options->fragments));
	rc |= json_object_set_new(record, "rewrite", json_boolean(options->rewrite));
	rc |= json_object_set_new(record, "selftest", json_boolean(options->selftest));
	rc |= json_object_set_new(record, "target",
	                          json_string(weft_nid_format(result->target, nid)));
	rc |= json_object_set_new(record, "transport",
	                          json_string(describe_transport(result, transport)));
	rc |= json_object_set_new(record, "wait",
	                          json_string(wait_mode_names[result->client.wait_mode]));
	rc |= json_object_set_new(record, "server_wait",
	                          options->selftest
	                                  ? json_null()
	                                  : json_string(wait_mode_names[result->server.wait_mode]));
	rc |= json_object_set_new(record, "cores",
	                          json_pack("{so so}", "client", cores_json(&result->client),
	                                    "server", cores_json(&result->server)));
	rc |= json_object_set_new(record, "page_size", count_json(result_page_size(result)));
	rc |= json_object_set_new(record, "version", json_string(weft_version()));
	if (rc == 0)
		return record;
	json_decref(record);
	return NULL;
}

bool record_write_json(const struct options *options, const struct result *results, uint32_t count,
                       const char *failure)
{
	json_t *const records = json_array();
	int rc = 0;

	for (uint32_t i = 0; i < count; i++)
		rc |= json_array_append_new(records, result_json(options, &results[i]));
	if (count == 0)
		rc |= json_array_append_new(records, json_pack("{si}", "errors", 1));
	json_t *const last = json_array_get(records, json_array_size(records) - 1);

	if (failure != NULL)
		rc |= json_object_set_new(last, "error", text_json(failure));
	if (rc == 0)
		rc = json_dumpf(options->sweep ? records : last, stdout, JSON_INDENT(2) | DIGITS);
	json_decref(records);
	return rc == 0 && putchar('\n') != EOF;
}

/* No string needs quoting: each is one of our own words, or a NID that the library wrote. */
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

/* A nested field's column is named after both levels, as in "half_rtt_ns_p50". */
static void write_csv_cells(json_t *object, const char *outer_name, bool is_header, bool *is_first)
{
	for (void *field = json_object_iter(object); field != NULL;
	     field = json_object_iter_next(object, field)) {
		const char *const name = json_object_iter_key(field);
		json_t *const value = json_object_iter_value(field);

		if (json_is_object(value)) {
			write_csv_cells(value, name, is_header, is_first);
			continue;
		}
		if (!*is_first)
			putchar(',');
		*is_first = false;
		if (!is_header)
			write_csv_value(value);
		else if (outer_name != NULL)
			printf("%s_%s", outer_name, name);
		else
			fputs(name, stdout);
	}
}

static void write_csv_row(json_t *record, bool is_header)
{
	bool is_first = true;

	write_csv_cells(record, NULL, is_header, &is_first);
	putchar('\n');
}

bool record_write_csv(const struct options *options, const struct result *results, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		json_t *const record = result_json(options, &results[i]);

		if (record == NULL)
			return false;
		if (i == 0)
			write_csv_row(record, true);
		write_csv_row(record, false);
		json_decref(record);
	}
	return true;
}
