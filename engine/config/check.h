/* Whether NIDs, routes and peers fit together: one judge for files, new engines and changes. */
#ifndef WEFT_CONFIG_CHECK_H
#define WEFT_CONFIG_CHECK_H

#include <weft/weft.h>

/* Reads only the flags and the three lists, whose lengths are within their limits. */
int config_check_fit(const struct weft_engine_opts *opts, struct weft_error *error);
/* What can be said of one peer by itself. */
int config_check_peer(const struct weft_peer *peer, struct weft_error *error);

#endif
