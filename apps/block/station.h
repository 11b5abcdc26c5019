/* The target's state: what the workers share, and each one's own. */
#ifndef APPS_BLOCK_STATION_H
#define APPS_BLOCK_STATION_H

#include "block/disk.h"
#include "block/job.h"

#include <stdalign.h>

#define MAX_LOGGED_REFUSALS 8U

/* The clients whose refusal has been logged in the present period. */
struct refusals {
	uint64_t until_ms;
	uint32_t count;
	struct weft_nid nids[MAX_LOGGED_REFUSALS];
};

struct station {
	alignas(64) struct block_target *target;
	struct weft_worker *worker;
	/* What has not ended is answered with BLOCK_STALE, so clients bring it to the next target.
	 */
	bool closing;
	struct jobs jobs;
	struct job_queue zeroing; /* of RAM */
	struct job_queue opening;
	struct disk disk;
	struct job_returns returns;
	struct refusals refusals;
};

struct block_target {
	uint32_t export_count;
	uint32_t station_count;
	uint32_t wait_mode;
	bool has_files;
	struct station *stations;
	struct block_export exports[MAX_EXPORTS];
	bool sync_failed; /* the last one, at exit */
};

static inline void request_end(struct weft_request *request, int32_t result)
{
	weft_request_reply(request, result, NULL, 0, NULL, NULL);
}

#endif
