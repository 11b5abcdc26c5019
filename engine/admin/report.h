/* Answers, made of a survey and of what the control thread knows. NULL means no memory. */
#ifndef WEFT_ADMIN_REPORT_H
#define WEFT_ADMIN_REPORT_H

#include <jansson.h>

#include "engine/admin/survey.h"

/* An object with "error" is a refusal. */
typedef json_t *report_fn(struct survey *survey, bool verbose);

/* report_setup.c */
report_fn report_engine;
report_fn report_nets;
report_fn report_routes;
report_fn report_faults;
report_fn report_export;
/* report_peers.c */
report_fn report_peers;
const char *rail_state_name(enum rail_state state);
/* report_ops.c */
report_fn report_ops;
/* counters.c */
report_fn report_stats;
/* prometheus.c */
report_fn report_metrics;

#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))

static inline int process_order(struct weft_process a, struct weft_process b)
{
	return a.nid.value != b.nid.value ? ORDER_OF(a.nid.value, b.nid.value)
	                                  : ORDER_OF(a.pid, b.pid);
}

/* A listener goes by its NID, and an initiator by its PID too. */
static inline json_t *peer_name(struct weft_process id)
{
	return json_string(id.pid == WEFT_PID_LISTENER ? NID_TEXT(id.nid) : PROCESS_TEXT(id));
}

/* These take what they are given, and give NULL if any of it is. So only the last needs a check. */

static inline json_t *unless_failed(json_t *value, int status)
{
	if (status)
		json_decref(value);
	return status ? NULL : value;
}

static inline json_t *with_item(json_t *array, json_t *item)
{
	return unless_failed(array, json_array_append_new(array, item));
}

static inline json_t *with_field(json_t *object, const char *key, json_t *value)
{
	return unless_failed(object, json_object_set_new(object, key, value));
}

#endif
