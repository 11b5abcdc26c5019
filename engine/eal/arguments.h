/* Builds the command line for rte_eal_init() from the user's EAL arguments. */
#ifndef WEFT_EAL_ARGUMENTS_H
#define WEFT_EAL_ARGUMENTS_H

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

#endif
