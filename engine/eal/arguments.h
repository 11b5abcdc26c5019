/* Builds the command line for rte_eal_init() from the user's EAL arguments. */
#ifndef WEFT_EAL_ARGUMENTS_H
#define WEFT_EAL_ARGUMENTS_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

#define EAL_MAX_OPTIONS 64U

struct eal_command {
	const char *values[EAL_MAX_OPTIONS]; /* for eal_given() */
	bool out_of_memory;
	char **argv;
	int argc;
	char *text; /* the strings of `argv`, copied because EAL modifies them */
	size_t text_length;
	uint32_t lcores;         /* how many lcores EAL will start */
	bool pinned;             /* the user chose the cores */
	bool runtime_dir_unused; /* EAL's runtime directory will stay empty, and can be removed */
};

/* Check @p args and add the defaults. Call eal_command_fini() afterwards, even on failure. */
int eal_command_init(struct eal_command *command, const char *const *args, uint32_t count,
                     struct weft_error *error);
/* Free the command's strings. */
void eal_command_fini(struct eal_command *command);
/* Return the user's value of the option @p name: NULL if it is absent, and "" if it has none. */
const char *eal_given(const struct eal_command *command, const char *name);

/* ---- cores.c: checks the core options, because EAL panics if it cannot pin an lcore ---- */

/* Check the syntax of the core options and that this process may use the cores. Sets `lcores`. */
int cores_check(struct eal_command *command, struct weft_error *error);

/* ---- hugepages.c: checks that the machine has the hugepages that the options ask for ---- */

/* Where EAL keeps its heap. */
enum heap_kind {
	HEAP_SMALL_PAGES,
	HEAP_HUGEPAGES,
	HEAP_HUGETLBFS, /* hugepages that are files on a hugetlbfs mount */
};

/* Check the heap options. Errors: -EINVAL a wrong size or folder; -ENOMEM too few free pages. */
int heap_check(const struct eal_command *command, enum heap_kind kind, struct weft_error *error);

#endif
