/* Listens on and connects to Unix sockets, which are named by NID in the runtime folder. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "pmd/shm/control.h"

#define ACCEPTS_PER_WAKE     16U
#define MAX_AWAITING_REQUEST 64U

static void name_socket(struct weft_nid nid, char name[SOCKET_NAME_TEXT])
{
	/* "%.0u" prints nothing for network number 0. */
	(void)snprintf(name, SOCKET_NAME_TEXT, "%u@shm%.0u", (uint32_t)nid.value,
	               (uint16_t)(nid.value >> 32));
}

int shm_connect_socket(const struct shm_device *device, struct weft_nid to, struct shm_user *user)
{
	const struct folders *folders = &device->folders;
	char name[SOCKET_NAME_TEXT];
	int fd = -ENOENT;

	name_socket(to, name);
	for (uint32_t i = 0; i < folders->count && (fd == -ENOENT || fd == -ECONNREFUSED); i++) {
		if (folders_can_search(folders, i))
			fd = unix_dial(folders->paths[i], name, SOCK_SEQPACKET);
		if (fd < 0)
			continue;
		*user = shm_user_of(device, fd, folders->paths[i]);
		if (user->trust != SHM_REFUSED)
			return fd;
		fd_close(fd);
		return -EACCES;
	}
	return fd;
}

static void drop_oldest_awaiting(struct shm_device *device)
{
	list_for_each (link, &device->conns) {
		if (conn_of_link(link)->cm.state == CM_AWAIT_REQUEST) {
			shm_cm_end(conn_of_link(link));
			return;
		}
	}
}

static void add_accepted(struct shm_device *device, int fd)
{
	struct shm_conn *conn = shm_conn_new(device);

	if (!conn) {
		fd_close(fd);
		return;
	}
	if (device->awaiting_request == MAX_AWAITING_REQUEST)
		drop_oldest_awaiting(device);
	conn->cm.released = true;
	conn->user = shm_user_of(device, fd, folders_own(&device->folders));
	if (shm_cm_start(conn, fd, CM_AWAIT_REQUEST) != 0) {
		shm_cm_end(conn);
	} else if (conn->user.trust == SHM_REFUSED) {
		shm_refuse(conn, -EACCES);
		shm_cm_end(conn);
	}
}

static void accept_some(struct unix_listener *listener)
{
	struct shm_device *device = CONTAINER_OF(listener, struct shm_device, listener);
	int fd = 0;

	for (uint32_t i = 0; i < ACCEPTS_PER_WAKE && (fd = unix_listener_accept(listener)) >= 0;
	     i++)
		add_accepted(device, fd);
	if (fd < 0 && fd != -EAGAIN)
		REACTOR_LOG(listener->reactor, WEFT_LOG_WARNING,
		            "shm: cannot accept a connection: %s; raise ulimit -n", strerror(-fd));
}

int shm_listen(struct shm_device *device, struct weft_error *error)
{
	struct unix_listener *listener = &device->listener;
	const char *folder = folders_own(&device->folders);
	int status;

	*listener = (struct unix_listener){.reactor = device->config.control,
	                                   .folders = &device->folders,
	                                   .ready = accept_some,
	                                   .type = SOCK_SEQPACKET,
	                                   .mode = device->config.any_user ? 0666 : 0600};
	name_socket(device->config.self.nid, listener->name);
	status = unix_listener_open(listener);
	if (status == -EADDRINUSE)
		return FAIL(error, status,
		            "NID %s is already in use %s %s; stop its process or pick another NID",
		            listener->name, device->folders.named ? "in" : "by",
		            device->folders.named ? folder : "this user");
	if (status)
		return FAIL(error, status, "cannot listen at %s/%s: %s; %s", folder, listener->name,
		            strerror(-status),
		            status == -EMFILE ? "raise ulimit -n"
		                              : "set WEFT_RUNTIME_DIR to a folder you can write");
	return 0;
}

void shm_stop_listening(struct qp_device *base)
{
	struct shm_device *device = device_of(base);

	unix_listener_close(&device->listener);
	while (device->awaiting_request)
		drop_oldest_awaiting(device);
}
