/* The shared-memory driver: processes on one host, with NIDs such as 7@shm. */
#ifndef WEFT_PMD_SHM_H
#define WEFT_PMD_SHM_H

#include "pmd/qp.h"

/* The shared memory of one connection. Peers must agree on it, so it is part of the version. */
#define SHM_MAILBOX_BYTES (208U << 10)

extern const struct qp_driver shm_driver;

#endif
