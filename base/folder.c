/* Finds, creates, checks and locks the runtime folders. */
#include "base/folder.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/log.h"

#define FOLDER_LOCK_TRIES 2000U

static_assert(FOLDER_TEXT <= WEFT_RUNTIME_PATH_TEXT, "the public size holds any folder");

static const char *or_from_environment(const char *named)
{
	if (!named)
		named = secure_getenv("WEFT_RUNTIME_DIR");
	return named && *named ? named : NULL;
}

static bool is_ours(const struct stat *found)
{
	return S_ISDIR(found->st_mode) && found->st_uid == geteuid() &&
	       !(found->st_mode & (S_IWGRP | S_IWOTH));
}

static bool is_private(const char *folder)
{
	struct stat found;

	return lstat(folder, &found) == 0 && is_ours(&found);
}

static bool is_login_folder(const struct stat *folder)
{
	char path[FOLDER_TEXT];
	struct stat login;

	(void)snprintf(path, sizeof(path), "/run/user/%u", geteuid());
	return stat(path, &login) == 0 && login.st_dev == folder->st_dev &&
	       login.st_ino == folder->st_ino;
}

static void list_defaults(struct folders *folders)
{
	const char *session = secure_getenv("XDG_RUNTIME_DIR");
	struct stat found = {0};

	*folders = (struct folders){0};
	/* After su or sudo, XDG_RUNTIME_DIR may still name another user's folder. */
	if (session && *session == '/' && stat(session, &found) == 0 && is_ours(&found) &&
	    snprintf(folders->paths[0], FOLDER_TEXT, "%s/weft", session) <= (int)LONGEST_FOLDER)
		folders->count++;
	(void)snprintf(folders->paths[folders->count++], FOLDER_TEXT, "/tmp/weft-%u", geteuid());
	folders->own_count = folders->count;
	/* Skip /run/user/UID if XDG_RUNTIME_DIR is that folder, under whatever name. */
	if (folders->count == 1 || !is_login_folder(&found))
		(void)snprintf(folders->paths[folders->count++], FOLDER_TEXT, "/run/user/%u/weft",
		               geteuid());
}

const char *weft_runtime_dir(char text[WEFT_RUNTIME_DIR_TEXT])
{
	static _Thread_local struct folders folders;
	const char *named = or_from_environment(NULL);
	size_t size;

	if (named)
		return named;
	list_defaults(&folders);
	size = strlen(folders.paths[0]) + 1;
	return size <= WEFT_RUNTIME_DIR_TEXT ? memcpy(text, folders.paths[0], size)
	                                     : folders.paths[0];
}

const char *weft_runtime_search_dir(uint32_t index, char text[WEFT_RUNTIME_PATH_TEXT])
{
	const char *named = or_from_environment(NULL);
	struct folders folders;

	if (named)
		return index == 0 ? named : NULL;
	list_defaults(&folders);
	for (uint32_t i = 0; i < folders.count; i++) {
		const bool is_missing = access(folders.paths[i], F_OK) != 0;

		if ((is_missing || is_private(folders.paths[i])) && index-- == 0)
			return memcpy(text, folders.paths[i], FOLDER_TEXT);
	}
	return NULL;
}

static int cannot_make(const char *folder, struct weft_error *error)
{
	const int cause = errno;

	return FAIL(error, -cause,
	            "cannot make the runtime folder %s: %s; set WEFT_RUNTIME_DIR to one you can "
	            "write",
	            folder, strerror(cause));
}

static int make_default(const char *folder, struct weft_error *error)
{
	if (mkdir(folder, 0700) != 0 && errno != EEXIST)
		return cannot_make(folder, error);
	/* Another user may have created the folder first, since anyone can write to /tmp. */
	if (!is_private(folder))
		return FAIL(error, -EACCES,
		            "the runtime folder %s is not private to this user; remove it or set "
		            "WEFT_RUNTIME_DIR",
		            folder);
	return 0;
}

