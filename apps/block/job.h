/*
 * A request that cannot be answered at once. Jobs wait in a queue for each client and start in
 * turn, so that no client takes more than a share of its worker's buffers and ring slots.
 */
#ifndef APPS_BLOCK_JOB_H
#define APPS_BLOCK_JOB_H

#include "block/export.h"

#define JOB_SLOTS       512U /* started on one worker; each has at most one entry in the ring */
#define JOB_MAX_EXTENTS 512U /* in one reply */

struct account;

typedef void job_fn(struct job *job);

struct job {
	STAILQ_ENTRY(job) link; /* in the one queue where it waits */
	struct station *station;
	struct block_export *export;
	struct weft_request *request;
	struct account *account; /* NULL if it takes no share */
	job_fn *next;            /* what follows its turn, its pull, or a thread's work */
	void *buffer;
	uint32_t buffer_bytes;
	uint16_t command;
	uint16_t flags;
	uint64_t handle;
	uint64_t offset;
	uint32_t length;
	uint32_t done; /* bytes of the range; for EXTENTS, of the reply */
	uint32_t step; /* the store's own */
	uint32_t era;
	bool is_change;
	bool is_recovery;
	int32_t result; /* of its pull, or of a thread's work: zero or an enum block_error */
	union {
		struct block_opened opened;
		uint64_t size;
	} reply;
};

/* One worker's. */
struct jobs {
	uint32_t count;
	uint32_t lent; /* of those, the ones that wait for the fabric */
	uint32_t waiting;
	uint32_t started;
	uint64_t bytes;
	uint64_t max_bytes;
	uint64_t max_client_bytes;
	TAILQ_HEAD(, account) accounts; /* of clients that have jobs */
	TAILQ_HEAD(, account) free_accounts;
	struct job_queue free_jobs;
	struct account *all_accounts;
	struct job *all_jobs;
};

/** Errors: -ENOMEM. jobs_fini() also undoes a failed call. */
int jobs_init(struct jobs *jobs, uint32_t workers);
void jobs_fini(struct jobs *jobs);

/** Start the jobs whose turn it is. Returns whether there were any. */
bool jobs_start(struct station *station);

/** Returns NULL, having replied, if there is no room, or it is a change that may not start. */
struct job *job_create(struct station *station, struct block_export *export,
                       struct weft_request *request, const struct block_request *asked);

/** Call @p start in the job's turn, with a pool buffer unless @p buffer_bytes is zero. */
void job_enqueue(struct job *job, uint32_t buffer_bytes, job_fn *start);

/** Pull `length` bytes. @p pulled follows whether or not it worked, and `result` says which. */
void job_pull(struct job *job, void *sink, job_fn *pulled);

/** Reply with zero or an enum block_error, and free the job. */
void job_end(struct job *job, int32_t result);

/**
 * End the job with its `result`, or if that is zero, with its data: `reply` for OPEN and GET_SIZE,
 * and else the first `done` bytes of the buffer. The job is freed once they have left.
 */
void job_send(struct job *job);

/** Queue an EXTENTS job, with a buffer for its reply. */
void job_enqueue_extents(struct job *job, job_fn *start);

/** Add to the reply in the buffer. Returns whether there is room for another. Thread: any. */
bool job_add_extent(struct job *job, uint64_t length, bool is_hole);

static inline struct job *job_queue_pop(struct job_queue *queue)
{
	struct job *const job = STAILQ_FIRST(queue);

	if (job != NULL)
		STAILQ_REMOVE_HEAD(queue, link);
	return job;
}

#endif
