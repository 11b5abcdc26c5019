/* The numbers by which gateways recognise a store, and a start of the target. */
#ifndef APPS_BLOCK_IDENTITY_H
#define APPS_BLOCK_IDENTITY_H

#include <stddef.h>
#include <stdint.h>

uint64_t identity_random(void);

/** A new handle for the export with this index. */
uint64_t identity_handle(uint32_t index);

uint64_t identity_hash(const uint64_t *facts, size_t count);

/** The same for the same file or device, also after a remount or a reboot, and whatever its size.
 */
uint64_t identity_of_store(int fd);

#endif
