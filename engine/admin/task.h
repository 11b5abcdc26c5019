/* A request on its way to its answer. */
#ifndef WEFT_ADMIN_TASK_H
#define WEFT_ADMIN_TASK_H

#include <jansson.h>

#include "base/timer.h"
#include "engine/admin/request.h"

struct task;
/*
 * Takes an object with "answer" and "silent", the workers that it lacks; or with "error". NULL
 * means no memory.
 */
typedef void task_fn(struct task *task, json_t *outcome);

struct task {
	struct admin_request request;
	task_fn *done; /* runs once, perhaps within task_submit() */

	struct weft_engine *engine;
	struct list link;
	struct timer deadline;
	bool applied;
	uint32_t fault_id; /* that it has added */
};

void task_submit(struct weft_engine *engine, struct task *task);
json_t *outcome_of_error(const struct weft_error *error);

#endif
