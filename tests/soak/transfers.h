/* Random PUTs and GETs between the hosts, each checked against what both of its ends saw. */
#ifndef WEFT_TESTS_SOAK_TRANSFERS_H
#define WEFT_TESTS_SOAK_TRANSFERS_H

#include "tests/soak/soak.h"

#define LAZY_PORTAL 5U

void transfers_open(void);

void transfers_start(struct node *initiator, uint32_t worker, struct node *target);
/* Start a transfer, post an entry that a PUT waits for, cancel or unlink. */
void transfers_act(void);

/* Let every operation end, unlink what is left, and check and free every transfer. */
void transfers_finish(void);

#endif
