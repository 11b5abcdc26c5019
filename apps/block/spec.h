/* Export definitions, from --export or the configuration file. A bad one exits with EXIT_USAGE. */
#ifndef APPS_BLOCK_SPEC_H
#define APPS_BLOCK_SPEC_H

#include "block/protocol.h"

#include <weft/host.h>

/* The strings and NIDs belong to the configuration file, or are allocated and never freed. */
struct export_specs {
	uint32_t count;
	struct weft_export items[WEFT_MAX_EXPORTS];
};

static inline bool export_is_read_only(const struct weft_export *spec)
{
	return spec->flags & WEFT_EXPORT_READ_ONLY;
}

/** Add NAME=PATH or NAME=ram:SIZE, with any of ",ro", ",allow=NID|any" and ",insecure". */
void export_specs_add(struct export_specs *specs, const char *text);

#endif
