/*
 * Reports turn a snapshot and the control thread's own state into the JSON answer to a request.
 * They return NULL when out of memory.
 */
#ifndef WEFT_ADMIN_REPORT_H
#define WEFT_ADMIN_REPORT_H

#include <jansson.h>

#include "engine/admin/snapshot.h"
#include "engine/link/wire/large_nid.h"

/* A report that fails returns an object with an "error" key. */
typedef json_t *report_fn(struct snapshot *snapshot);

report_fn report_engine, report_nets, report_routes, report_faults, report_export, report_peers,
	report_ops, report_stats, report_metrics;

extern const char *const rail_state_names[];

/* The description of one counter, which weftctl, DPDK telemetry and Prometheus all use. */
struct counter {
	const char *name;
	const char *meaning;
	bool is_gauge; /* a 32-bit value that can fall, and not a 64-bit total */
	size_t offset;
};

/* The fields of struct weft_stats and of struct link_counts. A NULL name ends each table. */
extern const struct counter worker_counters[];
extern const struct counter link_counters[];

/* Read @p counter from the struct at @p from. */
json_int_t counter_read(const struct counter *counter, const void *from);
/* Add each of @p counters to @p object, and return the object or NULL, as with_field() does. */
json_t *with_counters(json_t *object, const struct counter *counters, const void *from);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline int process_order(struct weft_process a, struct weft_process b)
{
	return a.nid.value != b.nid.value ? large_nid_compare(a.nid, b.nid) : COMPARE(a.pid, b.pid);
}

/* The name of a peer in reports: its NID, with its PID unless that is the listening PID. */
static inline json_t *peer_name(struct weft_process id)
{
	return json_string(id.pid == WEFT_PID_LISTENER ? NID_TEXT(id.nid) : PROCESS_TEXT(id));
}

/*
 * These helpers take over the references that they are given. If an argument is NULL or memory runs
 * out, they release the rest and return NULL, so a chain of calls needs only one check, at its end.
 */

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
