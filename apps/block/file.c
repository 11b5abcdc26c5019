/* Opens the file or block device behind an export, and locks it against other writers. */
#include "block/export.h"
#include "common/alarm.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOCK_WAIT_MS  2000U
#define LOCK_RETRY_US 10000U

/*
 * qemu's image locking protocol: a process takes a shared lock on byte 100 + N for each permission
 * that it uses, and on byte 200 + N for each that it denies to others. It then checks for other
 * processes' conflicting locks. Unlike a whole-file lock, this lets `qemu-img --force-share` read.
 */
enum lock_byte {
	USES_READ = 100,
	USES_WRITE = 101,
	FORBIDS_READ = 200,
	FORBIDS_WRITE = 201,
};

static int lock_shared(int fd, enum lock_byte byte)
{
	const struct flock lock = {.l_type = F_RDLCK, .l_start = byte, .l_len = 1};

	return fcntl(fd, F_OFD_SETLK, &lock);
}

/* Fails with EAGAIN if another process holds a lock on @p byte. */
static int check_unlocked(int fd, enum lock_byte byte)
{
	struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

	if (fcntl(fd, F_OFD_GETLK, &lock) != 0)
		return -1;
	errno = EAGAIN;
	return lock.l_type == F_UNLCK ? 0 : -1;
}

/* Take both flock() and qemu's byte locks, without waiting. Returns -EBUSY on a conflict. */
static int lock_image(int fd, bool read_only)
{
	if (flock(fd, LOCK_NB | (read_only ? LOCK_SH : LOCK_EX)) == 0 &&
	    lock_shared(fd, USES_READ) == 0 && lock_shared(fd, FORBIDS_WRITE) == 0 &&
	    check_unlocked(fd, FORBIDS_READ) == 0 && check_unlocked(fd, USES_WRITE) == 0 &&
	    (read_only ||
	     (lock_shared(fd, USES_WRITE) == 0 && check_unlocked(fd, FORBIDS_WRITE) == 0)))
		return 0;
	const int rc = errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;

	/* Drop all locks, or two processes that wait for the image could block each other. */
	fcntl(fd, F_OFD_SETLK, &(const struct flock){.l_type = F_UNLCK});
	flock(fd, LOCK_UN);
	return rc;
}

static int explain_errno(const struct weft_export *spec, int code, struct weft_error *error)
{
	const char *fix = "check the path";

	if (code == ENOENT)
		fix = "check the path, or make the file with truncate -s SIZE";
	else if (code == EMFILE)
		fix = "raise ulimit -n";
	else if (code == EACCES || code == EPERM || code == EROFS || code == ETXTBSY)
		fix = export_is_read_only(spec) ? "check its permissions"
		                                : "check its permissions, or add ,ro";
	return explain(error, -code, "cannot export '%.300s': %s; %s", spec->path, strerror(code),
	               fix);
}

static bool is_same_file(int fd, const struct stat *file)
{
	struct stat other;

	if (fd < 0 || fstat(fd, &other) != 0)
		return false;
	if (S_ISBLK(file->st_mode))
		return S_ISBLK(other.st_mode) && other.st_rdev == file->st_rdev;
	return other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

/*
 * The kernel keeps a killed target's lock until its last write has completed, so no such write can
 * overwrite one of ours. O_EXCL refuses to write to a mounted device.
 */
static int try_to_lock(struct block_export *export, bool is_device)
{
	const struct weft_export *const spec = export->spec;
	const int access = export_is_read_only(spec) ? O_RDONLY : O_RDWR | (is_device ? O_EXCL : 0);

	if (export->fd < 0)
		export->fd = open(spec->path, access | O_CLOEXEC);
	return export->fd < 0 ? -errno : lock_image(export->fd, export_is_read_only(spec));
}

static int read_size_and_id(struct block_export *export, bool is_device, struct weft_error *error)
{
	const struct weft_export *const spec = export->spec;
	const off_t size = lseek(export->fd, 0, SEEK_END);
	int sector = 1;
	int is_protected = 0;

	if (size < 0 || (is_device && (ioctl(export->fd, BLKSSZGET, &sector) != 0 ||
	                               ioctl(export->fd, BLKROGET, &is_protected) != 0)))
		return explain_errno(spec, errno, error);
	if (is_protected && !export_is_read_only(spec))
		return explain_errno(spec, EROFS, error);
	if (size == 0)
		return explain(error, -ENODATA, "cannot export '%.300s': it is empty; %s",
		               spec->path,
		               is_device ? "attach a medium" : "size it with truncate -s SIZE");
	export->size = (uint64_t)size;
	export->sector = (uint32_t)sector;
	export->store_id = store_id_of(export->fd);
	lease_init(export);
	return 0;
}

int file_open(struct block_export *export, struct block_export *const others[EXPORT_SLOTS],
              struct weft_error *error)
{
	const struct weft_export *const spec = export->spec;
	const uint64_t deadline_ms = clock_ms() + LOCK_WAIT_MS;
	struct stat file;
	int rc;

	/* Check the file type first, because open() would block on a FIFO. */
	if (stat(spec->path, &file) != 0)
		return explain_errno(spec, errno, error);
	if (!S_ISREG(file.st_mode) && !S_ISBLK(file.st_mode))
		return explain(error, -ENOTBLK,
		               "cannot export '%.300s': it is a %s; name a file or a block device",
		               spec->path, S_ISDIR(file.st_mode) ? "folder" : "special file");
	for (uint32_t i = 0; i < EXPORT_SLOTS; i++) {
		const struct block_export *const other = others[i];

		if (other != NULL && is_same_file(other->fd, &file) &&
		    !(export_is_read_only(spec) && export_is_read_only(other->spec)))
			return explain(
				error, -EEXIST,
				"cannot export '%.300s' twice; remove export %.64s first, or add ,ro to both",
				spec->path, other->spec->name);
	}
	while ((rc = try_to_lock(export, S_ISBLK(file.st_mode))) == -EBUSY &&
	       clock_ms() < deadline_ms)
		usleep(LOCK_RETRY_US);
	if (rc == -EBUSY)
		return explain(
			error, rc,
			"cannot export '%.300s': it is in use; stop the weftd or qemu that has it, or unmount it, or try again once a killed weftd's writes have ended",
			spec->path);
	return rc < 0 ? explain_errno(spec, -rc, error)
	              : read_size_and_id(export, S_ISBLK(file.st_mode), error);
}

uint64_t file_size(const struct block_export *export)
{
	const off_t size = lseek(export->fd, 0, SEEK_END);

	return size < 0 ? atomic_load(&export->size) : (uint64_t)size;
}

int file_grow(const struct block_export *export, uint64_t size, struct weft_error *error)
{
	const struct weft_export *const spec = export->spec;
	char path[32];

	if (export_is_device(export) || export_is_read_only(spec))
		return explain(
			error, -EPERM,
			"export %s is %s, which weftd cannot resize; enlarge '%.200s' itself, and new clients will see its size",
			spec->name, export_is_device(export) ? "a device" : "read-only",
			spec->path);
	/*
	 * Sync through a second open file. The kernel reports a writeback error once to each, and
	 * the sync thread must be the one that hears of it on the export's own.
	 */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", export->fd);
	const int fd = open(path, O_WRONLY | O_CLOEXEC);
	const int rc = fd < 0 || ftruncate(fd, (off_t)size) != 0 || fdatasync(fd) != 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return rc < 0 ? explain(error, rc, "cannot resize '%.300s': %s; check its file system",
	                        spec->path, strerror(-rc))
	              : 0;
}
