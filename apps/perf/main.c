/* weft-perf: latency, message rate and bandwidth between two processes. */
#include "common/startup.h"
#include "common/text.h"
#include "perf/client.h"
#include "perf/content.h"
#include "perf/local.h"
#include "perf/measure.h"
#include "perf/options.h"
#include "perf/report.h"

#include <stdlib.h>
#include <string.h>

#define MAX_RESULTS 32U /* more than the powers of two up to WEFT_MAX_TRANSFER */

struct program {
	const struct options *options;
	struct client client;
	struct content content;
	struct result results[MAX_RESULTS];
	uint32_t result_count;
};

static int measure_each_size(struct weft_worker *worker, void *arg)
{
	struct program *const program = arg;
	const struct options *const options = program->options;
	struct client *const client = &program->client;

	client->worker = worker;
	for (uint64_t size = options->first_size;; size *= 2) {
		struct result *const result = &program->results[program->result_count];

		if (!measure(client, &program->content, (uint32_t)size, result))
			return 0;
		if (program->result_count == 0 && !client->failed)
			advise_on_hugepages(options->eal, &options->fabric.opts,
			                    options->local ? result_page_size(result)
			                                   : result->client.page_size);
		report_progress(options, result, program->result_count++);
		if (client->failed || size >= options->last_size)
			return 0;
	}
}

static int run_client(struct program *program, struct weft_nid server, uint32_t port,
                      struct weft_error *error)
{
	struct client *const client = &program->client;
	int rc = client_create(client, program->options, server, port, error);

	if (rc < 0)
		return exit_status_of(rc);
	rc = weft_engine_run(client->engine, measure_each_size, program);

	if (rc < 0)
		client_fail(client, "cannot run the worker: %s; check the EAL's core list",
		            weft_status_text(rc));
	const bool failed = client->failed; /* events during the shutdown do not count */
	struct weft_error warning;

	*error = client->failure;
	weft_engine_destroy(client->engine, 0);
	if (!failed && warning_read(&client->warning, &warning))
		say("%s", warning.text);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Open --data, start the --local server and EAL, and measure. Returns an exit status. */
static int run(struct program *program, struct weft_error *error)
{
	const struct options *const options = program->options;
	struct local_server local;
	struct weft_error late_error;
	struct weft_nid server = options->target;
	uint32_t port = 0;

	content_open(&program->content, options);
	if (program->content.failed)
		return explain(error, EXIT_FAILURE, "%s", program->content.error.text);
	if (options->local && local_start(&local, options, error) < 0)
		return EXIT_FAILURE;
	int status = startup_eal(options->eal, error);

	if (status == EXIT_SUCCESS && options->local &&
	    local_await(&local, &server, &port, error) < 0)
		status = EXIT_FAILURE;
	if (status == EXIT_SUCCESS)
		status = run_client(program, server, port, error);
	if (options->local && local_stop(&local, &late_error) < 0 && status == EXIT_SUCCESS) {
		*error = late_error;
		status = EXIT_FAILURE;
	}
	return status;
}

int main(int argc, char **argv)
{
	const struct options options = options_parse(argc, argv);
	struct program program = {.options = &options};
	struct weft_error error;
	int status = EXIT_FAILURE;

	if (paths_check(&options, &error) == 0)
		status = run(&program, &error);
	content_close(&program.content);
	if (status == EXIT_SUCCESS && options.plot_path != NULL &&
	    plot_write(&options, program.results, program.result_count, &error) < 0)
		status = EXIT_FAILURE;
	if (status != EXIT_USAGE &&
	    !report_finish(&options, program.results, program.result_count,
	                   status == EXIT_SUCCESS ? NULL : error.text) &&
	    status == EXIT_SUCCESS)
		status = explain(&error, EXIT_FAILURE,
		                 "cannot write the results; check where standard output leads");
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	return status;
}
