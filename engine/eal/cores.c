/* Parsers for the three forms in which EAL takes cores: a list, a mask and an lcore map. */
#include <errno.h>

#include <rte_config.h>

#include "base/cores.h"
#include "base/log.h"
#include "engine/eal/arguments.h"

struct placement {
	cpu_set_t lcores;
	cpu_set_t cores;
};

/* Read a range, or a list in parentheses. */
static bool read_group(const char **text, cpu_set_t *set)
{
	CPU_ZERO(set);
	return cores_skip(text, '(') ? cores_read_list(text, ')', set)
	                             : cores_read_range(text, set);
}

/* Read a map such as "0@2,1@(4,6),8-9". An lcore without "@" runs on the core of its number. */
static bool read_map(const char *text, struct placement *placement)
{
	do {
		const char *start = text;
		cpu_set_t group;

		if (!read_group(&text, &group))
			return false;
		CPU_OR(&placement->lcores, &placement->lcores, &group);
		/* EAL requires parentheses around a range of lcores before "@". */
		if (cores_skip(&text, '@') &&
		    ((!cores_skip(&start, '(') && CPU_COUNT(&group) > 1) ||
		     !read_group(&text, &group)))
			return false;
		CPU_OR(&placement->cores, &placement->cores, &group);
	} while (cores_skip(&text, ','));
	return cores_skip(&text, '\0');
}

/*
 * Return the cores of this process's cpuset, which may be more than the caller's affinity. They are
 * found by asking the kernel for all cores and reading back what it granted.
 */
static cpu_set_t allowed_cores(void)
{
	const cpu_set_t before = cores_of_caller();
	cpu_set_t set;

	memset(&set, 0xff, sizeof(set));
	(void)sched_setaffinity(0, sizeof(set), &set);
	set = cores_of_caller();
	(void)sched_setaffinity(0, sizeof(before), &before);
	return set;
}

static int read_placement(const struct eal_command *command, struct placement *placement,
                          struct weft_error *error)
{
	const char *list = eal_given(command, "-l");
	const char *mask = eal_given(command, "-c");
	const char *map = eal_given(command, "--lcores");

	if (map && !read_map(map, placement))
		return FAIL(
			error, -EINVAL,
			"'%s' is not a map of lcores to cores; write it like --lcores '0@2,1@(4,6)'",
			map);
	if (map)
		return 0;
	if (list)
		placement->cores = cores_parse(list);
	if (list && !CPU_COUNT(&placement->cores))
		return FAIL(error, -EINVAL,
		            "'%s' is not a list of cores below %d; write it like -l 0-1 or -l 0,2",
		            list, CPU_SETSIZE);
	if (mask && !cores_read_mask(mask, &placement->cores))
		return FAIL(error, -EINVAL, "'%s' is not a mask of cores; write it like -c 0x3",
		            mask);
	if (!list && !mask)
		placement->cores = cores_of_caller();
	placement->lcores = placement->cores;
	return 0;
}

int cores_check(struct eal_command *command, struct weft_error *error)
{
	const cpu_set_t allowed = allowed_cores();
	const char *main_text = eal_given(command, "--main-lcore");
	struct placement placement = {0};
	const int status = read_placement(command, &placement, error);
	size_t main_lcore;

	if (status)
		return status;
	for (size_t core = 0; core < CPU_SETSIZE; core++)
		if (CPU_ISSET(core, &placement.cores) && !CPU_ISSET(core, &allowed))
			return FAIL(error, -EINVAL,
			            "core %zu is not available to this process; choose from %s",
			            core, cores_format(&allowed).text);
	for (size_t lcore = RTE_MAX_LCORE; lcore < CPU_SETSIZE; lcore++)
		if (CPU_ISSET(lcore, &placement.lcores))
			return FAIL(
				error, -EINVAL,
				"lcore %zu is past EAL's last, %d; map a lower one to the core, like --lcores 0@%zu",
				lcore, RTE_MAX_LCORE - 1, lcore);
	if (main_text && !(cores_read_number(&main_text, &main_lcore) && *main_text == '\0' &&
	                   CPU_ISSET(main_lcore, &placement.lcores)))
		return FAIL(error, -EINVAL, "--main-lcore %s is not an lcore; choose from %s",
		            eal_given(command, "--main-lcore"),
		            cores_format(&placement.lcores).text);
	command->lcores = (uint32_t)CPU_COUNT(&placement.lcores);
	return 0;
}
