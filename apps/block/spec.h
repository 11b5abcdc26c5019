/* Export definitions, from --export or the configuration file. A bad one exits with EXIT_USAGE. */
#ifndef APPS_BLOCK_SPEC_H
#define APPS_BLOCK_SPEC_H

#include "block/protocol.h"

#include <limits.h>
#include <stdbool.h>
#include <weft/config.h>

#define MAX_EXPORTS WEFT_MAX_EXPORTS
#define MAX_ALLOWED WEFT_MAX_ALLOWED

struct export_spec {
	char name[BLOCK_MAX_NAME + 1];
	char path[PATH_MAX]; /* empty for a RAM export */
	uint64_t ram_bytes;
	bool read_only;
	bool allow_any; /* serve every client on tcp and o2ib */
	bool insecure;  /* serve network clients whose source port is not privileged */
	/* if zero and not `allow_any`, only shared-memory clients are served */
	uint32_t allowed_count;
	struct weft_nid allowed[MAX_ALLOWED];
};

struct export_specs {
	uint32_t count;
	struct export_spec items[MAX_EXPORTS];
};

/** Add NAME=PATH or NAME=ram:SIZE, with any of ",ro", ",allow=NID|any" and ",insecure". */
void export_specs_add(struct export_specs *specs, const char *text);

/** Replace @p specs with the exports of a configuration file. */
void export_specs_copy(struct export_specs *specs, const struct weft_config *config);

#endif
