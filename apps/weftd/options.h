/* weftd's command line, and the configuration file beneath it. */
#ifndef APPS_WEFTD_OPTIONS_H
#define APPS_WEFTD_OPTIONS_H

#include "block/spec.h"
#include "common/node.h"

struct options {
	struct node node;
	struct export_specs exports;
	uint32_t selftest_timeout_s; /* zero: it is no test node */
	bool check_only;
};

/**
 * Exits on a wrong flag. Otherwise returns an exit status, and explains any but EXIT_SUCCESS in
 * @p error. Close the node in either case. @p options starts as zeros.
 */
int options_read(struct options *options, int argc, char **argv, struct weft_error *error);

#endif
