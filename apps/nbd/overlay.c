#include "nbd/overlay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* The owner of an interval that is not to be sent. */
#define NOBODY UINT64_MAX

/* The starts and ends of all changes cut the export into intervals, each from one to the next. */
struct interval {
	uint64_t start;
	uint64_t owner; /* the number of the newest change that covers it */
	size_t skip_to; /* itself while it is unclaimed; else a later one, with none unclaimed
	                   between */
};

static int compare_starts(const void *left, const void *right)
{
	const uint64_t a = ((const struct interval *)left)->start;
	const uint64_t b = ((const struct interval *)right)->start;

	return (a > b) - (a < b);
}

/* Returns how many there are. The last is only an end, and is never claimed. */
static size_t cut_intervals(struct interval *intervals, const struct journal *journal,
                            const struct block_range *newer, size_t newer_count)
{
	size_t cuts = 0;
	size_t count = 0;

	for (uint64_t number = journal->first; number < journal->end; number++) {
		const struct change *const change = journal_at(journal, number);

		intervals[cuts++].start = change->offset;
		intervals[cuts++].start = change->offset + change->length;
	}
	for (size_t i = 0; i < newer_count; i++) {
		intervals[cuts++].start = newer[i].start;
		intervals[cuts++].start = newer[i].end;
	}
	qsort(intervals, cuts, sizeof(*intervals), compare_starts);
	for (size_t i = 0; i < cuts; i++) {
		if (count > 0 && intervals[i].start == intervals[count - 1].start)
			continue;
		intervals[count] = (struct interval){intervals[i].start, NOBODY, count};
		count++;
	}
	return count;
}

/* It shortens the chain that it follows, so many changes to one range cost no more than few. */
static size_t first_unclaimed(struct interval *intervals, size_t index)
{
	while (intervals[index].skip_to != index) {
		intervals[index].skip_to = intervals[intervals[index].skip_to].skip_to;
		index = intervals[index].skip_to;
	}
	return index;
}

static void claim(struct interval *intervals, size_t count, struct block_range range,
                  uint64_t owner)
{
	const struct interval key = {.start = range.start};
	const struct interval *const first =
		bsearch(&key, intervals, count, sizeof(key), compare_starts);

	for (size_t i = first_unclaimed(intervals, (size_t)(first - intervals));
	     intervals[i].start < range.end; i = first_unclaimed(intervals, i)) {
		intervals[i].owner = owner;
		intervals[i].skip_to = i + 1;
	}
}

int overlay_build(struct overlay *overlay, const struct journal *journal,
                  const struct block_range *newer, size_t newer_count)
{
	const size_t most = MAX(2 * (journal_count(journal) + newer_count), 1);
	struct interval *const intervals = calloc(most, sizeof(*intervals));

	*overlay = (struct overlay){.parts = calloc(most, sizeof(struct change))};
	if (intervals == NULL || overlay->parts == NULL) {
		free(intervals);
		return -ENOMEM;
	}
	const size_t count = cut_intervals(intervals, journal, newer, newer_count);

	for (size_t i = 0; i < newer_count; i++)
		claim(intervals, count, newer[i], NOBODY);
	for (uint64_t number = journal->end; number-- > journal->first;) {
		const struct change *const change = journal_at(journal, number);

		claim(intervals, count,
		      (struct block_range){change->offset, change->offset + change->length},
		      number);
	}
	for (size_t from = 0, to = 1; to < count; to++) {
		if (intervals[to].owner == intervals[from].owner)
			continue;
		if (intervals[from].owner != NOBODY)
			overlay->parts[overlay->count++] =
				change_part(journal_at(journal, intervals[from].owner),
			                    intervals[from].start, intervals[to].start);
		from = to;
	}
	free(intervals);
	return 0;
}

void overlay_free(struct overlay *overlay)
{
	free(overlay->parts);
	*overlay = (struct overlay){0};
}
