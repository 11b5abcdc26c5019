/* Calibrates the cycle counter against CLOCK_MONOTONIC. */
#include "perf/ticks.h"

#include <time.h>

#define CALIBRATION_NS 10000000
#define READINGS       8

struct reading {
	uint64_t ns;
	uint64_t ticks;
};

uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Read both clocks at one instant. Keep the fastest of several tries, as any may be preempted. */
static struct reading read_both_clocks(void)
{
	struct reading best = {0};
	uint64_t narrowest = UINT64_MAX;

	for (int i = 0; i < READINGS; i++) {
		const uint64_t before = ticks_now();
		const uint64_t ns = monotonic_ns();
		const uint64_t width = ticks_now() - before;

		if (width < narrowest) {
			narrowest = width;
			best = (struct reading){ns, before + width / 2};
		}
	}
	return best;
}

double ticks_per_ns(void)
{
	static double ratio;

	if (ratio == 0) {
		const struct reading first = read_both_clocks();
		struct reading last;

		do
			last = read_both_clocks();
		while (last.ns - first.ns < CALIBRATION_NS);
		ratio = (double)(last.ticks - first.ticks) / (double)(last.ns - first.ns);
	}
	return ratio;
}
