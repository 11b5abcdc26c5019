/* Reduces the journal to non-overlapping changes, each holding the newest data for its range. */
#include "nbd/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* The `owner` of an interval that is not to be resent. */
#define NO_OWNER UINT64_MAX

/* The start and end offsets of all changes split the export into consecutive intervals. */
struct interval {
	uint64_t start;
	uint64_t owner; /* number of the newest change that covers the interval */
	size_t skip_to; /* own index if unclaimed; else points toward the next unclaimed one */
};

static int compare_starts(const void *left, const void *right)
{
	const uint64_t a = ((const struct interval *)left)->start;
	const uint64_t b = ((const struct interval *)right)->start;

	return (a > b) - (a < b);
}

/* Fill @p intervals in order, and return their number. The last one only marks the end. */
static size_t build_intervals(struct interval *intervals, const struct journal *journal,
                              const struct block_range *overwritten, size_t overwritten_count)
{
	size_t cuts = 0;
	size_t count = 0;

	for (uint64_t number = journal->first; number < journal->end; number++) {
		const struct change *const change = journal_at(journal, number);

		intervals[cuts++].start = change->offset;
		intervals[cuts++].start = change->offset + change->length;
	}
	for (size_t i = 0; i < overwritten_count; i++) {
		intervals[cuts++].start = overwritten[i].start;
		intervals[cuts++].start = overwritten[i].end;
	}
	qsort(intervals, cuts, sizeof(*intervals), compare_starts);
	for (size_t i = 0; i < cuts; i++) {
		if (count > 0 && intervals[i].start == intervals[count - 1].start)
			continue;
		intervals[count] = (struct interval){intervals[i].start, NO_OWNER, count};
		count++;
	}
	return count;
}

/* Find the next unclaimed interval. As in union-find, path halving keeps repeated calls cheap. */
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

int replay_build(struct replay *replay, const struct journal *journal,
                 const struct block_range *overwritten, size_t overwritten_count)
{
	const size_t capacity = MAX(2 * (journal_count(journal) + overwritten_count), 1);
	struct interval *const intervals = calloc(capacity, sizeof(*intervals));

	*replay = (struct replay){.parts = calloc(capacity, sizeof(struct change))};
	if (intervals == NULL || replay->parts == NULL) {
		free(intervals);
		return -ENOMEM;
	}
	const size_t count = build_intervals(intervals, journal, overwritten, overwritten_count);

	for (size_t i = 0; i < overwritten_count; i++)
		claim(intervals, count, overwritten[i], NO_OWNER);
	for (uint64_t number = journal->end; number-- > journal->first;) {
		const struct change *const change = journal_at(journal, number);

		claim(intervals, count,
		      (struct block_range){change->offset, change->offset + change->length},
		      number);
	}
	for (size_t from = 0, to = 1; to < count; to++) {
		if (intervals[to].owner == intervals[from].owner)
			continue;
		if (intervals[from].owner != NO_OWNER)
			replay->parts[replay->count++] =
				change_part(journal_at(journal, intervals[from].owner),
			                    intervals[from].start, intervals[to].start);
		from = to;
	}
	free(intervals);
	return 0;
}

void replay_free(struct replay *replay)
{
	free(replay->parts);
	*replay = (struct replay){0};
}
