/* Every sample of a run, exactly: short ones are counted by value, and long ones are listed. */
#ifndef APPS_PERF_SAMPLES_H
#define APPS_PERF_SAMPLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SAMPLES_COUNTED (1U << 18)

struct samples {
	uint64_t *listed;
	size_t listed_count;
	size_t listed_room;
	bool incomplete; /* the list could not grow */
	uint64_t counts[SAMPLES_COUNTED];
};

/** A percentile is the least sample that so many of them do not exceed. */
struct summary {
	double min;
	double p50;
	double avg;
	double p99;
	double p999;
	double max;
};

/** NULL without memory. */
struct samples *samples_create(void);
void samples_destroy(struct samples *samples);

void samples_add_long(struct samples *samples, uint64_t value);

static inline void samples_add(struct samples *samples, uint64_t value)
{
	if (value < SAMPLES_COUNTED)
		samples->counts[value]++;
	else
		samples_add_long(samples, value);
}

/** Each figure is multiplied by @p scale. Without samples, all are zero. */
struct summary samples_summarize(struct samples *samples, double scale);

#endif
