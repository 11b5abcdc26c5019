/*
 * Random PUTs and GETs between the end nodes, each checked against the events at both of its ends.
 */
#ifndef WEFT_TESTS_SOAK_TRANSFERS_H
#define WEFT_TESTS_SOAK_TRANSFERS_H

#include "tests/soak/soak.h"

#define LAZY_PORTAL 5U

/* Reset the state for a new seed. */
void transfers_open(void);

/* Start one transfer of a random kind and length. */
void transfers_start(struct node *initiator, uint32_t worker, struct node *target);
/*
 * At random: start a transfer, post an entry for a waiting PUT, cancel an operation or unlink an
 * entry.
 */
void transfers_act(void);

/* Wait for every operation, unlink the remaining entries, and check and free every transfer. */
void transfers_finish(void);

#endif
