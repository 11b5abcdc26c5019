/* Where the workers may run, and whether that is near their memory and their NICs. */
#include "doctor/exam.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define CGROUPS   "/sys/fs/cgroup"
#define NODES     "/sys/devices/system/node"
#define NODE_PATH NODES "/node%d/"

static cpu_set_t read_cores(const struct exam *exam, const char *path)
{
	return cores_parse(host_line(exam->host, path).text);
}

/* Not the affinity: a process may pin itself anywhere in its cpuset. */
static cpu_set_t granted_cores(const struct exam *exam)
{
	const struct phrase group = host_line(exam->host, "/proc/self/cpuset");
	cpu_set_t cores =
		read_cores(exam, phrase(CGROUPS "%s/cpuset.cpus.effective", group.text).text);

	if (CPU_COUNT(&cores) == 0)
		cores = read_cores(
			exam, phrase(CGROUPS "/cpuset%s/cpuset.effective_cpus", group.text).text);
	return CPU_COUNT(&cores) > 0 ? cores : read_cores(exam, "/sys/devices/system/cpu/online");
}

static int worker_count(const struct exam *exam)
{
	return (int)MAX(exam->opts.workers, 1U);
}

/* The last of them, since interrupts and other work gather on the first. */
static struct phrase pin_command(const struct exam *exam, cpu_set_t cores)
{
	for (size_t core = 0; CPU_COUNT(&cores) > worker_count(exam); core++)
		CPU_CLR(core, &cores);
	return weftd_command(exam, phrase("-l %s", cores_format(&cores).text).text, "");
}

static void check_cpuset(struct exam *exam)
{
	const struct phrase granted = cores_format(&exam->granted);
	const struct phrase fix = pin_command(exam, exam->granted);
	cpu_set_t outside;

	CPU_AND(&outside, &exam->cores, &exam->granted);
	CPU_XOR(&outside, &outside, &exam->cores);
	if (CPU_COUNT(&outside) > 0)
		finding(exam, "cpuset", VERDICT_FAILED, fix.text,
		        "the workers need %s, which the cpuset, %s, does not have",
		        cores_format(&outside).text, granted.text);
	else if (CPU_COUNT(&exam->cores) > 0)
		finding(exam, "cpuset", VERDICT_OK, NULL,
		        "the workers are on %s, within the cpuset, %s",
		        cores_format(&exam->cores).text, granted.text);
	else if (worker_count(exam) > CPU_COUNT(&exam->granted))
		finding(exam, "cpuset", VERDICT_WARNING, fix.text,
		        "%d workers share the cpuset, %s", worker_count(exam), granted.text);
	else
		finding(exam, "cpuset",
		        exam->opts.wait_mode == WEFT_WAIT_SPIN ? VERDICT_WARNING : VERDICT_OK,
		        fix.text, "the workers are not pinned, and may run on %s", granted.text);
}

/* A quota stops a busy worker for the rest of each period, with all its peers' traffic. */
static void check_quota(struct exam *exam)
{
	struct phrase group = host_field(exam->host, "/proc/self/cgroup", "0::");

	for (char *end = group.text + strlen(group.text); end != NULL;
	     end = strrchr(group.text, '/')) {
		*end = '\0';
		const struct phrase path = phrase(CGROUPS "%s/cpu.max", group.text);
		const struct phrase line = host_line(exam->host, path.text);
		char *rest;
		const double quota = strtod(line.text, &rest);
		const double period = strtod(rest, NULL);

		if (quota > 0 && quota < period * worker_count(exam)) {
			finding(exam, "cpu quota", VERDICT_WARNING,
			        phrase("echo max | sudo tee %s", quoted(path.text).text).text,
			        "the cgroup has the time of %.3g cores, so busy workers get paused",
			        quota / period);
			return;
		}
	}
}

static cpu_set_t cores_of_node(const struct exam *exam, int node, const cpu_set_t *among)
{
	cpu_set_t cores = read_cores(exam, phrase(NODE_PATH "cpulist", node).text);

	CPU_AND(&cores, &cores, among);
	return cores;
}

