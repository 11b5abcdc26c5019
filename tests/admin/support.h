/* Helpers that make live changes to the nodes of the simulated world. */
#ifndef WEFT_TESTS_ADMIN_SUPPORT_H
#define WEFT_TESTS_ADMIN_SUPPORT_H

#include "tests/sim/workload.h"

#define A0 "192.0.2.1@o2ib"
#define A1 "198.51.100.1@o2ib1"
#define B0 "192.0.2.2@o2ib"
#define B1 "198.51.100.2@o2ib1"

#define ADD    0U
#define DELETE WEFT_CHANGE_DELETE

extern struct weft_error refusal; /* the error of the last change */

/* @p words has NIDs, routes, and peers as [NID,NID], parted by spaces. */
/* Start a change. @p words lists NIDs, routes, and peers as [NID,NID], separated by spaces. */
int change_start(const struct node *node, uint32_t flags, const char *words);
bool is_changing(const struct node *node);
/* Make a change, which must succeed, and wait until every worker has applied it. */
void change(const struct node *node, uint32_t flags, const char *words);

#endif
