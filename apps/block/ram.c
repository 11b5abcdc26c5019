/*
 * Serves exports that live in a memory region, which clients read in place.
 *
 * A bitmap records which pages have been written; all others hold zeros and count as holes. It
 * needs no lock: a write sets its bits after copying, and zeroing clears them before its memset.
 */
#include "block/worker.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PAGE           UINT64_C(4096)
#define PAGES_PER_WORD 64U
#define WORD_SPAN      (PAGES_PER_WORD * PAGE)
#define WORDS_PER_POLL 1024U /* bitmap words scanned in one poll, at most */

/* Returns how many bytes can be allocated without swapping or invoking the OOM killer. */
static uint64_t available_memory(void)
{
	static const char *const names[] = {"MemAvailable:", "HugePages_Free:", "Hugepagesize:"};
	uint64_t values[] = {UINT64_MAX >> 20, 0, 0};
	FILE *const file = fopen("/proc/meminfo", "re");
	char line[128];

	while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
		for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
			if (strncmp(line, names[i], strlen(names[i])) == 0)
				values[i] = strtoull(line + strlen(names[i]), NULL, 10);
		}
	}
	if (file != NULL)
		fclose(file);
	return MAX(values[0], values[1] * values[2]) << 10;
}

int ram_open(struct block_export *export, struct weft_engine *engine, struct weft_error *error)
{
	const uint64_t available = available_memory();
	const char *const name = export->spec->name;
	char size[QUANTITY_TEXT];
	struct weft_error cause;
	void *memory;

	export->size = export->spec->ram_bytes;
	export->store_id = random_id();
	export->handle = export->write_handle = new_handle(export->index);
	export->lease_handle = NO_HANDLE;
	/* A region is populated at once, so an oversized one would invoke the OOM killer. */
	if (export->size > available)
		return explain(error, -ENOMEM,
		               "export %s needs %s of memory, and %" PRIu64
		               " MiB are available; ask for less, or export a file",
		               name, format_size(export->size, size), available >> 20);
	export->written = calloc(export->size / WORD_SPAN + 1, sizeof(*export->written));
	if (export->written == NULL)
		return explain(error, -ENOMEM, "no memory for export %s; free some", name);
	const int rc = weft_region_alloc(engine, export->size, &memory, &cause);

	if (rc < 0)
		return explain(error, rc, "export %s: %s", name, cause.text);
	export->memory = memory;
	return 0;
}

/* Returns the mask for the pages [first, end), which must lie in one bitmap word. */
static uint64_t page_bits(uint64_t first, uint64_t end)
{
	return first < end
	               ? UINT64_MAX >> (PAGES_PER_WORD - (end - first)) << first % PAGES_PER_WORD
	               : 0;
}

static uint64_t touched_bits(uint64_t from, uint64_t to)
{
	return page_bits(from / PAGE, howmany(to, PAGE));
}

/* Returns the offset where the bitmap word that covers @p from ends, but at most @p end. */
static uint64_t word_end(uint64_t from, uint64_t end)
{
	return MIN((from / WORD_SPAN + 1) * WORD_SPAN, end);
}

static void mark_written(struct block_export *export, uint64_t from, uint64_t end)
{
	for (uint64_t to; from < end; from = to) {
		to = word_end(from, end);
		atomic_fetch_or(&export->written[from / WORD_SPAN], touched_bits(from, to));
	}
}

static void end_pull(struct job *job)
{
	if (job->result == 0)
		mark_written(job->export, job->offset, job->offset + job->length);
	job_end(job, job->result);
}

/* Zero a range that one bitmap word covers. Returns whether any of its pages had been written. */
static bool zero(struct block_export *export, uint64_t from, uint64_t to, bool keep_allocated)
{
	_Atomic uint64_t *const word = &export->written[from / WORD_SPAN];
	const uint64_t touched = touched_bits(from, to);
	const uint64_t whole =
		page_bits(howmany(from, PAGE), to == export->size ? howmany(to, PAGE) : to / PAGE);
	const uint64_t written = touched & (keep_allocated ? atomic_fetch_or(word, touched)
	                                                   : atomic_fetch_and(word, ~whole));

	for (uint64_t left = written; left != 0; left &= left - 1) {
		const uint64_t page =
			from / WORD_SPAN * WORD_SPAN + (uint64_t)__builtin_ctzll(left) * PAGE;
		const uint64_t start = MAX(page, from);

		memset(export->memory + start, 0, MIN(page + PAGE, to) - start);
	}
	return written != 0;
}

