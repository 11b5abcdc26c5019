/* weftd's settings: its command line merged with its configuration file. */
#ifndef APPS_WEFTD_WEFTD_H
#define APPS_WEFTD_WEFTD_H

#include "block/spec.h"
#include "common/node.h"

struct options {
	struct node node;
	struct export_specs exports;
	uint32_t selftest_timeout_s; /* zero if selftest is off */
	bool check_only;
};

/** The settings that are weftd's and not the engine's, in the form that `weftctl export` shows. */
struct host {
	struct weft_host_opts opts;
	struct weft_export exports[WEFT_MAX_EXPORTS];
};

/**
 * Fill @p options, which starts as zeros. Exits on a wrong option. Otherwise returns an exit
 * status, with a message in @p error unless it is EXIT_SUCCESS. Call node_close() in either case.
 */
int options_read(struct options *options, int argc, char **argv, struct weft_error *error);

/**
 * Fill @p host, which then points into @p options and to memory that is kept until the process
 * exits. Paths are made absolute, so that an exported file works from any folder. Returns an exit
 * status.
 */
int host_describe(struct host *host, const struct options *options, struct weft_error *error);

#endif
