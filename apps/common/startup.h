/* Starting a program's engine, hearing its warnings, and stopping it on a signal. */
#ifndef APPS_COMMON_STARTUP_H
#define APPS_COMMON_STARTUP_H

#include "common/cli.h"

#include <pthread.h>
#include <stdint.h>
#include <weft/weft.h>

/**
 * Raise the descriptor limit, and start EAL if @p args is not empty. Returns an exit status, with
 * a message in @p error unless it is EXIT_SUCCESS.
 */
int startup_eal(struct eal_args args, struct weft_error *error);

/** Call weft_engine_create(). Without EAL arguments, the engine gets one worker. */
int startup_engine(struct eal_args args, struct weft_engine_opts opts, struct weft_engine **engine,
                   struct weft_error *error);

/** The engine's latest warning, which often explains a failure better than its errno does. */
struct warning {
	pthread_mutex_t lock;
	struct weft_error latest;
};

/** Make @p warning, which must outlive the engine, the log callback in @p opts. */
void warning_attach(struct warning *warning, struct weft_engine_opts *opts);

/** Copy the latest warning to @p latest. Returns false if there has been none. */
bool warning_read(struct warning *warning, struct weft_error *latest);

/** Log how to reserve hugepages, if the engine has small pages and the user did not choose that. */
void advise_on_hugepages(struct eal_args args, const struct weft_engine_opts *opts,
                         uint64_t page_size);

/** Block SIGTERM and SIGINT in this thread, and so in the threads that it starts. */
void hold_stop_signals(void);

/** Make SIGTERM and SIGINT stop @p engine. Call hold_stop_signals() before destroying it. */
void stop_on_signals(struct weft_engine *engine);

#endif