static void zero_slice(struct job *job)
{
	struct block_export *const export = job->export;
	const bool keep_allocated = job->command == BLOCK_ZERO && (job->flags & BLOCK_NO_HOLE);
	bool has_zeroed = false;

	/* One worker zeroes at a time, or it could skip a page that another is still zeroing. */
	if (atomic_exchange(&export->zeroing, true))
		return;
	for (uint32_t i = 0; i < WORDS_PER_POLL && job->done < job->length && !has_zeroed; i++) {
		const uint64_t from = job->offset + job->done;
		const uint64_t to = word_end(from, job->offset + job->length);

		has_zeroed = zero(export, from, to, keep_allocated);
		job->done += (uint32_t)(to - from);
	}
	atomic_store(&export->zeroing, false);
}

static void queue_zeroing(struct job *job)
{
	list_append(&job->worker->zeroing, &job->link);
}

bool ram_poll(struct block_worker *worker)
{
	struct job *const job = job_pop(&worker->zeroing);

	if (job == NULL)
		return false;
	zero_slice(job);
	if (job->done == job->length)
		job_end(job, 0);
	else if (worker->closing)
		job_end(job, BLOCK_STALE);
	else
		queue_zeroing(job);
	return true;
}

/* Returns where the hole (or the data, if !is_hole) at @p from ends, but at most @p end. */
static uint64_t run_end(const struct block_export *export, uint64_t from, uint64_t end,
                        bool is_hole)
{
	for (uint64_t to; from < end; from = to) {
		const uint64_t word = atomic_load(&export->written[from / WORD_SPAN]);

		to = word_end(from, end);
		const uint64_t others = (is_hole ? word : ~word) & touched_bits(from, to);

		if (others != 0)
			return MAX(from, from / WORD_SPAN * WORD_SPAN +
			                         (uint64_t)__builtin_ctzll(others) * PAGE);
	}
	return end;
}

static void list_extents(struct job *job)
{
	/* Bound the scan. The protocol allows a reply to cover only the start of the range. */
	const uint64_t end = job->offset + MIN(job->length, WORDS_PER_POLL * WORD_SPAN);
	bool has_room = true;
	bool is_hole = true;

	for (uint64_t from = job->offset, to; from < end && has_room; from = to) {
		to = run_end(job->export, from, end, is_hole);
		if (to > from)
			has_room = job_add_extent(job, to - from, is_hole);
		is_hole = !is_hole;
	}
	job_send(job);
}

void ram_reply_info(struct job *job)
{
	const struct block_export *const export = job->export;

	job->reply.opened = (struct block_opened){
		.handle = htole64(export->handle),
		.size = htole64(export->size),
		.store_id = htole64(export->store_id),
		.cache_id = htole64(export->store_id),
		.flags = htole32(export_is_read_only(export->spec) ? BLOCK_READ_ONLY : 0),
	};
	if (job->command == BLOCK_GET_SIZE)
		job->reply.size = htole64(export->size);
	job_send(job);
}

void ram_serve(struct block_worker *worker, struct block_export *export,
               struct weft_request *request, const struct block_request *cmd)
{
	uint8_t *const place = export->memory + cmd->offset;

	if (cmd->command == BLOCK_READ) {
		weft_request_reply(request, 0, place, cmd->length, NULL, NULL);
		return;
	}
	if (cmd->command == BLOCK_WRITE && request->data != NULL) {
		memcpy(place, request->data, cmd->length);
		mark_written(export, cmd->offset, cmd->offset + cmd->length);
		reply_with_result(request, 0);
		return;
	}
	struct job *const job = job_create(worker, export, request, cmd);

	if (job == NULL)
		return;
	if (cmd->command == BLOCK_WRITE)
		job_pull(job, place, end_pull);
	else if (cmd->command == BLOCK_GET_SIZE)
		ram_reply_info(job);
	else if (cmd->command == BLOCK_EXTENTS)
		job_enqueue_extents(job, list_extents);
	else
		job_enqueue(job, 0, queue_zeroing);
}
