#include "engine/eal/arguments.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/eal/cores.h"
#include "engine/eal/hugepages.h"

/* weft keeps nothing in EAL's heap; this is for EAL itself. */
#define SMALL_HEAP_MIB "8"
#define MAX_ADDED      16U

enum option_kind {
	TAKES_VALUE = 1,
	MAY_TAKE_VALUE = 2, /* only after an equals sign */
	USES_HUGEPAGES = 4, /* pointless unless EAL's heap is on hugepages */
	USES_MOUNT = 8,     /* and unless they are files on hugetlbfs */
};

#define OPTIONS(X)                                                                                 \
	X(ALLOW, "--allow", "-a", TAKES_VALUE)                                                     \
	X(BASE_VIRTADDR, "--base-virtaddr", NULL, TAKES_VALUE)                                     \
	X(BLOCK, "--block", "-b", TAKES_VALUE)                                                     \
	X(CHANNELS, "-n", NULL, TAKES_VALUE)                                                       \
	X(CORE_LIST, "-l", NULL, TAKES_VALUE)                                                      \
	X(CORE_MAP, "--lcores", NULL, TAKES_VALUE)                                                 \
	X(CORE_MASK, "-c", NULL, TAKES_VALUE)                                                      \
	X(CREATE_UIO_DEV, "--create-uio-dev", NULL, 0)                                             \
	X(DRIVER, "-d", NULL, TAKES_VALUE)                                                         \
	X(FILE_PREFIX, "--file-prefix", NULL, TAKES_VALUE)                                         \
	X(HELP, "--help", "-h", 0)                                                                 \
	X(HUGE_DIR, "--huge-dir", NULL, TAKES_VALUE | USES_HUGEPAGES | USES_MOUNT)                 \
	X(HUGE_STACK, "--huge-worker-stack", NULL, MAY_TAKE_VALUE | USES_HUGEPAGES)                \
	X(HUGE_UNLINK, "--huge-unlink", NULL, MAY_TAKE_VALUE | USES_HUGEPAGES | USES_MOUNT)        \
	X(IN_MEMORY, "--in-memory", NULL, USES_HUGEPAGES)                                          \
	X(IOVA_MODE, "--iova-mode", NULL, TAKES_VALUE)                                             \
	X(LEGACY_MEM, "--legacy-mem", NULL, USES_HUGEPAGES | USES_MOUNT)                           \
	X(LOG_LEVEL, "--log-level", NULL, TAKES_VALUE)                                             \
	X(MAIN_LCORE, "--main-lcore", NULL, TAKES_VALUE)                                           \
	X(MATCH_ALLOCATIONS, "--match-allocations", NULL, USES_HUGEPAGES)                          \
	X(MBUF_POOL_OPS, "--mbuf-pool-ops-name", NULL, TAKES_VALUE)                                \
	X(MEMORY, "-m", NULL, TAKES_VALUE | USES_HUGEPAGES)                                        \
	X(NO_HPET, "--no-hpet", NULL, 0)                                                           \
	X(NO_HUGE, "--no-huge", NULL, 0)                                                           \
	X(NO_PCI, "--no-pci", NULL, 0)                                                             \
	X(NO_SHCONF, "--no-shconf", NULL, 0)                                                       \
	X(NO_TELEMETRY, "--no-telemetry", NULL, 0)                                                 \
	X(PROC_TYPE, "--proc-type", NULL, TAKES_VALUE | USES_HUGEPAGES | USES_MOUNT)               \
	X(RANKS, "-r", NULL, TAKES_VALUE)                                                          \
	X(SERVICE_LIST, "-S", NULL, TAKES_VALUE)                                                   \
	X(SERVICE_MASK, "-s", NULL, TAKES_VALUE)                                                   \
	X(SIMD_WIDTH, "--force-max-simd-bitwidth", NULL, TAKES_VALUE)                              \
	X(SINGLE_FILE, "--single-file-segments", NULL, USES_HUGEPAGES)                             \
	X(SOCKET_LIMIT, "--socket-limit", NULL, TAKES_VALUE | USES_HUGEPAGES)                      \
	X(SOCKET_MEM, "--socket-mem", NULL, TAKES_VALUE | USES_HUGEPAGES)                          \
	X(SYSLOG, "--syslog", NULL, TAKES_VALUE)                                                   \
	X(TELEMETRY, "--telemetry", NULL, 0)                                                       \
	X(TRACE, "--trace", NULL, TAKES_VALUE)                                                     \
	X(TRACE_BUFFER, "--trace-bufsz", NULL, TAKES_VALUE)                                        \
	X(TRACE_DIR, "--trace-dir", NULL, TAKES_VALUE)                                             \
	X(TRACE_MODE, "--trace-mode", NULL, TAKES_VALUE)                                           \
	X(VDEV, "--vdev", NULL, TAKES_VALUE)                                                       \
	X(VERSION, "-v", NULL, 0)                                                                  \
	X(VFIO_INTR, "--vfio-intr", NULL, TAKES_VALUE)                                             \
	X(VFIO_VF_TOKEN, "--vfio-vf-token", NULL, TAKES_VALUE)                                     \
	X(VMWARE_TSC_MAP, "--vmware-tsc-map", NULL, 0)

