/* EAL opens its pipes, timers and memory without close-on-exec, and does not say which they are. */
#ifndef WEFT_EAL_DESCRIPTORS_H
#define WEFT_EAL_DESCRIPTORS_H

#include <dirent.h>

struct descriptor_list {
	struct dirent **entries;
	int count; /* negative if they could not be listed */
};

/* Those that a program started by exec would inherit now. */
struct descriptor_list descriptors_inheritable(void);
/* Set close-on-exec on those that have been added since @p before, and free that. */
void descriptors_close_new_on_exec(struct descriptor_list before);

#endif
