/* Stores a lease record in a small file in the state folder, named after the store id. */
#include "block/export.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT 1U

/* The contents of the file, in host byte order. */
struct record_file {
	uint64_t format;
	struct lease_record record;
	uint64_t checksum;
};

static const char *nonempty_env(const char *name)
{
	const char *const value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

const char *lease_record_path(uint64_t store_id, char path[PATH_MAX])
{
	const char *base = "/var/lib";
	const char *suffix = "/weft";

	if (nonempty_env("WEFT_STATE_DIR") != NULL) {
		base = nonempty_env("WEFT_STATE_DIR");
		suffix = "";
	} else if (geteuid() != 0 && nonempty_env("XDG_STATE_HOME") != NULL) {
		base = nonempty_env("XDG_STATE_HOME");
	} else if (geteuid() != 0 && nonempty_env("HOME") != NULL) {
		base = nonempty_env("HOME");
		suffix = "/.local/state/weft";
	}
	snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 ".lease", base, suffix, store_id);
	return path;
}

static uint64_t checksum(const struct record_file *file)
{
	uint64_t words[sizeof(file->record) / sizeof(uint64_t)];

	memcpy(words, &file->record, sizeof(words));
	return hash_words(words, ARRAY_SIZE(words));
}

struct lease_record lease_record_load(uint64_t store_id)
{
	char path[PATH_MAX];
	struct record_file file;
	const ssize_t length =
		read_small_file(lease_record_path(store_id, path), &file, sizeof(file));

	return length == sizeof(file) && file.format == FORMAT && file.checksum == checksum(&file)
	               ? file.record
	               : (struct lease_record){0};
}

/* Create the parent folders of @p path. Errors are left for the following open() to report. */
static void make_folders(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, S_IRWXU);
		*slash = '/';
	}
}

/* fsync() and close @p fd. If it is -1 from a failed open(), return that error. */
static int sync_and_close(int fd)
{
	const int rc = fd < 0 || fsync(fd) != 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return rc;
}

static int sync_folder_of(char *path)
{
	return sync_and_close(open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/* Overwrite the file in place, which works on a full disk too. The checksum detects torn writes. */
static int write_file(const char *path, const struct record_file *file)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
	const ssize_t written = fd < 0 ? -1 : write(fd, file, sizeof(*file));
	const int rc = written < 0 ? -errno : written < (ssize_t)sizeof(*file) ? -ENOSPC : 0;
	const int sync_rc = sync_and_close(fd);

	return rc < 0 ? rc : sync_rc;
}

int lease_record_prepare(uint64_t store_id)
{
	char path[PATH_MAX];

	lease_record_path(store_id, path);
	make_folders(path);
	/* With the trailing "/.", the check fails if the state folder is a regular file. */
	memcpy(strrchr(path, '/'), "/.", sizeof("/."));
	return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 ? 0 : -errno;
}

int lease_record_save(uint64_t store_id, const struct lease_record *record)
{
	struct record_file file = {.format = FORMAT, .record = *record};
	char path[PATH_MAX];

	file.checksum = checksum(&file);
	lease_record_path(store_id, path);
	make_folders(path);
	const int rc = write_file(path, &file);

	return rc < 0 ? rc : sync_folder_of(path);
}

bool lease_record_discard(uint64_t store_id)
{
	char path[PATH_MAX];

	if (access(lease_record_path(store_id, path), R_OK) != 0)
		return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
	return unlink(path) == 0 && sync_folder_of(path) == 0;
}
