/* Each listening NID is a socket of that name in the runtime folder. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pmd/shm/control.h"

#define ACCEPTS_PER_WAKE 16U
#define MAX_SILENT       64U
#define LISTEN_AGAIN_MS  100U

static struct sockaddr_un address_of(const struct shm_device *device, struct weft_nid nid)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char *end = stpcpy(address.sun_path, device->folder);

	/* A precision of zero prints nothing for network 0. */
	(void)snprintf(end, LONGEST_SOCKET_NAME, "/%u@shm%.0u", (uint32_t)nid.value,
	               (uint16_t)(nid.value >> 32));
	return address;
}

static int new_socket(void)
{
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

static bool user_allowed(const struct shm_device *device, int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return device->config.any_user ||
	       (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
	        peer.uid == geteuid());
}

int shm_dial(const struct shm_device *device, struct weft_nid to)
{
	const struct sockaddr_un address = address_of(device, to);
	const int fd = new_socket();
	int status = 0;

	if (fd < 0)
		return fd;
	if (connect(fd, (const struct sockaddr *)&address, sizeof(address)) != 0)
		status = -errno;
	else if (!user_allowed(device, fd))
		status = -EACCES;
	if (status)
		close(fd);
	return status ? status : fd;
}

static void drop_oldest_silent(struct shm_device *device)
{
	list_for_each (link, &device->sessions) {
		if (conn_of_link(link)->session.state == SESSION_SILENT) {
			shm_session_end(conn_of_link(link));
			return;
		}
	}
}

static void greet(struct shm_device *device, int fd)
{
	struct shm_conn *conn = shm_conn_new(device);

	if (!conn) {
		close(fd);
		return;
	}
	if (device->silent_sessions == MAX_SILENT)
		drop_oldest_silent(device);
	conn->session.released = true;
	if (shm_session_start(conn, fd, SESSION_SILENT) != 0) {
		shm_session_end(conn);
	} else if (!user_allowed(device, fd)) {
		shm_refuse(conn, -EACCES);
		shm_session_end(conn);
	}
}

static void accept_some(struct watch *watch)
{
	struct shm_device *device = CONTAINER_OF(watch, struct shm_device, listen_watch);
	struct reactor *control = device->config.control;

	for (uint32_t i = 0; i < ACCEPTS_PER_WAKE; i++) {
		const int fd = accept4(device->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			greet(device, fd);
			continue;
		}
		if (errno != EAGAIN) {
			/* The connection stays queued, so watching on would spin. */
			REACTOR_LOG(control, WEFT_LOG_WARNING,
			            "shm: cannot accept a connection: %s; raise ulimit -n",
			            strerror(errno));
			reactor_unwatch(control, device->listen_fd, watch);
			reactor_start_timer(control, &device->listen_again, LISTEN_AGAIN_MS);
		}
		return;
	}
}

static void watch_again(struct timer *timer)
{
	struct shm_device *device = CONTAINER_OF(timer, struct shm_device, listen_again);
	struct reactor *control = device->config.control;

	if (reactor_watch(control, device->listen_fd, &device->listen_watch, accept_some) != 0)
		reactor_start_timer(control, timer, LISTEN_AGAIN_MS);
}

static int claim(const struct shm_device *device, int fd, const struct sockaddr_un *address)
{
	const int probe = shm_dial(device, device->config.self.nid);
	struct stat found;

	if (probe >= 0)
		close(probe);
	/* What a killed process left. */
	if (probe == -ECONNREFUSED && lstat(address->sun_path, &found) == 0 &&
	    S_ISSOCK(found.st_mode))
		unlink(address->sun_path);
	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)) != 0)
		return -errno;
	if (chmod(address->sun_path, device->config.any_user ? 0666 : 0600) != 0 ||
	    listen(fd, SOMAXCONN) != 0) {
		const int status = -errno;

		unlink(address->sun_path);
		return status;
	}
	return 0;
}

int shm_listen(struct shm_device *device, struct weft_error *error)
{
	const struct sockaddr_un address = address_of(device, device->config.self.nid);
	const int lock = folder_lock(device->folder);
	const int fd = lock < 0 ? lock : new_socket();
	const int status = fd < 0 ? fd : claim(device, fd, &address);

	if (lock >= 0)
		close(lock);
	if (status && fd >= 0)
		close(fd);
	if (status == -EADDRINUSE)
		return FAIL(error, status,
		            "NID %s is already in use in %s; stop its process or pick another NID",
		            strrchr(address.sun_path, '/') + 1, device->folder);
	if (status)
		return FAIL(error, status, "cannot listen at %s: %s; %s", address.sun_path,
		            strerror(-status),
		            status == -EMFILE ? "raise ulimit -n"
		                              : "set WEFT_RUNTIME_DIR to a folder you can write");
	device->listen_fd = fd;
	timer_init(&device->listen_again, watch_again);
	watch_again(&device->listen_again);
	return 0;
}

void shm_stop_listening(struct qp_device *base)
{
	struct shm_device *device = CONTAINER_OF(base, struct shm_device, base);
	const struct sockaddr_un address = address_of(device, device->config.self.nid);

	if (device->listen_fd < 0)
		return;
	timer_stop(&device->listen_again);
	reactor_unwatch(device->config.control, device->listen_fd, &device->listen_watch);
	/* While it still answers, nobody else can have taken the name. */
	unlink(address.sun_path);
	close(device->listen_fd);
	device->listen_fd = -1;
	while (device->silent_sessions)
		drop_oldest_silent(device);
}
