/* Consistency checks of NIDs, routes and peers, shared by files, new engines and live changes. */
#ifndef WEFT_CONFIG_CHECK_H
#define WEFT_CONFIG_CHECK_H

#include <weft/weft.h>

/* Check the NIDs, routes and peers of @p opts, whose counts must already be within their limits. */
int config_check_fit(const struct weft_engine_opts *opts, struct weft_error *error);
/* Check one configured peer: its NIDs must be on tcp or o2ib, with no zero NID between them. */
int config_check_peer(const struct weft_peer *peer, struct weft_error *error);

#endif
