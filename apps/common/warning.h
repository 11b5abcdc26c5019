/* Keeps the engine's latest warning, which often explains a failure better than its errno does. */
#ifndef APPS_COMMON_WARNING_H
#define APPS_COMMON_WARNING_H

#include <pthread.h>
#include <stdbool.h>
#include <weft/weft.h>

struct warning {
	pthread_mutex_t lock;
	struct weft_error latest;
};

/**
 * Set @p warning as the log callback in @p opts. It must stay valid until the engine is destroyed.
 */
void warning_attach(struct warning *warning, struct weft_engine_opts *opts);

/** Copy the latest warning to @p latest. Returns false if there has been none. */
bool warning_read(struct warning *warning, struct weft_error *latest);

#endif
