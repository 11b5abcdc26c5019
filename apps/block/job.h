/*
 * A job is a request that cannot be answered at once. Jobs wait in one queue per client and export,
 * and start round-robin, so that no queue takes more than a share of its worker's buffers and
 * io_uring slots.
 */
#ifndef APPS_BLOCK_JOB_H
#define APPS_BLOCK_JOB_H

#include "block/export.h"

#define JOB_SLOTS       512U /* started jobs per worker; each has at most one io_uring entry */
#define JOB_MAX_EXTENTS 512U /* extents in one reply */
/* Enough for the 4096 requests that the RPC layer gives a worker, plus replies being sent. */
#define MAX_JOBS (4096U + JOB_SLOTS)

struct block_worker;

/* One client's waiting jobs for one export, and the slots and bytes that its started jobs hold. */
struct client_queue {
	struct list link;
	struct weft_process client;
	const struct block_export *export;
	struct list waiting;
	uint32_t started;
	uint64_t bytes;
};

struct job {
	struct list link; /* in whichever queue the job is waiting */
	struct block_worker *worker;
	struct block_export *export;
	uint32_t *users; /* from worker_use_export() */
	struct weft_request *request;
	struct client_queue *queue; /* NULL if the job did not go through job_enqueue() */
	job_fn *next;               /* the step to run when the job's current wait ends */
	void *buffer;
	uint32_t buffer_bytes;
	uint16_t command;
	uint16_t flags;
	uint64_t handle;
	uint64_t offset;
	uint32_t length;
	uint32_t done; /* bytes of the range completed; for EXTENTS, bytes of reply built */
	uint32_t step; /* enum step in disk.c */
	uint32_t epoch;
	bool is_change; /* the job is counted in the export's `changes` */
	bool is_recovery;
	bool has_heap_buffer;
	int32_t result; /* zero or an enum block_error, from job_pull() or a helper thread */
	union {
		struct block_opened opened;
		uint64_t size;
	} reply;
};

/* One worker's jobs, and its limits for them. */
struct jobs {
	uint32_t count;
	uint32_t in_transfer; /* jobs that wait for the RPC layer to pull data or send a reply */
	uint32_t waiting;
	uint32_t started;
	uint64_t bytes;
	uint64_t max_bytes;
	uint64_t max_client_bytes;
	struct list queues; /* each struct client_queue that has jobs */
	struct list free_queues;
	struct list free_jobs;
	struct client_queue all_queues[MAX_JOBS];
	struct job all_jobs[MAX_JOBS];
};

/** Initialise @p jobs, which is all zero, for one of @p workers workers. */
void jobs_init(struct jobs *jobs, uint32_t workers);

/** Start as many waiting jobs as the limits allow. Returns whether any started. */
bool jobs_start(struct block_worker *worker);

/** Make a job. If none is free or its handle may not write, reply BLOCK_STALE and return NULL. */
struct job *job_create(struct block_worker *worker, struct block_export *export,
                       struct weft_request *request, const struct block_request *cmd);

/** Queue the job. @p start runs once it has a slot, and a pool buffer if @p buffer_bytes > 0. */
void job_enqueue(struct job *job, uint32_t buffer_bytes, job_fn *start);

/** Fetch a write's data from the client into @p sink. Then set `result`, and run @p pulled. */
void job_pull(struct job *job, void *sink, job_fn *pulled);

/** Reply with zero or an enum block_error, and free the job. */
void job_end(struct job *job, int32_t result);

/**
 * Reply with the job's `result` if that is an error, and otherwise with its data: `reply` for OPEN
 * and GET_SIZE, else the first `done` bytes of `buffer`. The job is freed once the reply is sent.
 */
void job_send(struct job *job);

/** Queue an EXTENTS job, with a buffer for its reply. */
void job_enqueue_extents(struct job *job, job_fn *start);

/** Append an extent to the job's reply. Returns whether another one would fit. Thread: any. */
bool job_add_extent(struct job *job, uint64_t length, bool is_hole);

/** Remove and return the first job of @p queue, or NULL if it is empty. */
static inline struct job *job_pop(struct list *queue)
{
	return LIST_POP_OF(queue, struct job, link);
}

/**
 * Make later OPENs wait for this write, trim or zero. Call it once the job needs nothing more from
 * its client. Returns false if the job's handle may not write now.
 */
bool barrier_begin_change(struct job *job);

/** Undo barrier_begin_change(). Does nothing if the job is not counted as a change. */
void barrier_end_change(struct job *job);

/** Whether changes are in flight. None can begin while `write_handle` is NO_HANDLE. Thread: any. */
bool barrier_has_changes(const struct block_export *export);

/** Run @p next for an OPEN job once all earlier changes to its export have completed. */
void barrier_wait(struct job *job, job_fn *next);

/** Resume the OPEN jobs whose wait is over. Returns whether there were any. */
bool barrier_poll(struct block_worker *worker);

#endif
