/* The target's shared and per-worker state, and the functions that serve requests on a worker. */
#ifndef APPS_BLOCK_WORKER_H
#define APPS_BLOCK_WORKER_H

#include "block/job.h"
#include "common/text.h"

#include <liburing.h>
#include <stdalign.h>

struct disk {
	struct io_uring ring;
	bool is_open;
	uint32_t in_flight;
};

struct block_worker {
	alignas(CACHE_LINE) struct block_target *target;
	struct weft_worker *weft_worker;
	bool closing; /* fail unfinished jobs with BLOCK_STALE, so that their clients retry */
	struct list zeroing; /* TRIM and ZERO jobs on RAM exports */
	struct list waiting_opens;
	struct disk disk;
	struct job_returns returns;
	struct log_limit refusals;
	struct jobs jobs;
};

struct block_target {
	uint32_t export_count;
	uint32_t worker_count;
	uint32_t wait_mode;
	bool has_files;
	struct block_worker *workers;
	struct block_export exports[WEFT_MAX_EXPORTS];
	bool sync_failed; /* an export's final sync at exit has failed */
};

/** Reply to a request with zero or an enum block_error, and no data. */
static inline void reply_with_result(struct weft_request *request, int32_t result)
{
	weft_request_reply(request, result, NULL, 0, NULL, NULL);
}

/** The handler of the block service. Its argument is the struct block_worker. */
weft_request_fn block_service_handle;

/** Serve a validated request other than OPEN, on a RAM export or on a file or device. */
void ram_serve(struct block_worker *worker, struct block_export *export,
               struct weft_request *request, const struct block_request *cmd);
void disk_serve(struct block_worker *worker, struct block_export *export,
                struct weft_request *request, const struct block_request *cmd);

/** Reply to an OPEN or a GET_SIZE, on a RAM export or on a file or device. */
job_fn ram_reply_info, disk_reply_info;

/** Do a bounded part of one TRIM or ZERO job on a RAM export. Returns whether there was one. */
bool ram_poll(struct block_worker *worker);

/** Set up a worker's io_uring. Returns zero or a negative errno. */
int disk_open(struct disk *disk, struct weft_error *error);

/** Submit queued disk I/O and process completions. Returns whether there were completions. */
bool disk_poll(struct block_worker *worker);

/** Sleep until the io_uring has a completion or the engine's worker has an event. */
void disk_sleep(struct block_worker *worker);

#endif
