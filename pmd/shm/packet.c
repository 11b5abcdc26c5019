/* Sends and receives packets with file descriptors on a connection's socket, without blocking. */
#include <errno.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "pmd/shm/control.h"

struct rights {
	alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int) * SHM_PACKET_FDS)];
};

int shm_send(int fd, struct shm_cm_msg *cm_msg)
{
	const size_t fd_bytes = sizeof(int) * cm_msg->fd_count;
	struct iovec record = {.iov_base = &cm_msg->packet, .iov_len = sizeof(cm_msg->packet)};
	struct msghdr message = {.msg_iov = &record, .msg_iovlen = 1};
	struct rights rights = {0};

	cm_msg->packet.magic = SHM_MAGIC;
	cm_msg->packet.version = SHM_VERSION;
	if (fd_bytes) {
		struct cmsghdr *header = (void *)rights.bytes;

		message.msg_control = header;
		message.msg_controllen = CMSG_SPACE(fd_bytes);
		header->cmsg_level = SOL_SOCKET;
		header->cmsg_type = SCM_RIGHTS;
		header->cmsg_len = CMSG_LEN(fd_bytes);
		memcpy(CMSG_DATA(header), cm_msg->fds, fd_bytes);
	}
	return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

void shm_cm_msg_close(struct shm_cm_msg *cm_msg)
{
	for (uint32_t i = 0; i < cm_msg->fd_count; i++)
		fd_close(cm_msg->fds[i]);
	cm_msg->fd_count = 0;
}

static int check(const struct shm_cm_msg *cm_msg, ssize_t length, int flags)
{
	const struct shm_packet *packet = &cm_msg->packet;

	if (length == 0)
		return -ECONNRESET;
	if (packet->magic == SHM_MAGIC && packet->version != SHM_VERSION)
		return -EPROTONOSUPPORT;
	if (length != sizeof(*packet) || (flags & MSG_TRUNC) || packet->magic != SHM_MAGIC ||
	    packet->private_data.length > QP_PRIVATE_MAX)
		return -EPROTO;
	if (flags & MSG_CTRUNC)
		return cm_msg->fd_count == SHM_PACKET_FDS ? -EPROTO : -EMFILE;
	return 0;
}

int shm_receive(int fd, struct shm_cm_msg *cm_msg)
{
	struct iovec record = {.iov_base = &cm_msg->packet, .iov_len = sizeof(cm_msg->packet)};
	struct rights rights;
	/* Use CMSG_LEN, not CMSG_SPACE: the kernel would fit one more descriptor in the padding. */
	struct msghdr message = {.msg_iov = &record,
	                         .msg_iovlen = 1,
	                         .msg_control = rights.bytes,
	                         .msg_controllen = CMSG_LEN(sizeof(cm_msg->fds))};
	const struct cmsghdr *header;
	ssize_t length;
	int status;

	*cm_msg = (struct shm_cm_msg){0};
	fork_block();
	/* A peer that closed with a packet unread causes one ECONNRESET before its own packets. */
	do
		length = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	while (length < 0 && errno == ECONNRESET);
	header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		cm_msg->fd_count = (uint32_t)((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(cm_msg->fds, CMSG_DATA(header), sizeof(int) * cm_msg->fd_count);
	}
	for (uint32_t i = 0; i < cm_msg->fd_count; i++)
		fd_track(cm_msg->fds[i]);
	fork_unblock();
	if (length < 0)
		return errno == EAGAIN ? -EAGAIN : -ECONNRESET;
	status = check(cm_msg, length, message.msg_flags);
	if (status)
		shm_cm_msg_close(cm_msg);
	return status;
}
