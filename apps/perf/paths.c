/* Checks before a run that its output files are writable and distinct. */
#include "common/text.h"
#include "perf/content.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * Identifies a file by its inode or, if it does not exist yet, by its folder's inode and its name.
 */
struct file_id {
	struct stat inode;
	const char *name; /* empty if the file exists */
};

int path_unwritable(const char *option, const char *path, int cause, struct weft_error *error)
{
	return explain(error, -cause, "cannot write %s '%s': %s; name another place", option, path,
	               strerror(cause));
}

/* Fill in @p id. Returns zero if @p path can be written, else a positive errno. */
static int identify(const char *path, struct file_id *id)
{
	const char *const slash = strrchr(path, '/');
	char folder[PATH_MAX];

	id->name = "";
	if (stat(path, &id->inode) == 0) {
		if (S_ISDIR(id->inode.st_mode))
			return EISDIR;
		return access(path, W_OK) == 0 ? 0 : errno;
	}
	id->name = slash != NULL ? slash + 1 : path;
	if (errno != ENOENT || id->name[0] == '\0')
		return errno;
	snprintf(folder, sizeof(folder), "%.*s.", (int)(id->name - path), path);
	return stat(folder, &id->inode) == 0 && access(folder, W_OK) == 0 ? 0 : errno;
}

/* Whether two paths are one file. A character device such as /dev/null may be used twice. */
static bool is_same_file(const struct file_id *a, const struct file_id *b)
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
	struct file_id files[FILES] = {{.name = ""}, {.name = ""}, {.name = ""}, {.name = ""}};

	/* If stat() fails, the inode number stays zero and matches no file. */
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
			if (is_same_file(&files[file], &files[other]))
				return explain(error, -EINVAL,
				               "%s '%s' would overwrite %s; name another file",
				               roles[file], paths[file], roles[other]);
		}
	}
	return 0;
}
