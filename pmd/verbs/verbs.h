/* The verbs driver: RDMA through libibverbs, on any device with reliable connections. */
#ifndef WEFT_PMD_VERBS_VERBS_H
#define WEFT_PMD_VERBS_VERBS_H

#include "pmd/qp.h"

extern const struct qp_driver verbs_driver;

#endif
