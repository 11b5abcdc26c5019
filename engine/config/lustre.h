/* What `lnetctl export` writes and weft has no use for. */
#ifndef WEFT_CONFIG_LUSTRE_H
#define WEFT_CONFIG_LUSTRE_H

#include "engine/config/document.h"

/* Whether @p key under @p parent ("" at the top) is one. It is noted unless @p report is NULL. */
bool lustre_skip_key(struct report *report, const char *parent, const char *key, uint32_t line);

/* The same for a network or a NID of a kind that weft lacks. */
bool lustre_skip_address(struct report *report, const struct value *value);

#endif
