#include "doctor/doctor.h"

#include "common/network.h"
#include "doctor/exam.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define DEFAULT_PEERS 64U
#define MAX_PEERS     1000000U

bool doctor_take_option(struct doctor_options *options, int option, const char *value)
{
	if (option == DOCTOR_CONFIG)
		options->config = value;
	else if (option == DOCTOR_PEERS)
		options->peers = (uint32_t)cli_count("--peers", value, MAX_PEERS);
	else if (option == DOCTOR_ROOT)
		options->root = value;
	else
		return false;
	return true;
}

static int place_workers(struct exam *exam, struct eal_args given, struct weft_error *error)
{
	const char *const list = eal_args_value(exam->node->eal, "-l");

	if (eal_args_value(given, "-c") != NULL || eal_args_value(given, "--lcores") != NULL)
		return explain(error, EXIT_USAGE,
		               "doctor reads only lists of cores; name them like -l 2-3");
	if (list == NULL)
		return EXIT_SUCCESS;
	exam->cores = cores_parse(list);
	if (CPU_COUNT(&exam->cores) == 0)
		return explain(error, EXIT_USAGE,
		               "'%.64s' is not a list of cores; write it like -l 0-1 or -l 0,2",
		               list);
	if (exam->opts.workers == 0)
		exam->opts.workers = MIN((uint32_t)CPU_COUNT(&exam->cores), WEFT_MAX_WORKERS);
	return EXIT_SUCCESS;
}

/* Exports in RAM are regions, like the pool's, and are taken whole at the start. */
static int estimate(struct exam *exam, struct weft_error *error)
{
	const struct weft_config *const file = exam->node->file;
	struct weft_estimate *const sum = &exam->estimate;
	const struct weft_export *export;
	uint64_t rdma_nids = 0;

	sum->size = sizeof(*sum);
	if (weft_config_estimate(&exam->opts, exam->peers, sum, error) < 0)
		return EXIT_FAILURE;
	for (uint32_t i = 0; i < exam->opts.nid_count; i++)
		rdma_nids += network_is(exam->opts.nids[i], "o2ib");
	for (uint32_t i = 0; file != NULL && (export = weft_config_export(file, i)) != NULL; i++) {
		const uint64_t bytes = roundup(export->ram_bytes, HUGEPAGE_BYTES);

		sum->idle_bytes += bytes;
		sum->busy_bytes += bytes;
		sum->first_pool_bytes += bytes;
		sum->pool_bytes += bytes;
		sum->locked_bytes += rdma_nids * bytes;
	}
	return EXIT_SUCCESS;
}

static int examine(struct exam *exam, json_t **answer, struct weft_error *error)
{
	const struct weft_estimate *const sum = &exam->estimate;

	exam->findings = json_array();
	check_nics(exam);
	check_subnets(exam);
	check_cores(exam);
	check_memory(exam);
	json_t *const report = json_pack(
		"{ss so s{sI sI sI sI sI sI}}", "status", verdict_name(exam->worst), "checks",
		exam->findings, "estimate", "peers", (json_int_t)exam->peers, "idle_bytes",
		(json_int_t)sum->idle_bytes, "busy_bytes", (json_int_t)sum->busy_bytes,
		"hugepage_bytes",
		(json_int_t)(exam->opts.hugepages == WEFT_HUGEPAGES_NEVER ? 0 : sum->pool_bytes),
		"locked_bytes", (json_int_t)sum->locked_bytes, "descriptors",
		(json_int_t)sum->descriptors);

	if (report == NULL || exam->out_of_memory) {
		json_decref(report);
		return explain(error, EXIT_FAILURE, "out of memory; free some");
	}
	*answer = report;
	if (exam->first_failure == NULL)
		return EXIT_SUCCESS;
	return explain(error, EXIT_FAILURE, "the %s check failed; the report has the fix",
	               exam->first_failure);
}

int doctor_examine(const struct doctor_options *options, struct eal_args eal,
                   const struct fabric *fabric, json_t **answer, struct weft_error *error)
{
	struct node node;
	struct exam exam = {.host = {options->root != NULL ? options->root : ""},
	                    .node = &node,
	                    .config = options->config,
	                    .peers = options->peers != 0 ? options->peers : DEFAULT_PEERS};

	if (!host_allows(exam.host, "/proc/meminfo", R_OK) ||
	    !host_allows(exam.host, "/sys/devices/system/cpu/online", R_OK))
		return explain(error, EXIT_FAILURE,
		               "cannot read /proc and /sys under '%.200s/'; mount them there",
		               exam.host.root);
	int status = node_open(&node, options->config, eal, fabric, error);

	exam.opts = fabric_engine_opts(&node.fabric);
	if (status == EXIT_SUCCESS)
		status = node_check(&node, error);
	if (status == EXIT_SUCCESS)
		status = place_workers(&exam, eal, error);
	if (status == EXIT_SUCCESS)
		status = estimate(&exam, error);
	if (status == EXIT_SUCCESS)
		status = examine(&exam, answer, error);
	node_close(&node);
	return status;
}
