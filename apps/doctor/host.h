/* Reads the host's /proc, /sys and /dev. */
#ifndef APPS_DOCTOR_HOST_H
#define APPS_DOCTOR_HOST_H

#include "common/text.h"

#include "base/cores.h"

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>

#define HOST_UNLIMITED UINT64_MAX

/* The value of --root, or "" for the real host. The functions here prefix it to every path. */
extern const char *host_root;

/* A string that is passed and returned by value. Longer text is truncated. */
struct strbuf {
	char text[PATH_MAX];
};

/* Format a string, as sprintf() does. */
struct strbuf strfmt(const char *format, ...) PRINTF(1, 2);

/* Return @p word, quoted for a shell if it needs that. */
struct strbuf shell_quote(const char *word);

/* Find the first line of a file that starts with @p key, and return the rest of it, or "". */
struct strbuf host_field(const char *path, const char *key);

/* Return the first line of a file, or "". */
static inline struct strbuf host_line(const char *path)
{
	return host_field(path, "");
}

/* Return the number at the start of a file, or @p otherwise if there is none. */
int64_t host_number(const char *path, int64_t otherwise);

/* Whether access() grants @p mode on the file. */
bool host_allows(const char *path, int mode);

/* A folder's entries, sorted, without those that start with a dot. */
struct host_names {
	struct dirent **entries;
	int count;
};

/* List a folder; a missing one is empty. Free the result with host_free_names(). */
struct host_names host_list(const char *path);
void host_free_names(struct host_names names);

/* Return the resource limit called @p name in /proc/self/limits, or HOST_UNLIMITED. */
uint64_t host_limit(const char *name, bool hard);

/* Whether this process has a capability; with @p host_wide, in the initial user namespace. */
bool host_is_capable(unsigned capability, bool host_wide);

#endif
