/* Passes weftd's own settings to the engine, so that `weftctl export` includes them. */
#include "common/text.h"
#include "weftd/weftd.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * Return a copy of @p text in which the path at @p offset is absolute, or NULL on failure. Symbolic
 * links are not resolved, since /dev/disk/by-id/... is more stable than its target.
 */
static char *with_absolute_path(const char *text, size_t offset)
{
	if (text[offset] == '/')
		return strdup(text);
	char *const folder = getcwd(NULL, 0);
	char *result = NULL;

	if (folder != NULL && asprintf(&result, "%.*s%s/%s", (int)offset, text,
	                               strcmp(folder, "/") == 0 ? "" : folder, text + offset) < 0)
		result = NULL;
	free(folder);
	return result;
}

static bool describe_exports(struct host *host, const struct export_specs *specs)
{
	host->opts.exports = host->exports;
	host->opts.export_count = specs->count;
	for (uint32_t i = 0; i < specs->count; i++) {
		const char *const path = specs->items[i].path;

		host->exports[i] = specs->items[i];
		host->exports[i].path = path != NULL ? with_absolute_path(path, 0) : NULL;
		if (path != NULL && host->exports[i].path == NULL)
			return false;
	}
	return true;
}

/* Copy one EAL argument, and make it absolute if it is a path. */
static char *copy_eal_arg(const char *previous, const char *word)
{
	static const char *const folder_options[] = {"--huge-dir", "--trace-dir"};

	for (size_t i = 0; i < ARRAY_SIZE(folder_options); i++) {
		const size_t length = strlen(folder_options[i]);

		if (strcmp(previous, folder_options[i]) == 0)
			return with_absolute_path(word, 0);
		if (strncmp(word, folder_options[i], length) == 0 && word[length] == '=')
			return with_absolute_path(word, length + 1);
	}
	/* A -d value without a slash is a library name for the dynamic linker, not a path. */
	if (strchr(word, '/') != NULL && strcmp(previous, "-d") == 0)
		return with_absolute_path(word, 0);
	if (strchr(word, '/') != NULL && strncmp(word, "-d", 2) == 0)
		return with_absolute_path(word, 2);
	return strdup(word);
}

static bool describe_eal(struct host *host, const struct node *node)
{
	const struct eal_args args = node->eal_but_cores;
	const char **const copies = calloc(args.count + 1, sizeof(*copies));

	if (copies == NULL)
		return false;
	host->opts.cores = node->cores;
	host->opts.eal_args = copies;
	host->opts.eal_arg_count = args.count;
	for (uint32_t i = 0; i < args.count; i++) {
		copies[i] = copy_eal_arg(i > 0 ? args.words[i - 1] : "", args.words[i]);
		if (copies[i] == NULL)
			return false;
	}
	return true;
}

int host_describe(struct host *host, const struct options *options, struct weft_error *error)
{
	*host = (struct host){.opts = {.size = sizeof(host->opts),
	                               .selftest = options->selftest_timeout_s != 0,
	                               .selftest_timeout_s = options->selftest_timeout_s}};
	if (describe_exports(host, &options->exports) && describe_eal(host, &options->node))
		return EXIT_SUCCESS;
	return explain(error, EXIT_FAILURE,
	               "cannot make the paths absolute: %s; give paths that start with /",
	               strerror(errno));
}
