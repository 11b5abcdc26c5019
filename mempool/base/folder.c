#include "mempool/base/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mempool/base/log.h"

#define FOLDER_LOCK_TRIES 2000U

/* Not XDG_RUNTIME_DIR: a service and a login shell must find each other. */
static const char *or_the_users_own(const char *named, char text[WEFT_RUNTIME_DIR_TEXT])
{
	if (!named)
		named = secure_getenv("WEFT_RUNTIME_DIR");
	if (named && *named)
		return named;
	(void)snprintf(text, WEFT_RUNTIME_DIR_TEXT, "/tmp/weft-%u", geteuid());
	return text;
}

const char *weft_runtime_dir(char text[WEFT_RUNTIME_DIR_TEXT])
{
	return or_the_users_own(NULL, text);
}

static int make_folder(const char *folder, bool ours_alone, struct weft_error *error)
{
	struct stat found;

	if (mkdir(folder, 0700) != 0 && errno != EEXIST)
		return FAIL(error, -errno,
		            "cannot make the runtime folder %s: %s; set WEFT_RUNTIME_DIR to "
		            "one you can write",
		            folder, strerror(errno));
	/* Anyone can take a name in /tmp. */
	if (ours_alone && (lstat(folder, &found) != 0 || !S_ISDIR(found.st_mode) ||
	                   found.st_uid != geteuid() || (found.st_mode & (S_IWGRP | S_IWOTH))))
		return FAIL(error, -EACCES,
		            "the runtime folder %s is not private to this user; remove it or set "
		            "WEFT_RUNTIME_DIR",
		            folder);
	return 0;
}

int folder_find(const char *named, char folder[FOLDER_TEXT], struct weft_error *error)
{
	char own[WEFT_RUNTIME_DIR_TEXT];
	const char *name = or_the_users_own(named, own);

	if (strlen(name) > LONGEST_FOLDER)
		return FAIL(error, -ENAMETOOLONG,
		            "the runtime folder's name is too long for a socket; set "
		            "WEFT_RUNTIME_DIR to one of at most %zu bytes, not %s",
		            LONGEST_FOLDER, name);
	memcpy(folder, name, strlen(name) + 1);
	return make_folder(folder, name == own, error);
}

int folder_lock(const char *folder)
{
	const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	for (uint32_t i = 0; i < FOLDER_LOCK_TRIES; i++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0)
			return fd;
		usleep(1000);
	}
	close(fd);
	return -EBUSY;
}
