/* The runtime folders, which hold the Unix sockets by which a host's processes find each other. */
#ifndef WEFT_BASE_FOLDER_H
#define WEFT_BASE_FOLDER_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

#include <weft/weft.h>

#define FOLDER_TEXT sizeof(((struct sockaddr_un *)NULL)->sun_path)
/* A folder's path must leave room in sun_path for a slash, a socket's name and a NUL. */
#define LONGEST_SOCKET_NAME ((size_t)21)
#define LONGEST_FOLDER      (FOLDER_TEXT - LONGEST_SOCKET_NAME)

#define MAX_FOLDERS 3U

/*
 * The one folder that the user named, or else the defaults: $XDG_RUNTIME_DIR/weft, /tmp/weft-UID
 * and /run/user/UID/weft. A process listens in one and searches all of them, so that a service,
 * which has no XDG_RUNTIME_DIR, and a login shell find each other.
 */
struct folders {
	char paths[MAX_FOLDERS][FOLDER_TEXT];
	uint32_t count;
	uint32_t own_count; /* this process may listen in the first `own_count` paths */
	uint32_t own;       /* the index of the path that it listens in */
	bool named;
	/* A named folder's attributes, kept so that it can be recreated if it is deleted. */
	mode_t mode;
	uid_t owner;
	gid_t group;
};

/* Fill in @p folders and create the one to listen in. @p named may be NULL. */
int folders_find(const char *named, struct folders *folders, struct weft_error *error);
/* Set `own` to the first folder that exists or can be created. */
int folders_make(struct folders *folders, struct weft_error *error);

static inline const char *folders_own(const struct folders *folders)
{
	return folders->paths[folders->own];
}

/* Whether sockets in a folder can be trusted: a default folder must be private to this user. */
bool folders_can_search(const struct folders *folders, uint32_t index);

/* Whether this user owns the folder and no other may enter it. Works with unmapped uids too. */
bool folder_is_closed(const char *folder);

/* Lock a folder, so that two processes cannot both replace a stale socket. fd_close() unlocks. */
int folder_lock(const char *folder);

#endif
