/*
 * qemu marks each permission that it uses with a shared lock on byte 100 + N, and each that it does
 * not share with one on byte 200 + N. It then looks for the opposite marks of other processes.
 * Doing the same, and not locking the whole file, still lets `qemu-img --force-share` read it.
 */
#include "block/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

enum lock_byte {
	USES_READ = 100,
	USES_WRITE = 101,
	FORBIDS_READ = 200,
	FORBIDS_WRITE = 201,
};

static int mark(int fd, enum lock_byte byte)
{
	const struct flock lock = {.l_type = F_RDLCK, .l_start = byte, .l_len = 1};

	return fcntl(fd, F_OFD_SETLK, &lock);
}

/* Fails with EAGAIN, as a lock would, if another process has the mark. */
static int check_unmarked(int fd, enum lock_byte byte)
{
	struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};

	if (fcntl(fd, F_OFD_GETLK, &lock) != 0)
		return -1;
	errno = EAGAIN;
	return lock.l_type == F_UNLCK ? 0 : -1;
}

int lock_image(int fd, bool read_only)
{
	if (flock(fd, LOCK_NB | (read_only ? LOCK_SH : LOCK_EX)) == 0 && mark(fd, USES_READ) == 0 &&
	    mark(fd, FORBIDS_WRITE) == 0 && check_unmarked(fd, FORBIDS_READ) == 0 &&
	    check_unmarked(fd, USES_WRITE) == 0 &&
	    (read_only || (mark(fd, USES_WRITE) == 0 && check_unmarked(fd, FORBIDS_WRITE) == 0)))
		return 0;
	const int rc = errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;

	/* Else two processes that wait for the image could keep each other out. */
	fcntl(fd, F_OFD_SETLK, &(const struct flock){.l_type = F_UNLCK});
	flock(fd, LOCK_UN);
	return rc;
}
