/* Parses and checks EAL's core options in advance, because EAL panics if it cannot pin an lcore. */
#ifndef WEFT_EAL_CORES_H
#define WEFT_EAL_CORES_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

#define CORES_TEXT (CPU_SETSIZE * sizeof("1023")) /* a buffer size that fits any core list */

/*
 * The values of EAL's core options, or NULL. Without -l, -c and --lcores, EAL uses the calling
 * thread's affinity.
 */
struct core_options {
	const char *list; /* -l */
	const char *mask; /* -c */
	const char *map;  /* --lcores */
	const char *main_lcore;
};

/* Check the options' syntax and that this process may use the cores, and count the lcores. */
int cores_check(const struct core_options *options, uint32_t *lcores, struct weft_error *error);

/* Add the cores of a list such as "0-3,8" to @p set. Returns false on a syntax error. */
bool cores_read_list(const char *text, cpu_set_t *set);

/* Format the calling thread's affinity as a list such as "0-3,8", and return @p text. */
const char *cores_of_caller(char text[CORES_TEXT]);

#endif
