/* Opening the file or device behind an export. */
#ifndef APPS_BLOCK_FILE_H
#define APPS_BLOCK_FILE_H

#include "block/export.h"

/**
 * Open and lock exports[index], waiting briefly for another process to let go of it.
 * Errors are explained in @p error. The caller closes `fd` even then.
 */
int file_open(struct block_export *exports, uint32_t index, struct weft_error *error);

#endif
