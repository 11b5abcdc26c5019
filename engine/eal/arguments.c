/*
 * Checks the user's EAL arguments, and adds weft's defaults to make EAL's command line.
 *
 * EAL cannot do this check for a library. It exports neither its option table nor a parser. On a
 * wrong argument rte_eal_init() prints pages of usage and keeps what it had parsed, so a corrected
 * second call fails too, and on --help it exits. So the options' names and the pairs that conflict
 * are listed here. Values that weft does not need itself are left for EAL to check.
 */
#include "engine/eal/arguments.h"

#include <argz.h>
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cores.h"
#include "base/log.h"

/* weft keeps nothing in EAL's heap, so the heap only has to hold EAL's own data. */
#define SMALL_HEAP_MIB "8"

/* DPDK 22.11's options. A final "=" means that a value is required, and "?" that it is optional. */
/* clang-format off */
static const char *const options[] = {
	"-a=", "-b=", "-c=", "-d=", "-h", "-l=", "-m=", "-n=", "-r=", "-s=", "-S=", "-v",
	"--allow=", "--base-virtaddr=", "--block=", "--create-uio-dev", "--file-prefix=",
	"--force-max-simd-bitwidth=", "--help", "--huge-dir=", "--huge-unlink?",
	"--huge-worker-stack?", "--in-memory", "--iova-mode=", "--lcores=", "--legacy-mem",
	"--log-level=", "--main-lcore=", "--match-allocations", "--mbuf-pool-ops-name=",
	"--no-hpet", "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry", "--proc-type=",
	"--single-file-segments", "--socket-limit=", "--socket-mem=", "--syslog=", "--telemetry",
	"--trace=", "--trace-bufsz=", "--trace-dir=", "--trace-mode=", "--vdev=", "--vfio-intr=",
	"--vfio-vf-token=", "--vmware-tsc-map",
};

static const char *const conflicts[][2] = {
	{"-a", "-b"}, {"-a", "--block"}, {"--allow", "-b"}, {"--allow", "--block"},
	{"-l", "--lcores"}, {"-l", "-c"}, {"--lcores", "-c"}, {"-m", "--socket-mem"},
	{"--legacy-mem", "--in-memory"}, {"--legacy-mem", "--match-allocations"},
	{"--no-huge", "--huge-worker-stack"}, {"--no-huge", "--huge-unlink"},
	{"--no-huge", "--in-memory"}, {"--no-huge", "--socket-mem"},
	{"--no-huge", "--match-allocations"},
};
/* clang-format on */

#define UNKNOWN ARRAY_SIZE(options)

static_assert(UNKNOWN < EAL_MAX_OPTIONS, "raise EAL_MAX_OPTIONS");

/* Find an option by its whole name or, as getopt_long() does, by an unambiguous prefix. */
static size_t find_option(const char *name, size_t length)
{
	size_t found = UNKNOWN;
	uint32_t matches = 0;

	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if (strncmp(options[i], name, length) != 0)
			continue;
		if (strcspn(options[i], "=?") == length)
			return i;
		found = i;
		matches++;
	}
	return matches == 1 ? found : UNKNOWN;
}

const char *eal_given(const struct eal_command *command, const char *name)
{
	return command->values[find_option(name, strlen(name))];
}

/* Read the option at `args[*next]` and its value, and advance @p next past them. */
static int read_option(struct eal_command *command, const char *const *args, uint32_t count,
                       uint32_t *next, struct weft_error *error)
{
	const char *arg = args[(*next)++];
	const bool is_long = strncmp(arg, "--", 2) == 0;
	const size_t length = is_long ? strcspn(arg, "=?") : strnlen(arg, 2);
	const size_t id = length >= 2 ? find_option(arg, length) : UNKNOWN;
	const char *value = arg[length] ? arg + length + is_long : NULL;

	if (id == UNKNOWN || (is_long && arg[length] == '?'))
		return FAIL(
			error, -EINVAL,
			"'%s' is not an EAL option; those are such as -l 0-1, -m 64 or --no-huge",
			arg);
	const char *name = options[id];
	const int name_length = (int)strcspn(name, "=?");
	const bool needs_value = name[name_length] == '=';
	const bool names_cores =
		!strcmp(name, "-l=") || !strcmp(name, "-c=") || !strcmp(name, "--lcores=");

	if (!value && needs_value && *next < count)
		value = args[(*next)++];
	if (needs_value && (!value || !*value))
		return FAIL(error, -EINVAL, "the EAL option %.*s has no value; give it one",
		            name_length, name);
	if (value && !name[name_length])
		return FAIL(error, -EINVAL, "the EAL option %s takes no value; drop it from '%s'",
		            name, arg);
	if (command->values[id] && names_cores)
		return FAIL(error, -EINVAL, "the EAL option %.*s is given twice; keep one",
		            name_length, name);
	command->values[id] = value ? value : "";
	const char *log_level = eal_given(command, "--log-level");

	if (eal_given(command, "-h") || eal_given(command, "--help") ||
	    (log_level && strcmp(log_level, "help") == 0))
		return FAIL(
			error, -EINVAL,
			"EAL ends the process after printing its help; see DPDK's guide to EAL parameters instead");
	return 0;
}

static void append(struct eal_command *command, const char *arg)
{
	if (argz_add(&command->text, &command->text_length, arg) != 0)
		command->out_of_memory = true;
}

