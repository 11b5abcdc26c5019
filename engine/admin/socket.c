#include "engine/admin/socket.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/admin/task.h"
#include "engine/core/engine.h"
#include "mempool/base/folder.h"

#define MAX_CALLERS     16U
#define NAMES_OF_A_PID  1000U  /* for its engines, and for other PID namespaces */
#define PATIENCE_MS     10000U /* for a whole request, and for taking any more of an answer */
#define WRITE_AGAIN_MS  2U
#define LISTEN_AGAIN_MS 100U
#define FIRST_ROOM      4096U

struct admin_socket {
	struct weft_engine *engine;
	struct sockaddr_un address;
	int fd;
	struct watch watch;
	struct timer listen_again;
	struct list callers;
	uint32_t caller_count;
};

struct caller {
	struct task task;
	struct admin_socket *socket;
	struct list link;
	int fd;
	struct watch watch;
	struct timer timer;
	uint64_t progress_ns;
	char *bytes; /* the request, and then the outcome */
	size_t length;
	size_t room;
	size_t written;
};

static struct reactor *reactor_of(const struct caller *caller)
{
	return &caller->socket->engine->control;
}

static void hang_up(struct caller *caller)
{
	reactor_unwatch(reactor_of(caller), caller->fd, &caller->watch);
	timer_stop(&caller->timer);
	list_remove(&caller->link);
	caller->socket->caller_count--;
	close(caller->fd);
	admin_request_free(&caller->task.request);
	free(caller->bytes);
	free(caller);
}

/* ---- Answering ---- */

static void write_more(struct timer *timer)
{
	struct caller *caller = CONTAINER_OF(timer, struct caller, timer);
	const uint64_t now_ns = reactor_tick(reactor_of(caller));
	const ssize_t sent = send(caller->fd, caller->bytes + caller->written,
	                          caller->length - caller->written, MSG_NOSIGNAL);

	if (sent > 0) {
		caller->written += (size_t)sent;
		caller->progress_ns = now_ns;
	}
	if (caller->written == caller->length || (sent < 0 && errno != EAGAIN) ||
	    now_ns - caller->progress_ns > PATIENCE_MS * NS_PER_MS)
		hang_up(caller);
	else
		reactor_start_timer(reactor_of(caller), timer, WRITE_AGAIN_MS);
}

static int append_text(const char *text, size_t length, void *stream)
{
	return fwrite(text, 1, length, stream) == length ? 0 : -1;
}

/* Not json_dumps(), whose memory would come from an allocator that the host may have set. */
static void answer(struct task *task, json_t *outcome)
{
	struct caller *caller = CONTAINER_OF(task, struct caller, task);
	FILE *stream;
	bool failed;

	free(caller->bytes);
	caller->bytes = NULL;
	stream = open_memstream(&caller->bytes, &caller->length);
	failed = !stream ||
	         (json_dump_callback(outcome, append_text, stream, JSON_COMPACT) | fclose(stream));
	json_decref(outcome);
	if (failed) {
		hang_up(caller);
		return;
	}
	caller->progress_ns = reactor_tick(reactor_of(caller));
	timer_init(&caller->timer, write_more);
	write_more(&caller->timer);
}

/* ---- Hearing ---- */

static void stop_hearing(struct caller *caller)
{
	reactor_unwatch(reactor_of(caller), caller->fd, &caller->watch);
	timer_stop(&caller->timer);
}

static void refuse(struct caller *caller, const struct weft_error *error)
{
	stop_hearing(caller);
	answer(&caller->task, outcome_of_error(error));
}

static void take_request(struct caller *caller)
{
	struct weft_error error;

	if (admin_request_parse(caller->bytes, caller->length, &caller->task.request, &error) !=
	    0) {
		refuse(caller, &error);
		return;
	}
	stop_hearing(caller);
	caller->task.done = answer;
	task_submit(caller->socket->engine, &caller->task);
}

static bool make_room(struct caller *caller)
{
	const size_t room = MIN_OF(MAX_OF(2 * caller->room, FIRST_ROOM), MAX_REQUEST_BYTES + 1);
	char *bytes = realloc(caller->bytes, room);

	if (bytes) {
		caller->bytes = bytes;
		caller->room = room;
	}
	return bytes;
}

static void hear(struct watch *watch)
{
	struct caller *caller = CONTAINER_OF(watch, struct caller, watch);
	ssize_t got;

	if (caller->length == caller->room && !make_room(caller)) {
		hang_up(caller);
		return;
	}
	got = recv(caller->fd, caller->bytes + caller->length, caller->room - caller->length, 0);
	if (got > 0)
		caller->length += (size_t)got;
	if (got < 0 && errno != EAGAIN)
		hang_up(caller);
	else if (got == 0 || caller->length > MAX_REQUEST_BYTES)
		take_request(caller);
}

static void lose_patience(struct timer *timer)
{
	refuse(CONTAINER_OF(timer, struct caller, timer),
	       &(struct weft_error){
		       "the request did not end in time; send it whole, and shut down"});
}

/* The file's mode says the same, but anyone who is handed a connection gets past that. */
static bool is_owner_or_root(int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
	       (peer.uid == geteuid() || peer.uid == 0);
}

