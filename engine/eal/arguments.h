/*
 * EAL's command line. EAL answers most mistakes by printing, and some by ending the process, so the
 * user's arguments are checked before it sees them.
 */
#ifndef WEFT_EAL_ARGUMENTS_H
#define WEFT_EAL_ARGUMENTS_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

struct eal_command {
	char **argv;
	int argc;
	char *text; /* behind `argv`: EAL reorders the array and cuts up the strings */
	uint32_t lcores;
	bool pinned;
	bool hugepages_refused;
	bool wants_log;         /* the user asked for EAL's own output */
	bool spare_runtime_dir; /* EAL will make a folder that is ours and stays empty */
};

/* Check @p args, and add what they leave open. On success, free with eal_command_fini(). */
int eal_command_init(struct eal_command *command, const char *const *args, uint32_t count,
                     struct weft_error *error);
void eal_command_fini(struct eal_command *command);

#endif
