/* Whether the machine has the hugepages that EAL's arguments ask for. */
#ifndef WEFT_EAL_HUGEPAGES_H
#define WEFT_EAL_HUGEPAGES_H

#include <stdbool.h>

#include <weft/weft.h>

/* NULL where the option is absent. */
struct heap_options {
	const char *total_mib; /* -m */
	const char *node_mib;  /* --socket-mem */
	const char *folder;    /* --huge-dir */
	bool on_hugepages;
	bool on_mount; /* as files on hugetlbfs */
};

/* Errors: -EINVAL a size or the folder is wrong; -ENOMEM too few pages are free. */
int heap_check(const struct heap_options *options, struct weft_error *error);

#endif
