/* Builds the command line for rte_eal_init() from the user's EAL arguments. */
#ifndef WEFT_EAL_ARGUMENTS_H
#define WEFT_EAL_ARGUMENTS_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

struct eal_command {
	char **argv;
	int argc;
	char *text; /* the strings of `argv`, copied because EAL modifies them */
	size_t text_length;
	uint32_t lcores;         /* how many lcores EAL will start */
	bool pinned;             /* the user chose the cores */
	bool hugepages_refused;  /* the user gave --no-huge */
	bool wants_log;          /* the user asked for EAL's own output */
	bool runtime_dir_unused; /* EAL's runtime directory will stay empty, and can be removed */
};

/* Check @p args and add the defaults. Call eal_command_fini() afterwards, even on failure. */
int eal_command_init(struct eal_command *command, const char *const *args, uint32_t count,
                     struct weft_error *error);
/* Free the command's strings. */
void eal_command_fini(struct eal_command *command);

/* ---- cores.c: checks the core options, because EAL panics if it cannot pin an lcore ---- */

#define CORES_TEXT (CPU_SETSIZE * sizeof("1023")) /* a buffer size that fits any core list */

/*
 * The values of EAL's core options, or NULL. Without -l, -c and --lcores, EAL uses the calling
 * thread's affinity.
 */
struct core_options {
	const char *list; /* -l */
	const char *mask; /* -c */
	const char *map;  /* --lcores */
	const char *main_lcore;
};

/* Check the options' syntax and that this process may use the cores, and count the lcores. */
int cores_check(const struct core_options *options, uint32_t *lcores, struct weft_error *error);

/* Add the cores of a list such as "0-3,8" to @p set. Returns false on a syntax error. */
bool cores_read_list(const char *text, cpu_set_t *set);

/* Format the calling thread's affinity as a list such as "0-3,8", and return @p text. */
const char *cores_of_caller(char text[CORES_TEXT]);

/* ---- hugepages.c: checks that the machine has the hugepages that the options ask for ---- */

/* What the user's arguments say about EAL's heap. A string is NULL if its option is absent. */
struct heap_options {
	const char *total_mib; /* -m */
	const char *node_mib;  /* --socket-mem */
	const char *folder;    /* --huge-dir */
	bool on_hugepages;
	bool on_mount; /* the pages are files on a hugetlbfs mount */
};

/* Check the heap options. Errors: -EINVAL a wrong size or folder; -ENOMEM too few free pages. */
int heap_check(const struct heap_options *options, struct weft_error *error);

#endif
