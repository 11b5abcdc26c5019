/*
 * An exact record of latency samples. Values below SAMPLES_COUNTED are counted in a histogram with
 * one bin for each value, and larger ones are kept in an array.
 */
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
	bool incomplete; /* samples were dropped for lack of memory */
	uint64_t counts[SAMPLES_COUNTED];
};

/** Statistics of the samples. The percentiles use the nearest-rank method. */
struct summary {
	double min;
	double p50;
	double avg;
	double p99;
	double p999;
	double max;
};

/** Returns NULL if out of memory. */
struct samples *samples_create(void);
void samples_destroy(struct samples *samples);

/** Record a value of SAMPLES_COUNTED or more. Only samples_add() calls this. */
void samples_add_long(struct samples *samples, uint64_t value);

/** Record one sample. */
static inline void samples_add(struct samples *samples, uint64_t value)
{
	if (value < SAMPLES_COUNTED)
		samples->counts[value]++;
	else
		samples_add_long(samples, value);
}

/** Compute the statistics, each multiplied by @p scale. All are zero if there are no samples. */
struct summary samples_summarize(struct samples *samples, double scale);

#endif
