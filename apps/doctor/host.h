/* Reading /proc, /sys and /dev. A path is given from /, and looked up under the root. */
#ifndef APPS_DOCTOR_HOST_H
#define APPS_DOCTOR_HOST_H

#include "common/text.h"

#include <dirent.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>

#define HOST_UNLIMITED UINT64_MAX

struct host {
	const char *root; /* empty for / */
};

/* A path, a line or a command, by value. What is too long for it is cut. */
struct phrase {
	char text[PATH_MAX];
};

struct phrase phrase(const char *format, ...) PRINTF(1, 2);

/** @p word as a shell must have it. */
struct phrase quoted(const char *word);

/** What follows @p key on the first line that starts with it, trimmed. Empty if there is none. */
struct phrase host_field(struct host host, const char *path, const char *key);

static inline struct phrase host_line(struct host host, const char *path)
{
	return host_field(host, path, "");
}

/** The number that starts that field, or @p otherwise. */
int64_t host_number(struct host host, const char *path, const char *key, int64_t otherwise);

/** As access() tells it. */
bool host_allows(struct host host, const char *path, int mode);

/** The names in a folder, sorted. Give them back with host_free_names(). */
struct host_names {
	struct dirent **entries;
	int count;
};

struct host_names host_list(struct host host, const char *path);
void host_free_names(struct host_names names);

/** This process's limit, by its name in /proc/self/limits. One that is not there is unlimited. */
uint64_t host_limit(struct host host, const char *name, bool hard);

/** Whether this process has the capability; with @p host_wide, also outside its container. */
bool host_is_capable(struct host host, unsigned capability, bool host_wide);

/** From a list such as "0-3,8". It is empty if that is none. */
cpu_set_t cores_parse(const char *list);

struct phrase cores_format(const cpu_set_t *cores);

#endif
