/* Asking every worker about itself, from the control thread. Nobody waits for anybody. */
#ifndef WEFT_ADMIN_SURVEY_H
#define WEFT_ADMIN_SURVEY_H

#include "engine/admin/inspect.h"

#define SURVEY_PATIENCE_MS 2000U /* for each of a worker's slices */

struct probe {
	struct thread_msg msg;
	struct survey *survey;
	uint32_t worker;
	bool out;
	bool current; /* else it went out for an earlier survey */
	uint64_t sent_ns;
	struct slice slice;
};

struct survey;
typedef void survey_fn(struct survey *survey);

struct survey {
	struct weft_engine *engine;
	survey_fn *done; /* never within survey_begin() */
	uint32_t topics;
	struct timer timer;
	struct probe *probes[WEFT_MAX_WORKERS];

	/* Until survey_end(). */
	uint64_t missing; /* workers that have not said all */
	struct row *rows;
	size_t count;
	size_t capacity;
	uint64_t omitted; /* operations */
	bool out_of_memory;
	/* Each worker's last, so that a sum does not fall when one is missing. */
	struct weft_stats stats[WEFT_MAX_WORKERS];
};

void survey_init(struct survey *survey, struct weft_engine *engine, survey_fn *done);
void survey_begin(struct survey *survey, uint32_t topics);
void survey_add_row(struct survey *survey, const struct row *row);
typedef int row_order_fn(const void *a, const void *b);
void survey_sort(struct survey *survey, row_order_fn *order);
/* Also before it is done. */
void survey_end(struct survey *survey);
/* Once no mail is delivered any more. */
void survey_fini(struct survey *survey);

#endif