#define OPTION_ID(id, name, alias, kind)  OPT_##id,
#define OPTION_ROW(id, name, alias, kind) {name, alias, kind},

enum option_id {
	OPTIONS(OPTION_ID) OPTION_COUNT
};

static const struct {
	const char *name;
	const char *alias;
	uint32_t kind;
} options[OPTION_COUNT] = {OPTIONS(OPTION_ROW)};

/* The pairs that EAL refuses. */
static const enum option_id conflicts[][2] = {
	{OPT_ALLOW, OPT_BLOCK},          {OPT_CORE_LIST, OPT_CORE_MAP},
	{OPT_CORE_LIST, OPT_CORE_MASK},  {OPT_CORE_MAP, OPT_CORE_MASK},
	{OPT_LEGACY_MEM, OPT_IN_MEMORY}, {OPT_LEGACY_MEM, OPT_MATCH_ALLOCATIONS},
	{OPT_MEMORY, OPT_SOCKET_MEM},    {OPT_NO_HUGE, OPT_HUGE_STACK},
	{OPT_NO_HUGE, OPT_HUGE_UNLINK},  {OPT_NO_HUGE, OPT_IN_MEMORY},
	{OPT_NO_HUGE, OPT_SOCKET_MEM},   {OPT_NO_HUGE, OPT_MATCH_ALLOCATIONS},
};

struct draft {
	const char *given[OPTION_COUNT]; /* the value; empty for a flag, NULL if absent */
	uint32_t kinds;                  /* of all that were given */
	const char *added[MAX_ADDED];
	uint32_t added_count;
	char unpinned_map[CORES_TEXT + sizeof("0@()")];
};

/* As getopt_long() does, take the whole name or a prefix of only one. */
static enum option_id find_option(const char *name, size_t length)
{
	enum option_id found = OPTION_COUNT;
	uint32_t prefixes = 0;

	for (enum option_id id = 0; id < OPTION_COUNT; id++) {
		if (options[id].alias && strncmp(options[id].alias, name, length) == 0)
			return id;
		if (strncmp(options[id].name, name, length) != 0)
			continue;
		if (options[id].name[length] == '\0')
			return id;
		found = id;
		prefixes++;
	}
	return prefixes == 1 ? found : OPTION_COUNT;
}

/* Read the option at `args[*next]`, and its value. */
static int read_option(struct draft *draft, const char *const *args, uint32_t count, uint32_t *next,
                       struct weft_error *error)
{
	const char *arg = args[(*next)++];
	const bool is_long = strncmp(arg, "--", 2) == 0;
	const size_t length = is_long ? strcspn(arg, "=") : strnlen(arg, 2);
	const enum option_id id = length >= 2 ? find_option(arg, length) : OPTION_COUNT;
	const char *value = arg[length] ? arg + length + is_long : NULL;

	if (id == OPTION_COUNT)
		return FAIL(
			error, -EINVAL,
			"'%s' is not an EAL option; those are such as -l 0-1, -m 64 or --no-huge",
			arg);
	if (!value && (options[id].kind & TAKES_VALUE) && *next < count)
		value = args[(*next)++];
	if ((options[id].kind & TAKES_VALUE) && (!value || !*value))
		return FAIL(error, -EINVAL, "the EAL option %s has no value; give it one",
		            options[id].name);
	if (value && !(options[id].kind & (TAKES_VALUE | MAY_TAKE_VALUE)))
		return FAIL(error, -EINVAL, "the EAL option %s takes no value; drop it from '%s'",
		            options[id].name, arg);
	if (id == OPT_HELP || (id == OPT_LOG_LEVEL && value && strcmp(value, "help") == 0))
		return FAIL(
			error, -EINVAL,
			"EAL ends the process after printing its help; see DPDK's guide to EAL parameters instead");
	if (draft->given[id] && (id == OPT_CORE_LIST || id == OPT_CORE_MAP || id == OPT_CORE_MASK))
		return FAIL(error, -EINVAL, "the EAL option %s is given twice; keep one",
		            options[id].name);
	draft->given[id] = value ? value : "";
	draft->kinds |= options[id].kind;
	return 0;
}

static int read_options(struct draft *draft, const char *const *args, uint32_t count,
                        struct weft_error *error)
{
	for (uint32_t i = 0; i < count; i++)
		if (!args || !args[i])
			return FAIL(error, -EINVAL, "EAL argument %u is NULL; check the count", i);
	for (uint32_t next = 0; next < count;) {
		const int status = read_option(draft, args, count, &next, error);

		if (status)
			return status;
	}
	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++)
		if (draft->given[conflicts[i][0]] && draft->given[conflicts[i][1]])
			return FAIL(error, -EINVAL, "EAL refuses %s together with %s; keep one",
			            options[conflicts[i][0]].name, options[conflicts[i][1]].name);
	return 0;
}

static void add(struct draft *draft, enum option_id id, const char *value)
{
	if (draft->given[id])
		return;
	draft->added[draft->added_count++] = options[id].name;
	if (value)
		draft->added[draft->added_count++] = value;
}

