#include "engine/admin/socket.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/unix_listener.h"
#include "engine/admin/task.h"

#define MAX_CALLERS    16U
#define NAMES_OF_A_PID 1000U  /* for its engines, and for other PID namespaces */
#define PATIENCE_MS    10000U /* for a whole request, and for taking any more of an answer */
#define WRITE_AGAIN_MS 2U
#define FIRST_ROOM     4096U

struct admin_socket {
	struct weft_engine *engine;
	struct folders folders;
	struct unix_listener listener;
	struct list callers;
	uint32_t caller_count;
};

struct caller {
	struct task task;
	struct admin_socket *socket;
	struct list link;
	int fd;
	struct fd_handler watch;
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
	reactor_remove_fd(reactor_of(caller), caller->fd, &caller->watch);
	timer_stop(&caller->timer);
	list_remove(&caller->link);
	caller->socket->caller_count--;
	fd_close(caller->fd);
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
	reactor_remove_fd(reactor_of(caller), caller->fd, &caller->watch);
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

static void hear(struct fd_handler *watch)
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
		fd_close(fd);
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
	else if (reactor_add_fd(reactor_of(caller), fd, &caller->watch, hear) != 0)
		hang_up(caller);
}

static void accept_one(struct unix_listener *listener)
{
	struct admin_socket *socket = CONTAINER_OF(listener, struct admin_socket, listener);
	int fd;

	if (socket->caller_count == MAX_CALLERS) {
		unix_listener_pause(listener);
		return;
	}
	fd = unix_listener_accept(listener);
	if (fd >= 0)
		greet(socket, fd);
}

/* ---- Its name ---- */

/* Remove what killed processes left. Their successors have other names. */
static int sweep(const char *folder)
{
	const int lock = folder_lock(folder);
	DIR *entries = lock < 0 ? NULL : opendir(folder);

	for (const struct dirent *entry; entries && (entry = readdir(entries)) != NULL;)
		if (fnmatch("*.*.control", entry->d_name, 0) == 0)
			unix_remove_if_dead(folder, entry->d_name, SOCK_STREAM);
	if (entries)
		closedir(entries);
	if (lock >= 0)
		fd_close(lock);
	return MIN_OF(lock, 0);
}

static int listen_under_free_name(struct unix_listener *listener)
{
	int status = -EADDRINUSE;

	for (uint32_t i = 0; i < NAMES_OF_A_PID && status == -EADDRINUSE; i++) {
		(void)snprintf(listener->name, sizeof(listener->name), "%d.%u.control", getpid(),
		               i);
		status = unix_listener_open(listener);
	}
	return status;
}

static int start_listening(struct admin_socket *socket, struct weft_error *error)
{
	int status = folders_find(socket->engine->runtime_dir, &socket->folders, error);

	if (status)
		return status;
	socket->listener = (struct unix_listener){.reactor = &socket->engine->control,
	                                          .folders = &socket->folders,
	                                          .ready = accept_one,
	                                          .type = SOCK_STREAM,
	                                          .mode = 0600};
	status = sweep(folders_own(&socket->folders));
	if (!status)
		status = listen_under_free_name(&socket->listener);
	if (status)
		return FAIL(error, status, "cannot listen for weftctl in %s: %s; %s",
		            folders_own(&socket->folders), strerror(-status),
		            status == -EMFILE ? "raise ulimit -n"
		                              : "set WEFT_RUNTIME_DIR to a folder you can write");
	return 0;
}

int socket_open(struct weft_engine *engine, struct admin_socket **opened, struct weft_error *error)
{
	struct admin_socket *socket = calloc(1, sizeof(*socket));
	int status;

	if (!socket)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	socket->engine = engine;
	list_init(&socket->callers);
	status = start_listening(socket, error);
	if (status) {
		free(socket);
		return status;
	}
	*opened = socket;
	return 0;
}

void socket_close(struct admin_socket *socket)
{
	if (!socket)
		return;
	list_for_each (node, &socket->callers)
		hang_up(CONTAINER_OF(node, struct caller, link));
	unix_listener_close(&socket->listener);
	free(socket);
}
