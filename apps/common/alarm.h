/* Time for event-driven services: a cheap clock, and a timer that arrives as a weft event. */
#ifndef APPS_COMMON_ALARM_H
#define APPS_COMMON_ALARM_H

#include <stdint.h>
#include <weft/weft.h>

/** Read CLOCK_MONOTONIC_COARSE, which is cheap and advances only at the kernel's tick. */
uint64_t clock_ms(void);

/**
 * Set a timer, by posting an entry that matches nothing and expires after @p ms. Exactly one
 * WEFT_EVENT_UNLINKED with @p portal and @p cookie follows. Its status is -ETIMEDOUT unless
 * weft_unlink() or shutdown came first. Errors: those of weft_post().
 */
int alarm_set(struct weft_worker *worker, uint32_t portal, uint64_t cookie, uint32_t ms,
              struct weft_entry_id *id);

#endif
