/* The runtime folders, where the processes of one host find each other's sockets. */
#ifndef WEFT_BASE_FOLDER_H
#define WEFT_BASE_FOLDER_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

#include <weft/weft.h>

#define FOLDER_TEXT sizeof(((struct sockaddr_un *)NULL)->sun_path)
/* A folder leaves room for this much after its own name. */
#define LONGEST_SOCKET_NAME sizeof("/4294967295@shm65535")
#define LONGEST_FOLDER      (FOLDER_TEXT - LONGEST_SOCKET_NAME)

#define MAX_FOLDERS 3U

/*
 * One folder that the user named, or else the defaults: $XDG_RUNTIME_DIR/weft, /tmp/weft-UID and
 * /run/user/UID/weft. A process listens in one of them and looks for others in all, so that a
 * service, which has no XDG_RUNTIME_DIR, and a login shell find each other.
 */
struct folders {
	char paths[MAX_FOLDERS][FOLDER_TEXT];
	uint32_t count;
	uint32_t own_count; /* this process may listen in the first so many */
	uint32_t own;       /* the one that it listens in */
	bool named;
	/* Of a named folder as it was found, to make it the same again if it is deleted. */
	mode_t mode;
	uid_t owner;
	gid_t group;
};

/* List the folders and make the one to listen in. @p named may be NULL. */
int folders_find(const char *named, struct folders *folders, struct weft_error *error);
/* Set `own` to the first folder that exists or can be made. */
int folders_make(struct folders *folders, struct weft_error *error);

static inline const char *folders_own(const struct folders *folders)
{
	return folders->paths[folders->own];
}

/* False for a default folder that is missing, or that another user could have put sockets in. */
bool folders_can_search(const struct folders *folders, uint32_t index);

/* Whether this user owns the folder and no other may enter it, even if user ids are unmapped. */
bool folder_is_closed(const char *folder);

/* Keeps two starting processes from both finding one socket stale. fd_close() unlocks. */
int folder_lock(const char *folder);

#endif
