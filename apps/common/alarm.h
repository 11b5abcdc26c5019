/* Time for a service that has only events: a clock, and an entry that does nothing but expire. */
#ifndef APPS_COMMON_ALARM_H
#define APPS_COMMON_ALARM_H

#include <stdint.h>
#include <weft/weft.h>

/** Monotonic, and as coarse as the kernel's tick, which makes it cheap. */
uint64_t clock_ms(void);

/**
 * Exactly one event follows, WEFT_EVENT_UNLINKED with @p portal and @p cookie. Its status is
 * -ETIMEDOUT unless weft_unlink() or shutdown came first. Errors: those of weft_post().
 */
int alarm_set(struct weft_worker *worker, uint32_t portal, uint64_t cookie, uint32_t ms,
              struct weft_entry_id *id);

#endif
