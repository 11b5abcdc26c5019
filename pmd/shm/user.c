/* Identifies the user that a peer runs as, and decides what the peer may do. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pmd/shm/control.h"

#define DEFAULT_OVERFLOW_UID 65534U

/* The number in column @p column of a file's first line, or @p otherwise if it is unreadable. */
static uint64_t read_number(const char *path, uint32_t column, uint64_t otherwise)
{
	FILE *file = fopen(path, "re");
	uint64_t number = otherwise;
	char line[64];

	if (!file)
		return otherwise;
	if (fgets(line, sizeof(line), file)) {
		char *at = line;

		for (uint32_t i = 0; i <= column; i++)
			number = strtoull(at, &at, 10);
	}
	(void)fclose(file);
	return number;
}

uid_t shm_unmapped_uid(void)
{
	if (read_number("/proc/self/uid_map", 2, 0) == UINT32_MAX)
		return (uid_t)-1;
	return (uid_t)read_number("/proc/sys/kernel/overflowuid", 0, DEFAULT_OVERFLOW_UID);
}

struct shm_user shm_user_of(const struct shm_device *device, int fd, const char *folder)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);
	struct shm_user user = {.trust = SHM_REFUSED};
	bool is_mapped;
	bool is_own;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
		return user;
	/* The unmapped uid may be anyone, but only this user and root can enter a closed folder. */
	is_mapped = peer.uid != device->unmapped_uid;
	is_own = peer.uid == geteuid() && (is_mapped || folder_is_closed(folder));
	user.uid = peer.uid;
	user.pid = peer.pid;
	user.privileged = is_own || (is_mapped && peer.uid == 0);
	if (is_own || device->config.any_user)
		user.trust = is_own && is_mapped ? SHM_SAME_USER : SHM_OTHER_USER;
	return user;
}
