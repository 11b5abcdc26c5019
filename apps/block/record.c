#include "block/record.h"

#include "block/identity.h"
#include "common/text.h"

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

/* In the host's byte order. */
struct record_file {
	uint64_t format;
	struct lease_record record;
	uint64_t checksum;
};

static const char *variable(const char *name)
{
	const char *const value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

const char *record_path(uint64_t store_id, char path[PATH_MAX])
{
	const char *base = "/var/lib";
	const char *below = "/weft";

	if (variable("WEFT_STATE_DIR") != NULL) {
		base = variable("WEFT_STATE_DIR");
		below = "";
	} else if (geteuid() != 0 && variable("XDG_STATE_HOME") != NULL) {
		base = variable("XDG_STATE_HOME");
	} else if (geteuid() != 0 && variable("HOME") != NULL) {
		base = variable("HOME");
		below = "/.local/state/weft";
	}
	snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 ".lease", base, below, store_id);
	return path;
}

static uint64_t checksum(const struct record_file *file)
{
	uint64_t words[sizeof(file->record) / sizeof(uint64_t)];

	memcpy(words, &file->record, sizeof(words));
	return identity_hash(words, ARRAY_SIZE(words));
}

struct lease_record record_load(uint64_t store_id)
{
	char path[PATH_MAX];
	struct record_file file;
	const int fd = open(record_path(store_id, path), O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return (struct lease_record){0};
	const bool is_whole = read(fd, &file, sizeof(file)) == sizeof(file);

	close(fd);
	return is_whole && file.format == FORMAT && file.checksum == checksum(&file)
	               ? file.record
	               : (struct lease_record){0};
}

/* A failure shows when the file is opened. */
static void make_folders(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, S_IRWXU);
		*slash = '/';
	}
}

/* Closes @p fd, which may be the result of a failed open(). */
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

/* In place, which works on a full file system too. The checksum reveals a torn write. */
static int write_file(const char *path, const struct record_file *file)
{
	const int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
	const ssize_t written = fd < 0 ? -1 : write(fd, file, sizeof(*file));
	const int rc = written < 0 ? -errno : written < (ssize_t)sizeof(*file) ? -ENOSPC : 0;
	const int sync_rc = sync_and_close(fd);

	return rc < 0 ? rc : sync_rc;
}

int record_prepare(uint64_t store_id)
{
	char path[PATH_MAX];

	record_path(store_id, path);
	make_folders(path);
	/* The dot makes a file in the folder's place an error. */
	memcpy(strrchr(path, '/'), "/.", sizeof("/."));
	return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 ? 0 : -errno;
}

int record_save(uint64_t store_id, const struct lease_record *record)
{
	struct record_file file = {.format = FORMAT, .record = *record};
	char path[PATH_MAX];

	file.checksum = checksum(&file);
	record_path(store_id, path);
	make_folders(path);
	const int rc = write_file(path, &file);

	return rc < 0 ? rc : sync_folder_of(path);
}

bool record_discard(uint64_t store_id)
{
	char path[PATH_MAX];

	if (access(record_path(store_id, path), R_OK) != 0)
		return errno == ENOENT || errno == ENOTDIR || errno == EACCES;
	return unlink(path) == 0 && sync_folder_of(path) == 0;
}
