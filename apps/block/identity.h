/* The numbers by which a client tells whether what it wrote is still there. */
#ifndef APPS_BLOCK_IDENTITY_H
#define APPS_BLOCK_IDENTITY_H

#include <stdint.h>

uint64_t identity_random(void);

/** The same until the host restarts; random where the kernel does not say. */
uint64_t identity_of_boot(void);

/** The same for as long as it is the same file or device, whatever its path. */
uint64_t identity_of_store(int fd);

#endif
