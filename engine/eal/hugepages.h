/* Checks that the machine has the hugepages that EAL's arguments ask for. */
#ifndef WEFT_EAL_HUGEPAGES_H
#define WEFT_EAL_HUGEPAGES_H

#include <stdbool.h>

#include <weft/weft.h>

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
