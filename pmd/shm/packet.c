/* Records with descriptors on a connection's socket. Nothing here blocks. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "pmd/shm/control.h"

struct rights {
	alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int) * SHM_PACKET_FDS)];
};

int shm_send(int fd, struct shm_parcel *parcel)
{
	const size_t fd_bytes = sizeof(int) * parcel->fd_count;
	struct iovec record = {.iov_base = &parcel->packet, .iov_len = sizeof(parcel->packet)};
	struct msghdr message = {.msg_iov = &record, .msg_iovlen = 1};
	struct rights rights = {0};

	parcel->packet.magic = SHM_MAGIC;
	parcel->packet.version = SHM_VERSION;
	if (fd_bytes) {
		struct cmsghdr *header = (void *)rights.bytes;

		message.msg_control = header;
		message.msg_controllen = CMSG_SPACE(fd_bytes);
		header->cmsg_level = SOL_SOCKET;
		header->cmsg_type = SCM_RIGHTS;
		header->cmsg_len = CMSG_LEN(fd_bytes);
		memcpy(CMSG_DATA(header), parcel->fds, fd_bytes);
	}
	return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

void shm_parcel_close(struct shm_parcel *parcel)
{
	for (uint32_t i = 0; i < parcel->fd_count; i++)
		if (parcel->fds[i] >= 0)
			fd_close(parcel->fds[i]);
	parcel->fd_count = 0;
}

static int check(const struct shm_parcel *parcel, ssize_t length, int flags)
{
	const struct shm_packet *packet = &parcel->packet;

	if (length == 0)
		return -ECONNRESET;
	if (packet->magic == SHM_MAGIC && packet->version != SHM_VERSION)
		return -EPROTONOSUPPORT;
	if (length != sizeof(*packet) || (flags & MSG_TRUNC) || packet->magic != SHM_MAGIC ||
	    packet->private_data.length > QP_PRIVATE_MAX)
		return -EPROTO;
	if (flags & MSG_CTRUNC)
		return parcel->fd_count == SHM_PACKET_FDS ? -EPROTO : -EMFILE;
	return 0;
}

int shm_receive(int fd, struct shm_parcel *parcel)
{
	struct iovec record = {.iov_base = &parcel->packet, .iov_len = sizeof(parcel->packet)};
	struct rights rights;
	/* Without the padding, in which the kernel would fit one more descriptor. */
	struct msghdr message = {.msg_iov = &record,
	                         .msg_iovlen = 1,
	                         .msg_control = rights.bytes,
	                         .msg_controllen = CMSG_LEN(sizeof(parcel->fds))};
	const struct cmsghdr *header;
	ssize_t length;
	int status;

	*parcel = (struct shm_parcel){0};
	fork_block();
	/* A peer that left a record unread causes one reset, ahead of all that it had sent. */
	do
		length = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	while (length < 0 && errno == ECONNRESET);
	header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		parcel->fd_count = (uint32_t)((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(parcel->fds, CMSG_DATA(header), sizeof(int) * parcel->fd_count);
	}
	for (uint32_t i = 0; i < parcel->fd_count; i++)
		fd_track(parcel->fds[i]);
	fork_unblock();
	if (length < 0)
		return errno == EAGAIN ? -EAGAIN : -ECONNRESET;
	status = check(parcel, length, message.msg_flags);
	if (status)
		shm_parcel_close(parcel);
	return status;
}
