/* weftd's own settings, in the form that the engine adds to `weftctl export`. */
#ifndef APPS_WEFTD_HOST_H
#define APPS_WEFTD_HOST_H

#include "weftd/options.h"

struct host {
	struct weft_host_opts opts;
	struct weft_export exports[MAX_EXPORTS];
	char *paths[MAX_EXPORTS];
	char **eal_args;
};

/**
 * Relative paths become absolute, so that the exported file works from any folder.
 * @p host points into @p options. Free it after a failure too. Returns an exit status.
 */
int host_describe(struct host *host, const struct options *options, struct weft_error *error);

void host_free(struct host *host);

#endif
