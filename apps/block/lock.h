/* Keeping other writers off an exported file or device. */
#ifndef APPS_BLOCK_LOCK_H
#define APPS_BLOCK_LOCK_H

#include <stdbool.h>

/**
 * Take both kinds of advisory lock, without waiting: flock(), and the byte locks that qemu uses.
 * They last until @p fd is closed. Errors: -EBUSY; those of the two calls.
 */
int lock_image(int fd, bool read_only);

#endif
