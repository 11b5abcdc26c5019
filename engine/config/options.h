/* Validation and defaults of an application's struct weft_engine_opts. */
#ifndef WEFT_CONFIG_OPTIONS_H
#define WEFT_CONFIG_OPTIONS_H

#include <errno.h>

#include <weft/weft.h>

/*
 * Check @p given, and copy it to @p opts with the defaults filled in. Fields whose default depends
 * on EAL or on a driver stay zero.
 */
int options_read(const struct weft_engine_opts *given, struct weft_engine_opts *opts,
                 struct weft_error *error);
/* Returns -E2BIG if a route or a peer sets a reserved field. */
int options_check_reserved(const struct weft_route *routes, uint32_t route_count,
                           const struct weft_peer *peers, uint32_t peer_count,
                           struct weft_error *error);

#endif