static int settle_cores(struct draft *draft, struct eal_command *command, struct weft_error *error)
{
	const struct core_options cores = {.list = draft->given[OPT_CORE_LIST],
	                                   .mask = draft->given[OPT_CORE_MASK],
	                                   .map = draft->given[OPT_CORE_MAP],
	                                   .main_lcore = draft->given[OPT_MAIN_LCORE]};
	char text[CORES_TEXT];

	command->pinned = cores.list || cores.mask || cores.map || cores.main_lcore ||
	                  draft->given[OPT_SERVICE_LIST] || draft->given[OPT_SERVICE_MASK];
	if (command->pinned)
		return cores_check(&cores, &command->lcores, error);
	/* Left alone, EAL would start a thread on every core. */
	(void)snprintf(draft->unpinned_map, sizeof(draft->unpinned_map), "0@(%s)",
	               cores_of_caller(text));
	add(draft, OPT_CORE_MAP, draft->unpinned_map);
	command->lcores = 1;
	return 0;
}

/* Whichever kind of memory EAL gets, none of it may outlive the process or meet another's. */
static int settle_memory(struct draft *draft, struct weft_error *error)
{
	const char *const *given = draft->given;
	const struct heap_options heap = {
		.total_mib = given[OPT_MEMORY],
		.node_mib = given[OPT_SOCKET_MEM],
		.folder = given[OPT_HUGE_DIR],
		.on_hugepages = (draft->kinds & USES_HUGEPAGES) && !given[OPT_NO_HUGE],
		.on_mount = (draft->kinds & USES_MOUNT) && !given[OPT_IN_MEMORY]};

	if (given[OPT_PROC_TYPE]) {
		/* The user means to share EAL's state; a secondary takes the primary's pages. */
		return strcasecmp(given[OPT_PROC_TYPE], "primary") == 0 ? heap_check(&heap, error)
		                                                        : 0;
	}
	if (!heap.on_hugepages) {
		add(draft, OPT_NO_HUGE, NULL);
		add(draft, OPT_NO_SHCONF, NULL);
		add(draft, OPT_MEMORY, SMALL_HEAP_MIB);
	} else if (heap.on_mount) {
		add(draft, OPT_NO_SHCONF, NULL);
		if (!given[OPT_SINGLE_FILE])
			add(draft, OPT_HUGE_UNLINK, NULL);
	} else {
		add(draft, OPT_IN_MEMORY, NULL);
		add(draft, OPT_SINGLE_FILE, NULL); /* or each page holds a descriptor */
	}
	return heap_check(&heap, error);
}

static void settle_services(struct draft *draft, struct eal_command *command)
{
	const char *const *given = draft->given;

	if (!given[OPT_ALLOW] && !given[OPT_BLOCK])
		add(draft, OPT_NO_PCI, NULL);
	if (!given[OPT_TELEMETRY])
		add(draft, OPT_NO_TELEMETRY, NULL);
	command->spare_runtime_dir =
		!given[OPT_TELEMETRY] && !given[OPT_PROC_TYPE] && !given[OPT_FILE_PREFIX];
	if (command->spare_runtime_dir)
		add(draft, OPT_FILE_PREFIX, "weft");
	command->hugepages_refused = given[OPT_NO_HUGE] != NULL;
	command->wants_log = given[OPT_LOG_LEVEL] || given[OPT_VERSION];
}

static char *append(struct eal_command *command, char *at, const char *arg)
{
	command->argv[command->argc++] = at;
	return stpcpy(at, arg) + 1;
}

static int write_command(struct eal_command *command, const struct draft *draft,
                         const char *const *args, uint32_t count, struct weft_error *error)
{
	size_t bytes = strlen(program_invocation_short_name) + 1;
	char *at;

	for (uint32_t i = 0; i < count; i++)
		bytes += strlen(args[i]) + 1;
	for (uint32_t i = 0; i < draft->added_count; i++)
		bytes += strlen(draft->added[i]) + 1;
	command->argv = calloc((size_t)count + draft->added_count + 2, sizeof(*command->argv));
	command->text = malloc(bytes);
	if (!command->argv || !command->text) {
		eal_command_fini(command);
		return FAIL(error, -ENOMEM, "no memory for EAL's arguments; free some");
	}
	at = append(command, command->text, program_invocation_short_name);
	for (uint32_t i = 0; i < count; i++)
		at = append(command, at, args[i]);
	for (uint32_t i = 0; i < draft->added_count; i++)
		at = append(command, at, draft->added[i]);
	return 0;
}

int eal_command_init(struct eal_command *command, const char *const *args, uint32_t count,
                     struct weft_error *error)
{
	struct draft draft = {0};
	int status = read_options(&draft, args, count, error);

	*command = (struct eal_command){0};
	if (!status)
		status = settle_cores(&draft, command, error);
	if (!status)
		status = settle_memory(&draft, error);
	if (status)
		return status;
	settle_services(&draft, command);
	return write_command(command, &draft, args, count, error);
}

void eal_command_fini(struct eal_command *command)
{
	free(command->argv);
	free(command->text);
}
