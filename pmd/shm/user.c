/* Which user a peer runs as, and what follows from that. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pmd/shm/control.h"

#define DEFAULT_OVERFLOW_UID 65534U

/* The number in column @p column of a file's first line, or @p otherwise. */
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

static enum shm_trust trust_in(const struct shm_device *device, uid_t uid, const char *folder)
{
	const bool looks_the_same = uid == geteuid();

	if (looks_the_same && uid != device->unmapped_uid)
		return SHM_SAME_USER;
	/* The uid may stand for any user. Only this one and root can enter a closed folder. */
	return device->config.any_user || (looks_the_same && folder_is_closed(folder))
	               ? SHM_OTHER_USER
	               : SHM_REFUSED;
}

struct shm_user shm_user_of(const struct shm_device *device, int fd, const char *folder)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
		return (struct shm_user){.trust = SHM_REFUSED};
	return (struct shm_user){
		.uid = peer.uid, .pid = peer.pid, .trust = trust_in(device, peer.uid, folder)};
}
