/* The bytes of a verified run: where they come from, and where those that arrived are saved. */
#ifndef APPS_PERF_CONTENT_H
#define APPS_PERF_CONTENT_H

#include "perf/options.h"

#include <stdint.h>
#include <stdio.h>
#include <weft/weft.h>

/* Each call returns a negative errno on failure, and explains it in `error`. */

struct content {
	const char *data_path;
	const char *output_path;
	FILE *data; /* NULL: a pattern */
	FILE *output;
	uint64_t produced; /* bytes of the file, or words of the pattern */
};

/** Open --data. --output stays untouched until content_begin(). */
int content_open(struct content *content, const struct options *options, struct weft_error *error);
void content_close(struct content *content);

/** Start a pass over the file, or go on with the pattern. */
int content_begin(struct content *content, struct weft_error *error);

/** Returns how many of the next @p length bytes there were: fewer only at the end of the file. */
int64_t content_next(struct content *content, uint8_t *bytes, uint64_t length,
                     struct weft_error *error);

int content_save(struct content *content, const uint8_t *bytes, uint64_t length,
                 struct weft_error *error);

/** End the pass, and with it the output file. */
int content_end(struct content *content, struct weft_error *error);

#endif
