/* Identifies the user that a peer runs as, and decides what the peer may do. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "pmd/shm/control.h"

#define DEFAULT_OVERFLOW_UID 65534U

uid_t shm_unmapped_uid(void)
{
	if (sysfs_number("/proc/self/uid_map", 2, 0) == UINT32_MAX)
		return (uid_t)-1;
	return (uid_t)sysfs_number("/proc/sys/kernel/overflowuid", 0, DEFAULT_OVERFLOW_UID);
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
