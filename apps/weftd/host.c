/* Passes weftd's own settings to the engine, so that `weftctl export` includes them. */
#include "common/text.h"
#include "weftd/weftd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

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

static bool describe_eal(struct weft_host_opts *opts, const struct node *node)
{
	const struct eal_args args = node->eal_but_cores;
	const char **const copies = calloc(args.count + 1, sizeof(*copies));

	if (copies == NULL)
		return false;
	opts->cores = node->cores;
	opts->eal_args = copies;
	opts->eal_arg_count = args.count;
	for (uint32_t i = 0; i < args.count; i++) {
		copies[i] = copy_eal_arg(i > 0 ? args.words[i - 1] : "", args.words[i]);
		if (copies[i] == NULL)
			return false;
	}
	return true;
}

static int explain_failure(struct weft_error *error)
{
	return explain(error, -ENOMEM,
	               "cannot make the paths absolute: %s; give paths that start with /",
	               strerror(errno));
}

int host_describe(struct weft_host_opts *opts, const struct options *options,
                  struct weft_error *error)
{
	*opts = (struct weft_host_opts){.size = sizeof(*opts),
	                                .selftest = options->selftest_timeout_s != 0,
	                                .selftest_timeout_s = options->selftest_timeout_s};
	return describe_eal(opts, &options->node) ? 0 : explain_failure(error);
}

struct host *host_create(const struct weft_host_opts *opts, const struct export_specs *exports,
                         struct weft_error *error)
{
	struct host *const host = calloc(1, sizeof(*host));

	if (host == NULL) {
		explain(error, 0, "out of memory; free some");
		return NULL;
	}
	host->opts = *opts;
	host->opts.exports = host->exports;
	host->opts.export_count = exports->count;
	for (uint32_t i = 0; i < exports->count; i++) {
		host->copies[i] = export_copy_absolute(&exports->items[i]);
		if (host->copies[i] == NULL) {
			explain_failure(error);
			host_free(host);
			return NULL;
		}
		host->exports[i] = *host->copies[i];
	}
	return host;
}

void host_free(struct host *host)
{
	for (uint32_t i = 0; host != NULL && i < WEFT_MAX_EXPORTS; i++)
		free(host->copies[i]);
	free(host);
}
