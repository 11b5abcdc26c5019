/* The shared-memory driver: processes on one host, with NIDs such as 7@shm. */
#ifndef WEFT_PMD_SHM_H
#define WEFT_PMD_SHM_H

#include "pmd/drivers.h"

extern const struct qp_driver shm_driver;

#endif