/* Create the missing parents of @p folder. Errors surface when the caller creates the folder. */
static void make_parents(const char *folder)
{
	char path[FOLDER_TEXT];

	memcpy(path, folder, sizeof(path));
	for (char *slash = strchr(path + 1, '/'); slash && slash[1];
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		(void)mkdir(path, 0711);
		*slash = '/';
	}
}

/* Recreate a named folder with its old owner and mode, since several users may share it. */
static int make_named_again(const struct folders *folders, struct weft_error *error)
{
	const char *folder = folders->paths[0];
	struct stat found;

	make_parents(folder);
	if (mkdir(folder, 0700) == 0) {
		const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		if (fd < 0)
			return cannot_make(folder, error);
		/* Only root can change a folder's owner, but any owner can set its group. */
		(void)!fchown(fd, geteuid() == 0 ? folders->owner : (uid_t)-1, folders->group);
		(void)fchmod(fd, folders->mode);
		close(fd);
		return 0;
	}
	if (errno != EEXIST || stat(folder, &found) != 0)
		return cannot_make(folder, error);
	if (!(folders->mode & (S_IWGRP | S_IWOTH)) && found.st_uid != folders->owner &&
	    found.st_uid != geteuid())
		return FAIL(error, -EACCES,
		            "another user has replaced the runtime folder %s; remove it", folder);
	return 0;
}

int folders_make(struct folders *folders, struct weft_error *error)
{
	int status = 0;

	if (folders->named)
		return make_named_again(folders, error);
	for (uint32_t i = 0; i < folders->own_count; i++) {
		folders->own = i;
		status = make_default(folders->paths[i], error);
		if (!status)
			break;
	}
	return status;
}

static int find_named(const char *named, struct folders *folders, struct weft_error *error)
{
	char absolute[PATH_MAX];
	struct stat found;

	if (strlen(named) > LONGEST_FOLDER)
		return FAIL(error, -ENAMETOOLONG,
		            "the runtime folder's name is too long for a socket; set "
		            "WEFT_RUNTIME_DIR to one of at most %zu bytes, not %s",
		            LONGEST_FOLDER, named);
	if ((mkdir(named, 0700) != 0 && errno != EEXIST) || stat(named, &found) != 0)
		return cannot_make(named, error);
	/* Keep an absolute path, since the application may change its working directory. */
	if (*named != '/' && realpath(named, absolute) && strlen(absolute) <= LONGEST_FOLDER)
		named = absolute;
	*folders = (struct folders){.count = 1,
	                            .own_count = 1,
	                            .named = true,
	                            .mode = found.st_mode & ALLPERMS,
	                            .owner = found.st_uid,
	                            .group = found.st_gid};
	memcpy(folders->paths[0], named, strlen(named) + 1);
	return 0;
}

int folders_find(const char *named, struct folders *folders, struct weft_error *error)
{
	named = or_from_environment(named);
	if (named)
		return find_named(named, folders, error);
	list_defaults(folders);
	return folders_make(folders, error);
}

bool folders_can_search(const struct folders *folders, uint32_t index)
{
	return folders->named || is_private(folders->paths[index]);
}

bool folder_is_closed(const char *folder)
{
	/* O_NOATIME fails unless we own the folder, even where stat() shows unmapped uids. */
	const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOATIME | O_CLOEXEC);
	struct stat found;
	bool closed;

	if (fd < 0)
		return false;
	closed =
		fstat(fd, &found) == 0 && is_ours(&found) && !(found.st_mode & (S_IRWXG | S_IRWXO));
	close(fd);
	return closed;
}

int folder_lock(const char *folder)
{
	const int fd = FD_OPEN(open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	if (fd < 0)
		return fd;
	for (uint32_t i = 0; i < FOLDER_LOCK_TRIES; i++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0)
			return fd;
		usleep(1000);
	}
	fd_close(fd);
	return -EBUSY;
}
