/* Starting a program's engine, and stopping it on a signal. */
#ifndef APPS_COMMON_STARTUP_H
#define APPS_COMMON_STARTUP_H

#include "common/cli.h"

#include <stdint.h>
#include <weft/weft.h>

/**
 * Raise the descriptor limit and start EAL, if there are arguments for it.
 * Returns an exit status, and explains any but EXIT_SUCCESS in @p error.
 */
int startup_eal(struct eal_args args, struct weft_error *error);

/** weft_engine_create(); but without EAL arguments, there is one worker. */
int startup_engine(struct eal_args args, struct weft_engine_opts opts, struct weft_engine **engine,
                   struct weft_error *error);

/** One line on how to get hugepages, if the pages are small and the user did not ask for that. */
void advise_on_hugepages(struct eal_args args, const struct weft_engine_opts *opts,
                         uint64_t page_size);

/** Keep SIGTERM and SIGINT pending for this thread and those it starts. */
void hold_stop_signals(void);

/** Let them through to weft_engine_stop(). Hold them again before destroying the engine. */
void stop_on_signals(struct weft_engine *engine);

#endif
