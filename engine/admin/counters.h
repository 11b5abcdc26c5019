/* The one list of counters, for weftctl, DPDK's telemetry and Prometheus. */
#ifndef WEFT_ADMIN_COUNTERS_H
#define WEFT_ADMIN_COUNTERS_H

#include "engine/admin/report.h"

struct counter {
	const char *name; /* that of its field */
	const char *meaning;
	bool is_level; /* it can fall */
	size_t offset;
};

/* Each ends with a NULL name. Of struct weft_stats, and of struct link_counts. */
extern const struct counter worker_counters[];
extern const struct counter link_counters[];

json_int_t counter_read(const struct counter *counter, const void *from);
/* @p object with a field for each. */
json_t *with_counters(json_t *object, const struct counter *counters, const void *from);

#endif
