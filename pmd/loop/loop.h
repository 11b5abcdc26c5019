/*
 * The driver for 0@lo and a node's own NIDs. Both ends of a connection are on the completion queue
 * that dialled it, so workers share nothing and data moves in one direct copy.
 */
#ifndef WEFT_PMD_LOOP_H
#define WEFT_PMD_LOOP_H

#include "pmd/qp.h"

extern const struct qp_driver loop_driver;

#endif