static void greet(struct admin_socket *socket, int fd)
{
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller) {
		close(fd);
		return;
	}
	caller->socket = socket;
	caller->fd = fd;
	list_append(&socket->callers, &caller->link);
	socket->caller_count++;
	timer_init(&caller->timer, lose_patience);
	reactor_start_timer(reactor_of(caller), &caller->timer, PATIENCE_MS);
	if (!is_owner_or_root(fd))
		refuse(caller,
		       &(struct weft_error){
			       "the engine is another user's; run as that user, or as root"});
	else if (reactor_watch(reactor_of(caller), fd, &caller->watch, hear) != 0)
		hang_up(caller);
}

static void accept_one(struct watch *watch)
{
	struct admin_socket *socket = CONTAINER_OF(watch, struct admin_socket, watch);
	struct reactor *control = &socket->engine->control;
	const bool full = socket->caller_count == MAX_CALLERS;
	const int fd = full ? -1 : accept4(socket->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		greet(socket, fd);
	} else if (full || errno != EAGAIN) {
		/* The connection stays queued, so watching on would spin. */
		reactor_unwatch(control, socket->fd, watch);
		reactor_start_timer(control, &socket->listen_again, LISTEN_AGAIN_MS);
	}
}

static void watch_again(struct timer *timer)
{
	struct admin_socket *socket = CONTAINER_OF(timer, struct admin_socket, listen_again);
	struct reactor *control = &socket->engine->control;

	if (reactor_watch(control, socket->fd, &socket->watch, accept_one) != 0)
		reactor_start_timer(control, timer, LISTEN_AGAIN_MS);
}

/* ---- Its name ---- */

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool set_address(struct sockaddr_un *address, const char *folder, const char *name)
{
	address->sun_family = AF_UNIX;
	return snprintf(address->sun_path, sizeof(address->sun_path), "%s/%s", folder, name) <
	       (int)sizeof(address->sun_path);
}

static void remove_if_dead(const struct sockaddr_un *address)
{
	const int fd = new_socket();
	struct stat found;

	if (fd < 0)
		return;
	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) != 0 &&
	    errno == ECONNREFUSED && lstat(address->sun_path, &found) == 0 &&
	    S_ISSOCK(found.st_mode))
		unlink(address->sun_path);
	close(fd);
}

/* What killed processes left. Their successors have other names. */
static void sweep(const char *folder)
{
	DIR *entries = opendir(folder);
	struct sockaddr_un address;

	for (const struct dirent *entry; entries && (entry = readdir(entries)) != NULL;)
		if (fnmatch("*.*.control", entry->d_name, 0) == 0 &&
		    set_address(&address, folder, entry->d_name))
			remove_if_dead(&address);
	if (entries)
		closedir(entries);
}

/* Nobody can connect before listen(), so the mode is set in time. */
static int claim(struct admin_socket *socket, const char *folder)
{
	struct sockaddr_un *address = &socket->address;
	int status = -EADDRINUSE;

	sweep(folder);
	for (uint32_t i = 0; i < NAMES_OF_A_PID && status == -EADDRINUSE; i++) {
		char name[2 * LONGEST_SOCKET_NAME];

		(void)snprintf(name, sizeof(name), "%d.%u.control", getpid(), i);
		if (!set_address(address, folder, name))
			return -ENAMETOOLONG;
		status = bind(socket->fd, (const struct sockaddr *)address, sizeof(*address))
		                 ? -errno
		                 : 0;
	}
	if (!status &&
	    (chmod(address->sun_path, 0600) != 0 || listen(socket->fd, SOMAXCONN) != 0)) {
		status = -errno;
		unlink(address->sun_path);
	}
	return status;
}

static int listen_in(struct admin_socket *socket, const char *folder)
{
	const int lock = folder_lock(folder);
	int status;

	if (lock < 0)
		return lock;
	socket->fd = new_socket();
	status = socket->fd < 0 ? -errno : claim(socket, folder);
	if (status && socket->fd >= 0)
		close(socket->fd);
	close(lock);
	return status;
}

int socket_open(struct weft_engine *engine, struct admin_socket **opened, struct weft_error *error)
{
	char folder[FOLDER_TEXT];
	struct admin_socket *socket;
	int status = folder_find(engine->runtime_dir, folder, error);

	if (status)
		return status;
	socket = calloc(1, sizeof(*socket));
	status = socket ? listen_in(socket, folder) : -ENOMEM;
	if (status) {
		free(socket);
		return FAIL(error, status, "cannot listen for weftctl in %s: %s; %s", folder,
		            strerror(-status),
		            status == -EMFILE ? "raise ulimit -n"
		                              : "set WEFT_RUNTIME_DIR to a folder you can write");
	}
	socket->engine = engine;
	list_init(&socket->callers);
	timer_init(&socket->listen_again, watch_again);
	watch_again(&socket->listen_again);
	*opened = socket;
	return 0;
}

void socket_close(struct admin_socket *socket)
{
	if (!socket)
		return;
	list_for_each (node, &socket->callers)
		hang_up(CONTAINER_OF(node, struct caller, link));
	timer_stop(&socket->listen_again);
	reactor_unwatch(&socket->engine->control, socket->fd, &socket->watch);
	/* While it still answers, nobody else can have taken the name. */
	unlink(socket->address.sun_path);
	close(socket->fd);
	free(socket);
}
