/* Latency samples and their percentiles. */
#include "perf/samples.h"

#include <stdlib.h>

#define FIRST_ROOM 4096U

struct samples *samples_create(void)
{
	return calloc(1, sizeof(struct samples));
}

void samples_destroy(struct samples *samples)
{
	if (samples != NULL)
		free(samples->listed);
	free(samples);
}

void samples_add_long(struct samples *samples, uint64_t value)
{
	if (samples->listed_count == samples->listed_room) {
		const size_t room =
			samples->listed_room == 0 ? FIRST_ROOM : 2 * samples->listed_room;
		uint64_t *const grown = reallocarray(samples->listed, room, sizeof(*grown));

		if (grown == NULL) {
			samples->incomplete = true;
			return;
		}
		samples->listed = grown;
		samples->listed_room = room;
	}
	samples->listed[samples->listed_count++] = value;
}

static int compare(const void *first, const void *second)
{
	const uint64_t a = *(const uint64_t *)first;
	const uint64_t b = *(const uint64_t *)second;

	return (a > b) - (a < b);
}

/* Return the sample of @p rank, where the smallest has rank 1. `listed` must be sorted. */
static double value_of_rank(const struct samples *samples, uint64_t rank)
{
	for (uint32_t value = 0; value < SAMPLES_COUNTED; value++) {
		if (rank <= samples->counts[value])
			return value;
		rank -= samples->counts[value];
	}
	return (double)samples->listed[rank - 1];
}

static double permille(const struct samples *samples, uint64_t total, uint64_t share)
{
	return value_of_rank(samples, (total * share + 999) / 1000);
}

struct summary samples_summarize(struct samples *samples, double scale)
{
	uint64_t total = samples->listed_count;
	double sum = 0;

	for (uint32_t value = 0; value < SAMPLES_COUNTED; value++) {
		total += samples->counts[value];
		sum += (double)samples->counts[value] * value;
	}
	for (size_t i = 0; i < samples->listed_count; i++)
		sum += (double)samples->listed[i];
	if (total == 0)
		return (struct summary){0};
	if (samples->listed_count > 0)
		qsort(samples->listed, samples->listed_count, sizeof(*samples->listed), compare);

	return (struct summary){
		.min = scale * value_of_rank(samples, 1),
		.p50 = scale * permille(samples, total, 500),
		.avg = scale * (sum / (double)total),
		.p99 = scale * permille(samples, total, 990),
		.p999 = scale * permille(samples, total, 999),
		.max = scale * value_of_rank(samples, total),
	};
}
