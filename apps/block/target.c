#include "block/target.h"

#include "block/file.h"
#include "block/opening.h"
#include "block/ram.h"
#include "block/service.h"
#include "block/space.h"
#include "block/station.h"
#include "block/sync.h"
#include "common/alarm.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUDGET         64U
#define ADAPTIVE_TURNS 64U /* a few microseconds; the kernel's threads may need this core */
#define DRAIN_NAP_US   200U

static int out_of_memory(struct weft_error *error)
{
	return explain(error, -ENOMEM, "no memory for the exports; free some");
}

int block_target_create(const struct export_specs *specs, struct block_target **created,
                        struct weft_error *error)
{
	struct block_target *const target = calloc(1, sizeof(*target));
	int rc = 0;

	*created = target;
	if (target == NULL)
		return out_of_memory(error);
	for (uint32_t i = 0; i < specs->count && rc == 0; i++) {
		target->exports[i].spec = &specs->items[i];
		target->exports[i].index = i;
		target->exports[i].fd = -1;
		target->export_count++;
		if (!export_is_ram(&target->exports[i])) {
			target->has_files = true;
			rc = file_open(target->exports, i, error);
		}
	}
	return rc;
}

static int start_threads(struct block_export *export, struct weft_error *error)
{
	int rc = job_thread_start(&export->sync_thread, sync_serve);

	if (rc == 0)
		rc = job_thread_start(&export->space_thread, space_serve);
	return rc < 0 ? explain(error, rc,
	                        "cannot start a thread for export %s: %s; raise ulimit -u",
	                        export->spec->name, strerror(-rc))
	              : 0;
}

static void stop_threads(struct block_export *export)
{
	job_thread_stop(&export->sync_thread);
	job_thread_stop(&export->space_thread);
}

static int finish_exports(struct block_target *target, struct weft_engine *engine,
                          struct weft_error *error)
{
	int rc = 0;

	for (uint32_t i = 0; i < target->export_count && rc == 0; i++) {
		struct block_export *const export = &target->exports[i];

		rc = export_is_ram(export) ? ram_open(export, engine, error)
		                           : start_threads(export, error);
	}
	return rc;
}

static int add_station(struct block_target *target, struct weft_worker *worker, uint32_t workers,
                       struct weft_error *error)
{
	struct station *const station = &target->stations[target->station_count++];
	const struct weft_service_opts opts = {.size = sizeof(opts),
	                                       .service = BLOCK_SERVICE,
	                                       .on_request = block_service_handle,
	                                       .arg = station};

	*station = (struct station){.target = target, .worker = worker};
	STAILQ_INIT(&station->zeroing);
	STAILQ_INIT(&station->opening);
	job_returns_init(&station->returns);
	if (jobs_init(&station->jobs, workers) < 0)
		return out_of_memory(error);
	int rc = target->has_files ? disk_open(&station->disk, error) : 0;

	if (rc < 0)
		return rc;
	rc = weft_service_open(worker, &opts);
	if (rc < 0)
		explain(error, rc, "cannot offer the exports: %s; free memory", strerror(-rc));
	return rc;
}

int block_target_attach(struct block_target *target, struct weft_engine *engine,
                        struct weft_error *error)
{
	struct weft_info info = {.size = sizeof(info)};

	weft_engine_info(engine, &info);
	target->wait_mode = info.wait_mode;
	target->stations =
		aligned_alloc(alignof(struct station), info.workers * sizeof(struct station));
	if (target->stations == NULL)
		return out_of_memory(error);
	int rc = finish_exports(target, engine, error);

	for (uint32_t i = 0; i < info.workers && rc == 0; i++)
		rc = add_station(target, weft_engine_worker(engine, i), info.workers, error);
	return rc;
}

/* Returns false only if all that is left waits for an event or for the ring. */
static bool take_turn(struct station *station)
{
	if (station->jobs.count == station->jobs.lent)
		return false;
	bool busy = jobs_start(station);

	busy |= ram_work(station);
	busy |= disk_work(station);
	busy |= job_returns_collect(&station->returns);
	busy |= opening_work(station);
	return busy;
}

bool block_target_turn(struct block_target *target, const struct weft_worker *worker)
{
	return take_turn(&target->stations[weft_worker_index(worker)]);
}

int block_target_serve(struct weft_worker *worker, void *arg)
{
	struct block_target *const target = arg;
	struct station *const station = &target->stations[weft_worker_index(worker)];
	const uint32_t patience = target->wait_mode == WEFT_WAIT_ADAPTIVE ? ADAPTIVE_TURNS : 0;
	uint32_t idle_turns = 0;

	for (;;) {
		const bool busy = block_target_turn(target, worker);
		/* weft_wait() would sleep through the ring's completions. */
		const bool in_kernel = station->disk.in_flight > 0;
		const int events = weft_wait(worker, BUDGET, busy || in_kernel ? 0 : WEFT_FOREVER);

		if (events < 0)
			return events == -ESHUTDOWN ? 0 : events;
		if (busy || events > 0)
			idle_turns = 0;
		else if (in_kernel && target->wait_mode != WEFT_WAIT_SPIN &&
		         idle_turns++ >= patience)
			disk_sleep(station);
	}
}

void block_target_drain(void *arg, uint32_t grace_ms)
{
	struct block_target *const target = arg;
	struct station *const end = target->stations + target->station_count;
	const uint64_t deadline_ms = clock_ms() + grace_ms;
	uint32_t left;

	for (struct station *station = target->stations; station < end; station++)
		weft_service_close(station->worker, BLOCK_SERVICE);
	for (uint32_t i = 0; i < target->export_count; i++)
		atomic_store(&target->exports[i].closing, true);
	do {
		const bool closing = clock_ms() >= deadline_ms;
		bool busy = false;

		left = 0;
		for (struct station *station = target->stations; station < end; station++) {
			station->closing = closing;
			busy |= take_turn(station);
			busy |= weft_poll(station->worker, BUDGET) > 0;
			/* The engine ends those that wait for a client. */
			left += station->jobs.count - (closing ? station->jobs.lent : 0);
		}
		if (left > 0 && !busy)
			usleep(DRAIN_NAP_US);
	} while (left > 0);
	for (uint32_t i = 0; i < target->export_count; i++) {
		stop_threads(&target->exports[i]);
		if (!export_is_ram(&target->exports[i]) && !lease_close(&target->exports[i]))
			target->sync_failed = true;
	}
}

int block_target_status(const struct block_target *target, struct weft_error *error)
{
	return target->sync_failed
	               ? explain(error, -EIO,
	                         "not every export could be synced at exit; repair the storage, and start weftd again")
	               : 0;
}

void block_target_destroy(struct block_target *target)
{
	if (target == NULL)
		return;
	for (uint32_t i = 0; i < target->station_count; i++) {
		disk_close(&target->stations[i].disk);
		jobs_fini(&target->stations[i].jobs);
	}
	for (uint32_t i = 0; i < target->export_count; i++) {
		stop_threads(&target->exports[i]);
		if (target->exports[i].fd >= 0)
			close(target->exports[i].fd);
		free(target->exports[i].written);
		newer_fini(&target->exports[i].lease.newer);
	}
	free(target->stations);
	free(target);
}
