/* The payload of a verified run: the --data file or a pattern, and the --output file. */
#ifndef APPS_PERF_CONTENT_H
#define APPS_PERF_CONTENT_H

#include "perf/options.h"

#include <stdint.h>
#include <stdio.h>
#include <weft/weft.h>

struct content {
	const char *data_path;
	const char *output_path;
	FILE *data; /* NULL if the payload is the generated pattern */
	FILE *output;
	uint64_t produced; /* bytes read from the file, or words generated of the pattern */
	bool failed;       /* a call below has failed; as with ferror(), this stays set */
	struct weft_error error;
};

/** Open the --data file. Call content_close() even if this fails. */
void content_open(struct content *content, const struct options *options);
void content_close(struct content *content);

/** Start the run for one size: rewind the --data file, and create the --output file. */
void content_begin(struct content *content);

/** Read the next @p length bytes. Returns fewer at the end of the file, and zero after an error. */
uint64_t content_next(struct content *content, uint8_t *bytes, uint64_t length);

/** Append received bytes to the --output file, if there is one. */
void content_save(struct content *content, const uint8_t *bytes, uint64_t length);

/** Close the --output file. */
void content_end(struct content *content);

/** Check that --output and --plot are writable, and differ from each other, --data and stdout. */
int paths_check(const struct options *options, struct weft_error *error);

/** Put "cannot write OPTION 'PATH'" in @p error, and return -@p cause. */
int path_unwritable(const char *option, const char *path, int cause, struct weft_error *error);

#endif
