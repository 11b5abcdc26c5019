/*
 * The order of two stores, seen as a device would see it. Both pages are made read-only, and a
 * copy of other memory is taken at the first store to each.
 */
#ifndef WEFT_TESTS_MLX5_TRAP_H
#define WEFT_TESTS_MLX5_TRAP_H

#include <stdbool.h>
#include <stddef.h>

/* At the first store to @p page, note the @p length bytes at @p watched. */
void trap_set(void *page, const void *watched, size_t length);
/* Whether that store came, and the bytes have not changed since. Removes the trap. */
bool trap_saw_final_bytes(void *page);

#endif