static bool has_nic(const struct exam *exam, int node)
{
	for (uint32_t i = 0; i < exam->nic_count; i++) {
		if (exam->nics[i].numa_node == node)
			return true;
	}
	return false;
}

/* On the first NIC's node that the cpuset reaches, or else on any one node. */
static cpu_set_t best_cores(const struct exam *exam, const cpu_set_t *nodes)
{
	cpu_set_t cores = {0};

	for (uint32_t i = 0; i < exam->nic_count && CPU_COUNT(&cores) == 0; i++)
		cores = cores_of_node(exam, exam->nics[i].numa_node, &exam->granted);
	for (int node = 0; node < CPU_SETSIZE && CPU_COUNT(&cores) == 0; node++) {
		if (CPU_ISSET((size_t)node, nodes))
			cores = cores_of_node(exam, node, &exam->granted);
	}
	return cores;
}

static void check_node(struct exam *exam, int node, const cpu_set_t *nodes)
{
	const cpu_set_t cores = cores_of_node(exam, node, &exam->cores);
	const struct phrase pool = phrase(NODE_PATH HUGEPAGE_POOL, node);
	const int64_t free_pages =
		host_number(exam->host, phrase("%s/free_hugepages", pool.text).text, "", -1);
	const int64_t pages =
		host_number(exam->host, phrase("%s/nr_hugepages", pool.text).text, "", 0);
	const int64_t wanted = (int64_t)howmany(exam->estimate.pool_bytes, HUGEPAGE_BYTES) *
	                       CPU_COUNT(&cores) / CPU_COUNT(&exam->cores);
	const struct phrase where =
		phrase("the workers on %s are on node %d", cores_format(&cores).text, node);

	if (CPU_COUNT(&cores) == 0)
		return;
	if (exam->nic_count > 0 && !has_nic(exam, node))
		finding(exam, "numa", VERDICT_WARNING,
		        pin_command(exam, best_cores(exam, nodes)).text,
		        "%s, and the NIC of %s is on node %d", where.text,
		        weft_nid_format(exam->nics[0].nid, (char[WEFT_NID_TEXT]){0}),
		        exam->nics[0].numa_node);
	else if (exam->opts.hugepages != WEFT_HUGEPAGES_NEVER && free_pages >= 0 &&
	         free_pages < wanted)
		finding(exam, "numa", VERDICT_WARNING,
		        phrase("echo %" PRId64 " | sudo tee %s/nr_hugepages",
		               pages + wanted - free_pages, pool.text)
		                .text,
		        "%s, which has %" PRId64 " free hugepages of the %" PRId64
		        " that they can use",
		        where.text, free_pages, wanted);
	else
		finding(exam, "numa", VERDICT_OK, NULL, "%s%s", where.text,
		        exam->nic_count > 0 ? ", with a NIC" : "");
}

static void check_numa(struct exam *exam)
{
	const cpu_set_t online = read_cores(exam, NODES "/online");
	int reached = 0;

	if (CPU_COUNT(&online) < 2) {
		finding(exam, "numa", VERDICT_OK, NULL, "the host has one node");
		return;
	}
	for (int node = 0; node < CPU_SETSIZE; node++) {
		if (!CPU_ISSET((size_t)node, &online))
			continue;
		const cpu_set_t cores = cores_of_node(exam, node, &exam->granted);

		reached += CPU_COUNT(&cores) > 0;
		if (CPU_COUNT(&exam->cores) > 0)
			check_node(exam, node, &online);
	}
	if (CPU_COUNT(&exam->cores) == 0)
		finding(exam, "numa", reached > 1 ? VERDICT_WARNING : VERDICT_OK,
		        pin_command(exam, best_cores(exam, &online)).text,
		        "the workers are not pinned, and may run on %d of %d nodes", reached,
		        CPU_COUNT(&online));
}

void check_cores(struct exam *exam)
{
	exam->granted = granted_cores(exam);
	check_cpuset(exam);
	check_quota(exam);
	check_numa(exam);
}
