#include "perf/paths.h"

#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file by its inode; or one that does not exist yet, by its folder's and its own name. */
struct identity {
	struct stat inode;
	const char *name; /* empty if the file exists */
};

int path_unwritable(const char *option, const char *path, int cause, struct weft_error *error)
{
	return explain(error, -cause, "cannot write %s '%s': %s; name another place", option, path,
	               strerror(cause));
}

/* Returns why @p path cannot be written, as a positive errno, or zero. */
static int identify(const char *path, struct identity *identity)
{
	const char *const slash = strrchr(path, '/');
	char folder[PATH_MAX];

	identity->name = "";
	if (stat(path, &identity->inode) == 0) {
		if (S_ISDIR(identity->inode.st_mode))
			return EISDIR;
		return access(path, W_OK) == 0 ? 0 : errno;
	}
	identity->name = slash != NULL ? slash + 1 : path;
	if (errno != ENOENT || identity->name[0] == '\0')
		return errno;
	snprintf(folder, sizeof(folder), "%.*s.", (int)(identity->name - path), path);
	return stat(folder, &identity->inode) == 0 && access(folder, W_OK) == 0 ? 0 : errno;
}

/* Nothing is lost by sharing a device such as /dev/null. */
static bool clash(const struct identity *a, const struct identity *b)
{
	return a->inode.st_dev == b->inode.st_dev && a->inode.st_ino == b->inode.st_ino &&
	       strcmp(a->name, b->name) == 0 && !S_ISCHR(a->inode.st_mode);
}

int paths_check(const struct options *options, struct weft_error *error)
{
	enum {
		DATA,
		RESULTS,
		OUTPUT,
		PLOT,
		FILES
	};
	static const char *const roles[] = {"--data", "standard output", "--output", "--plot"};
	const char *const paths[] = {[OUTPUT] = options->output_path, [PLOT] = options->plot_path};
	struct identity files[FILES] = {{.name = ""}, {.name = ""}, {.name = ""}, {.name = ""}};

	/* One that is missing keeps inode zero, which no file has. */
	if (options->data_path != NULL)
		stat(options->data_path, &files[DATA].inode);
	fstat(STDOUT_FILENO, &files[RESULTS].inode);
	for (int file = OUTPUT; file < FILES; file++) {
		if (paths[file] == NULL)
			continue;
		const int cause = identify(paths[file], &files[file]);

		if (cause != 0)
			return path_unwritable(roles[file], paths[file], cause, error);
		for (int other = 0; other < file; other++) {
			if (clash(&files[file], &files[other]))
				return explain(error, -EINVAL,
				               "%s '%s' would overwrite %s; name another file",
				               roles[file], paths[file], roles[other]);
		}
	}
	return 0;
}
