/* Listens on a Unix socket in a runtime folder, and recreates the socket if it is deleted. */
#include "base/unix_listener.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"

#define PAUSE_MS 100U
#define CHECK_MS 1000U

static int set_address(struct sockaddr_un *address, const char *folder, const char *name)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	return snprintf(address->sun_path, FOLDER_TEXT, "%s/%s", folder, name) < (int)FOLDER_TEXT
	               ? 0
	               : -ENAMETOOLONG;
}

static int new_socket(int type)
{
	return FD_OPEN(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int unix_dial(const char *folder, const char *name, int type)
{
	struct sockaddr_un address;
	int status = set_address(&address, folder, name);
	const int fd = status ? status : new_socket(type);

	if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	status = -errno;
	fd_close(fd);
	return status;
}

/* Returns zero if a process listens on the socket, else connect()'s negative errno. */
static int probe(const char *folder, const char *name, int type)
{
	const int fd = unix_dial(folder, name, type);

	fd_close(fd);
	return fd >= 0 || fd == -EAGAIN ? 0 : fd;
}

void unix_remove_if_dead(const char *folder, const char *name, int type)
{
	struct sockaddr_un address;
	struct stat found;

	if (probe(folder, name, type) == -ECONNREFUSED &&
	    set_address(&address, folder, name) == 0 && lstat(address.sun_path, &found) == 0 &&
	    S_ISSOCK(found.st_mode))
		unlink(address.sun_path);
}

/* ---- Accepting ---- */

static void on_readable(struct fd_handler *handler)
{
	struct unix_listener *listener = CONTAINER_OF(handler, struct unix_listener, handler);

	listener->ready(listener);
}

static void resume(struct timer *timer)
{
	struct unix_listener *listener = CONTAINER_OF(timer, struct unix_listener, resume);

	if (reactor_add_fd(listener->reactor, listener->fd, &listener->handler, on_readable) != 0)
		reactor_start_timer(listener->reactor, timer, PAUSE_MS);
}

void unix_listener_pause(struct unix_listener *listener)
{
	reactor_remove_fd(listener->reactor, listener->fd, &listener->handler);
	reactor_start_timer(listener->reactor, &listener->resume, PAUSE_MS);
}

int unix_listener_accept(struct unix_listener *listener)
{
	const int fd = FD_OPEN(accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd < 0 && fd != -EAGAIN)
		unix_listener_pause(listener);
	return fd;
}

/* ---- Owning the socket's name ---- */

static bool is_taken_elsewhere(const struct unix_listener *listener)
{
	const struct folders *folders = listener->folders;

	for (uint32_t i = 0; i < folders->count; i++)
		if (i != folders->own && folders_can_search(folders, i) &&
		    probe(folders->paths[i], listener->name, listener->type) == 0)
			return true;
	return false;
}

/* Nobody can connect before listen(), so chmod() after bind() is early enough. */
static int bind_and_listen(struct unix_listener *listener, int fd)
{
	const char *folder = folders_own(listener->folders);
	struct sockaddr_un address;
	struct stat file;
	int status = set_address(&address, folder, listener->name);

	if (status)
		return status;
	unix_remove_if_dead(folder, listener->name, listener->type);
	if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) != 0)
		return -errno;
	if (chmod(address.sun_path, listener->mode) != 0 || lstat(address.sun_path, &file) != 0 ||
	    listen(fd, SOMAXCONN) != 0) {
		status = -errno;
	} else if (is_taken_elsewhere(listener)) {
		/* Check after listen(), so two processes that start at once cannot both pass. */
		status = -EADDRINUSE;
	} else {
		listener->address = address;
		listener->device = file.st_dev;
		listener->inode = file.st_ino;
		return 0;
	}
	unlink(address.sun_path);
	return status;
}

/* Returns a new listening socket with the listener's name, or a negative errno. */
static int claim_name(struct unix_listener *listener)
{
	const int lock = folder_lock(folders_own(listener->folders));
	const int fd = lock < 0 ? lock : new_socket(listener->type);
	const int status = fd < 0 ? fd : bind_and_listen(listener, fd);

	fd_close(lock);
	if (status)
		fd_close(fd);
	return status ? status : fd;
}

static bool has_its_name(const struct unix_listener *listener)
{
	struct stat found;

	/* Other errors prove nothing: the process may have dropped its privileges. */
	if (lstat(listener->address.sun_path, &found) != 0)
		return errno != ENOENT && errno != ENOTDIR;
	return found.st_dev == listener->device && found.st_ino == listener->inode;
}

static void close_socket(struct unix_listener *listener)
{
	timer_stop(&listener->resume);
	reactor_remove_fd(listener->reactor, listener->fd, &listener->handler);
	fd_close(listener->fd);
}

static int listen_again(struct unix_listener *listener, struct weft_error *error)
{
	const int status = folders_make(listener->folders, error);
	const int fd = status ? status : claim_name(listener);

	if (status)
		return status;
	if (fd == -EADDRINUSE)
		return FAIL(error, fd, "another process has taken its name; stop one of the two");
	if (fd < 0)
		return FAIL(error, fd, "%s; check the folder and ulimit -n", strerror(-fd));
	close_socket(listener);
	listener->fd = fd;
	resume(&listener->resume);
	return 0;
}

static void check_name(struct timer *timer)
{
	struct unix_listener *listener = CONTAINER_OF(timer, struct unix_listener, check);
	struct weft_error error;

	reactor_start_timer(listener->reactor, timer, CHECK_MS);
	if (has_its_name(listener))
		return;
	if (listen_again(listener, &error) == 0) {
		REACTOR_LOG(listener->reactor, WEFT_LOG_WARNING,
		            "the socket %s was deleted, and has been made again in %s",
		            listener->name, folders_own(listener->folders));
		listener->loss_logged = false;
	} else if (!listener->loss_logged) {
		REACTOR_LOG(listener->reactor, WEFT_LOG_ERROR,
		            "the socket %s was deleted, and cannot be made again yet: %s",
		            listener->address.sun_path, error.text);
		listener->loss_logged = true;
	}
}

int unix_listener_open(struct unix_listener *listener)
{
	const int fd = claim_name(listener);

	if (fd < 0)
		return fd;
	listener->fd = fd;
	listener->is_open = true;
	timer_init(&listener->resume, resume);
	timer_init(&listener->check, check_name);
	resume(&listener->resume);
	reactor_start_timer(listener->reactor, &listener->check, CHECK_MS);
	return 0;
}

void unix_listener_close(struct unix_listener *listener)
{
	if (!listener->is_open)
		return;
	timer_stop(&listener->check);
	/* If our socket file was deleted, the name may now belong to another process. */
	if (has_its_name(listener))
		unlink(listener->address.sun_path);
	close_socket(listener);
	listener->is_open = false;
}
