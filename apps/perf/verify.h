/*
 * A run that checks every byte. It goes in batches, and each message of a batch has its own place
 * at both ends. The clock runs only while the batch travels. Outside that time, one plain transfer
 * takes the bytes to the server before GETs, or fetches them from it after PUTs with no echo.
 */
#ifndef APPS_PERF_VERIFY_H
#define APPS_PERF_VERIFY_H

#include "perf/batch.h"
#include "perf/content.h"

#include <stdint.h>

/** How many messages of @p size make a batch. */
uint32_t verify_batch_length(const struct options *options, uint32_t size);

/** @p mirror is as long as the session's area, and is the sink of its echoes. */
struct tally verify_run(const struct batch *whole, struct content *content, uint8_t *mirror);

#endif
