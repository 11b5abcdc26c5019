/* The library's latest warning, which is closer to a failure's cause than a status is. */
#ifndef APPS_COMMON_WARNING_H
#define APPS_COMMON_WARNING_H

#include <pthread.h>
#include <stdbool.h>
#include <weft/weft.h>

struct warning {
	pthread_mutex_t lock;
	struct weft_error latest;
};

/** Make it the engine's log. It must stay where it is until the engine has gone. */
void warning_attach(struct warning *warning, struct weft_engine_opts *opts);

/** Returns false if there has been none. */
bool warning_read(struct warning *warning, struct weft_error *latest);

#endif
