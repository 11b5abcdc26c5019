/* Who may use an export. */
#ifndef APPS_BLOCK_ACCESS_H
#define APPS_BLOCK_ACCESS_H

#include "block/spec.h"

/** Returns zero, BLOCK_FORBIDDEN, BLOCK_UNPRIVILEGED, or BLOCK_STALE to have the client retry. */
int32_t access_check(const struct export_spec *spec, struct weft_worker *worker,
                     const struct weft_request *request);

/** Log the refusal with its fix. */
void access_explain(const struct export_spec *spec, const struct weft_request *request,
                    int32_t refusal);

#endif
