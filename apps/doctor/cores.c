/* Checks the workers' cores: the cpuset, the CPU quota, and NUMA locality to memory and NICs. */
#include "doctor/checks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define CGROUPS   "/sys/fs/cgroup"
#define NODES     "/sys/devices/system/node"
#define NODE_PATH NODES "/node%d/"

static cpu_set_t read_cores(const char *path)
{
	return cores_parse(host_line(path).text);
}

/* Return the cpuset's cores. The affinity is no limit: a process may pin itself to any of these. */
static cpu_set_t granted_cores(void)
{
	const struct strbuf group = host_line("/proc/self/cpuset");
	cpu_set_t cores = read_cores(strfmt(CGROUPS "%s/cpuset.cpus.effective", group.text).text);

	if (CPU_COUNT(&cores) == 0)
		cores = read_cores(
			strfmt(CGROUPS "/cpuset%s/cpuset.effective_cpus", group.text).text);
	return CPU_COUNT(&cores) > 0 ? cores : read_cores("/sys/devices/system/cpu/online");
}

static int worker_count(const struct doctor *doctor)
{
	return (int)MAX(doctor->opts.workers, 1U);
}

/* Suggest pinning the workers to the highest of @p cores, since interrupts favour the lowest. */
static struct strbuf pin_command(const struct doctor *doctor, cpu_set_t cores)
{
	for (size_t core = 0; CPU_COUNT(&cores) > worker_count(doctor); core++)
		CPU_CLR(core, &cores);
	return weftd_command(doctor, strfmt("-l %s", cores_format(&cores).text).text, "");
}

static void check_cpuset(struct doctor *doctor)
{
	const struct cores_list granted = cores_format(&doctor->granted);
	const struct strbuf fix = pin_command(doctor, doctor->granted);
	cpu_set_t outside;

	CPU_AND(&outside, &doctor->cores, &doctor->granted);
	CPU_XOR(&outside, &outside, &doctor->cores);
	if (CPU_COUNT(&outside) > 0)
		add_result(doctor, "cpuset", CHECK_FAILED, fix.text,
		           "the workers need %s, which the cpuset, %s, does not have",
		           cores_format(&outside).text, granted.text);
	else if (CPU_COUNT(&doctor->cores) > 0)
		add_result(doctor, "cpuset", CHECK_OK, NULL,
		           "the workers are on %s, within the cpuset, %s",
		           cores_format(&doctor->cores).text, granted.text);
	else if (worker_count(doctor) > CPU_COUNT(&doctor->granted))
		add_result(doctor, "cpuset", CHECK_WARNING, fix.text,
		           "%d workers share the cpuset, %s", worker_count(doctor), granted.text);
	else
		add_result(doctor, "cpuset",
		           doctor->opts.wait_mode == WEFT_WAIT_SPIN ? CHECK_WARNING : CHECK_OK,
		           fix.text, "the workers are not pinned, and may run on %s", granted.text);
}

/* Warn of a CPU quota on this cgroup or an ancestor: it pauses busy workers in every period. */
static void check_quota(struct doctor *doctor)
{
	struct strbuf group = host_field("/proc/self/cgroup", "0::");

	for (char *end = group.text + strlen(group.text); end != NULL;
	     end = strrchr(group.text, '/')) {
		*end = '\0';
		const struct strbuf path = strfmt(CGROUPS "%s/cpu.max", group.text);
		const struct strbuf line = host_line(path.text);
		char *rest;
		const double quota = strtod(line.text, &rest);
		const double period = strtod(rest, NULL);

		if (quota > 0 && quota < period * worker_count(doctor)) {
			add_result(
				doctor, "cpu quota", CHECK_WARNING,
				strfmt("echo max | sudo tee %s", shell_quote(path.text).text).text,
				"the cgroup has the time of %.3g cores, so busy workers get paused",
				quota / period);
			return;
		}
	}
}

static cpu_set_t cores_of_node(int node, const cpu_set_t *among)
{
	cpu_set_t cores = read_cores(strfmt(NODE_PATH "cpulist", node).text);

	CPU_AND(&cores, &cores, among);
	return cores;
}