static int read_options(struct eal_command *command, const char *const *args, uint32_t count,
                        struct weft_error *error)
{
	append(command, program_invocation_short_name);
	for (uint32_t i = 0; i < count; i++) {
		if (!args || !args[i])
			return FAIL(error, -EINVAL, "EAL argument %u is NULL; check the count", i);
		append(command, args[i]);
	}
	for (uint32_t next = 0; next < count;)
		if (read_option(command, args, count, &next, error))
			return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++)
		if (eal_given(command, conflicts[i][0]) && eal_given(command, conflicts[i][1]))
			return FAIL(error, -EINVAL, "EAL refuses %s together with %s; keep one",
			            conflicts[i][0], conflicts[i][1]);
	return 0;
}

/* Append an option, and @p value if that is not NULL, unless the user gave the option. */
static void add_default(struct eal_command *command, const char *name, const char *value)
{
	if (eal_given(command, name))
		return;
	append(command, name);
	if (value)
		append(command, value);
}

static int configure_cores(struct eal_command *command, struct weft_error *error)
{
	const cpu_set_t cores = cores_of_caller();
	char map[CORES_TEXT + sizeof("0@()")];

	command->pinned = eal_given(command, "-l") || eal_given(command, "-c") ||
	                  eal_given(command, "--lcores") || eal_given(command, "--main-lcore") ||
	                  eal_given(command, "-S") || eal_given(command, "-s");
	if (command->pinned)
		return cores_check(command, error);
	/* By default EAL starts a thread on every core. Ask for one lcore that is not pinned. */
	(void)snprintf(map, sizeof(map), "0@(%s)", cores_format(&cores).text);
	add_default(command, "--lcores", map);
	command->lcores = 1;
	return 0;
}

static enum heap_kind heap_kind_of(const struct eal_command *command)
{
	/* These options make sense only if EAL's heap is in files on hugetlbfs. */
	const bool wants_mount =
		eal_given(command, "--proc-type") || eal_given(command, "--huge-dir") ||
		eal_given(command, "--huge-unlink") || eal_given(command, "--legacy-mem");
	/* These options make sense only if EAL's heap is on hugepages. */
	const bool wants_hugepages =
		wants_mount || eal_given(command, "-m") || eal_given(command, "--socket-mem") ||
		eal_given(command, "--socket-limit") || eal_given(command, "--in-memory") ||
		eal_given(command, "--single-file-segments") ||
		eal_given(command, "--match-allocations") ||
		eal_given(command, "--huge-worker-stack");

	if (!wants_hugepages || eal_given(command, "--no-huge"))
		return HEAP_SMALL_PAGES;
	return wants_mount && !eal_given(command, "--in-memory") ? HEAP_HUGETLBFS : HEAP_HUGEPAGES;
}

/* Choose options so that EAL's memory neither outlives the process nor collides with another's. */
static int configure_memory(struct eal_command *command, struct weft_error *error)
{
	const char *process_type = eal_given(command, "--proc-type");
	const enum heap_kind heap = heap_kind_of(command);

	/* With --proc-type the user shares EAL's state; a secondary uses the primary's pages. */
	if (process_type)
		return strcasecmp(process_type, "primary") == 0 ? heap_check(command, heap, error)
		                                                : 0;
	if (heap == HEAP_SMALL_PAGES) {
		add_default(command, "--no-huge", NULL);
		add_default(command, "--no-shconf", NULL);
		add_default(command, "-m", SMALL_HEAP_MIB);
	} else if (heap == HEAP_HUGETLBFS) {
		add_default(command, "--no-shconf", NULL);
		if (!eal_given(command, "--single-file-segments"))
			add_default(command, "--huge-unlink", NULL);
	} else {
		add_default(command, "--in-memory", NULL);
		/* Without this option, EAL holds a file descriptor for every page. */
		add_default(command, "--single-file-segments", NULL);
	}
	return heap_check(command, heap, error);
}

/* Turn off the PCI scan and telemetry, unless the user's options need them. */
static void configure_services(struct eal_command *command)
{
	if (!eal_given(command, "-a") && !eal_given(command, "--allow") &&
	    !eal_given(command, "-b") && !eal_given(command, "--block"))
		add_default(command, "--no-pci", NULL);
	if (!eal_given(command, "--telemetry"))
		add_default(command, "--no-telemetry", NULL);
	command->runtime_dir_unused = !eal_given(command, "--telemetry") &&
	                              !eal_given(command, "--proc-type") &&
	                              !eal_given(command, "--file-prefix");
	if (command->runtime_dir_unused)
		add_default(command, "--file-prefix", "weft");
}

int eal_command_init(struct eal_command *command, const char *const *args, uint32_t count,
                     struct weft_error *error)
{
	int status;

	*command = (struct eal_command){0};
	status = read_options(command, args, count, error);
	if (!status)
		status = configure_cores(command, error);
	if (!status)
		status = configure_memory(command, error);
	if (status)
		return status;
	configure_services(command);
	command->argc = (int)argz_count(command->text, command->text_length);
	command->argv = calloc((size_t)command->argc + 1, sizeof(*command->argv));
	if (!command->argv || command->out_of_memory)
		return FAIL(error, -ENOMEM, "no memory for EAL's arguments; free some");
	argz_extract(command->text, command->text_length, command->argv);
	return 0;
}

void eal_command_fini(struct eal_command *command)
{
	free(command->argv);
	free(command->text);
}
