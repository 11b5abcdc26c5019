#include "perf/report.h"

#include "common/text.h"
#include "perf/describe.h"
#include "perf/record.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const statistics[] = {"min", "p50", "avg", "p99", "p99.9", "max"};

/* Under a fixed load the whole wait is what counts, and halving it would hide queueing. */
static const char *samples_label(const struct options *options)
{
	return options->rate != 0 ? "due to answered" : "half round trip";
}

static void print_heading(const struct options *options, const struct result *result)
{
	char text[DESCRIPTION_TEXT];

	printf("%s", describe_test(options, result, text));
	printf(" (%s)\n", describe_setting(options, result, text));
	if (wants_samples(options))
		printf("%50s%s\n", "", samples_label(options));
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
	if (options->format == FORMAT_JSON && !record_write_json(options, results, count, failure))
		return false;
	if (options->format == FORMAT_CSV && !record_write_csv(options, results, count))
		return false;
	return fflush(stdout) == 0 && !ferror(stdout);
}