static bool has_nic(const struct doctor *doctor, int node)
{
	for (uint32_t i = 0; i < doctor->nic_count; i++) {
		if (doctor->nics[i].numa_node == node)
			return true;
	}
	return false;
}

/* Choose the cpuset's cores on a NIC's NUMA node, or else on the first NUMA node that has any. */
static cpu_set_t best_cores(const struct doctor *doctor, const cpu_set_t *nodes)
{
	cpu_set_t cores = {0};

	for (uint32_t i = 0; i < doctor->nic_count && CPU_COUNT(&cores) == 0; i++)
		cores = cores_of_node(doctor->nics[i].numa_node, &doctor->granted);
	for (int node = 0; node < CPU_SETSIZE && CPU_COUNT(&cores) == 0; node++) {
		if (CPU_ISSET((size_t)node, nodes))
			cores = cores_of_node(node, &doctor->granted);
	}
	return cores;
}

static void check_node(struct doctor *doctor, int node, const cpu_set_t *nodes)
{
	const cpu_set_t cores = cores_of_node(node, &doctor->cores);
	const struct strbuf pool = strfmt(NODE_PATH HUGEPAGE_POOL, node);
	const int64_t free_pages = host_number(strfmt("%s/free_hugepages", pool.text).text, -1);
	const int64_t pages = host_number(strfmt("%s/nr_hugepages", pool.text).text, 0);
	const int64_t wanted = (int64_t)howmany(doctor->estimate.pool_bytes, HUGEPAGE_BYTES) *
	                       CPU_COUNT(&cores) / CPU_COUNT(&doctor->cores);
	const struct strbuf where =
		strfmt("the workers on %s are on node %d", cores_format(&cores).text, node);

	if (CPU_COUNT(&cores) == 0)
		return;
	if (doctor->nic_count > 0 && !has_nic(doctor, node))
		add_result(doctor, "numa", CHECK_WARNING,
		           pin_command(doctor, best_cores(doctor, nodes)).text,
		           "%s, and the NIC of %s is on node %d", where.text,
		           weft_nid_format(doctor->nics[0].nid, (char[WEFT_NID_TEXT]){0}),
		           doctor->nics[0].numa_node);
	else if (doctor->opts.hugepages != WEFT_HUGEPAGES_NEVER && free_pages >= 0 &&
	         free_pages < wanted)
		add_result(doctor, "numa", CHECK_WARNING,
		           strfmt("echo %" PRId64 " | sudo tee %s/nr_hugepages",
		                  pages + wanted - free_pages, pool.text)
		                   .text,
		           "%s, which has %" PRId64 " free hugepages of the %" PRId64
		           " that they can use",
		           where.text, free_pages, wanted);
	else
		add_result(doctor, "numa", CHECK_OK, NULL, "%s%s", where.text,
		           doctor->nic_count > 0 ? ", with a NIC" : "");
}

static void check_numa(struct doctor *doctor)
{
	const cpu_set_t online = read_cores(NODES "/online");
	int reached = 0;

	if (CPU_COUNT(&online) < 2) {
		add_result(doctor, "numa", CHECK_OK, NULL, "the host has one node");
		return;
	}
	for (int node = 0; node < CPU_SETSIZE; node++) {
		if (!CPU_ISSET((size_t)node, &online))
			continue;
		const cpu_set_t cores = cores_of_node(node, &doctor->granted);

		reached += CPU_COUNT(&cores) > 0;
		if (CPU_COUNT(&doctor->cores) > 0)
			check_node(doctor, node, &online);
	}
	if (CPU_COUNT(&doctor->cores) == 0)
		add_result(doctor, "numa", reached > 1 ? CHECK_WARNING : CHECK_OK,
		           pin_command(doctor, best_cores(doctor, &online)).text,
		           "the workers are not pinned, and may run on %d of %d nodes", reached,
		           CPU_COUNT(&online));
}

void check_cores(struct doctor *doctor)
{
	doctor->granted = granted_cores();
	check_cpuset(doctor);
	check_quota(doctor);
	check_numa(doctor);
}
