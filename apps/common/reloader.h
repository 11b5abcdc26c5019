/*
 * The thread on which a daemon reloads its configuration file after SIGHUP. Reading the file,
 * looking up names and opening storage can all block, so no worker does that.
 */
#ifndef APPS_COMMON_RELOADER_H
#define APPS_COMMON_RELOADER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <weft/weft.h>

/** The caller sets the first four fields, and the rest start as zeros. */
struct reloader {
	const char *path; /* the configuration file, or NULL if there is none */
	/* Apply the file. Returns false, with the cause in @p error, if it has changed nothing. */
	bool (*reload)(void *arg, struct weft_error *error);
	void (*on_wake)(void *arg); /* optional; runs on the thread after reloader_wake() */
	void *arg;

	pthread_t thread;
	bool is_started;
	_Atomic bool is_busy;
	_Atomic bool is_stopping;
};

/** Block SIGHUP. Call this before any thread starts, so that only the reloader gets the signal. */
void reloader_hold_signal(void);

/** Start the thread, which inherits the caller's signal mask. Returns zero or a negative errno. */
int reloader_start(struct reloader *reloader, struct weft_error *error);

/** Make the thread call `on_wake`. Thread: any, between reloader_start() and reloader_join(). */
void reloader_wake(const struct reloader *reloader);

/**
 * Let no further callback begin, and return whether none is running. A running one may be waiting
 * for the workers, so keep polling them until this returns true. Thread: any.
 */
bool reloader_stop(struct reloader *reloader);

/** End the thread, once reloader_stop() has returned true. Does nothing if it has not started. */
void reloader_join(struct reloader *reloader);

#endif
