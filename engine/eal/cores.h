/* EAL's three ways to name cores. EAL panics when it cannot pin an lcore. */
#ifndef WEFT_EAL_CORES_H
#define WEFT_EAL_CORES_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include <weft/weft.h>

#define CORES_TEXT (CPU_SETSIZE * sizeof("1023")) /* holds any set */

/* NULL where the option is absent. With none of the first three, EAL takes the caller's cores. */
struct core_options {
	const char *list; /* -l */
	const char *mask; /* -c */
	const char *map;  /* --lcores */
	const char *main_lcore;
};

/* Check that EAL can read them and the kernel will grant them, and count the lcores. */
int cores_check(const struct core_options *options, uint32_t *lcores, struct weft_error *error);

/* Add the cores of a list such as "0-3,8" to @p set. Returns false if it is no such list. */
bool cores_read_list(const char *text, cpu_set_t *set);

/* Write the calling thread's affinity, such as "0-3,8", and return @p text. */
const char *cores_of_caller(char text[CORES_TEXT]);

#endif
