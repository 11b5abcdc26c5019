/* A coarse clock, and timers built from entries that expire. */
#include "common/alarm.h"

#include <time.h>

uint64_t clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

int alarm_set(struct weft_worker *worker, uint32_t portal, uint64_t cookie, uint32_t ms,
              struct weft_entry_id *id)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_GET,
		/* No process has this NID, so no message can match the entry. */
		.source = {.nid = {UINT64_MAX}, .pid = WEFT_PID_LISTENER},
		.portal = portal,
		.match_bits = weft_unique_bits(worker),
		.cookie = cookie,
		.timeout_ms = ms > 0 ? ms : 1,
	};

	return weft_post(worker, &entry, id);
}
