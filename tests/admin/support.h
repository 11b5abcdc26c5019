/* An administrator of the simulated world's nodes. */
#ifndef WEFT_TESTS_ADMIN_SUPPORT_H
#define WEFT_TESTS_ADMIN_SUPPORT_H

#include "tests/sim/ledger.h"

#define A0 "192.0.2.1@o2ib"
#define A1 "198.51.100.1@o2ib1"
#define B0 "192.0.2.2@o2ib"
#define B1 "198.51.100.2@o2ib1"

#define ADD    0U
#define DELETE WEFT_CHANGE_DELETE

extern struct weft_error refusal; /* of the last change */

/* @p words has NIDs, routes, and peers as [NID,NID], parted by spaces. */
int change_start(const struct node *node, uint32_t flags, const char *words);
bool is_changing(const struct node *node);
/* It succeeds, and every worker follows. */
void change(const struct node *node, uint32_t flags, const char *words);

#endif
