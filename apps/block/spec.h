/* Export definitions, from --export or the configuration file. A bad one exits with EXIT_USAGE. */
#ifndef APPS_BLOCK_SPEC_H
#define APPS_BLOCK_SPEC_H

#include "block/protocol.h"

#include <weft/host.h>

#define MAX_RAM_BYTES (UINT64_C(64) << 40)

/* The strings and NIDs belong to the configuration file, or are allocated and never freed. */
struct export_specs {
	uint32_t count;
	struct weft_export items[WEFT_MAX_EXPORTS];
};

static inline bool export_is_read_only(const struct weft_export *spec)
{
	return spec->flags & WEFT_EXPORT_READ_ONLY;
}

/** Whether some processes on this host may not use the export, and so must not map its data. */
static inline bool export_is_restricted(const struct weft_export *spec)
{
	return spec->allowed_count > 0 && !(spec->flags & WEFT_EXPORT_ALLOW_ANY);
}

/** Whether the export's `allow` list has @p nid. */
bool export_lists(const struct weft_export *spec, struct weft_nid nid);

/** Whether both name the same path, or are both RAM exports. */
bool export_has_same_store(const struct weft_export *one, const struct weft_export *other);

/** Whether the two have the same store and the same settings. Their names are not compared. */
bool export_equals(const struct weft_export *one, const struct weft_export *other);

/** Copy @p spec with its strings and NIDs, into one block for free(). NULL if out of memory. */
struct weft_export *export_copy(const struct weft_export *spec);

/** Like export_copy(), but make a relative path absolute. On failure, returns NULL with errno. */
struct weft_export *export_copy_absolute(const struct weft_export *spec);

/** Returns the index of the export called @p name, or the count of exports if there is none. */
uint32_t export_specs_find(const struct export_specs *specs, const char *name);

/** Whether the engine for these exports needs WEFT_ENGINE_PRIVATE_POOL. */
bool export_specs_need_private_pool(const struct export_specs *specs);

/** Add NAME=PATH or NAME=ram:SIZE, with any of ",ro", ",allow=NID|any" and ",insecure". */
void export_specs_add(struct export_specs *specs, const char *text);

#endif
