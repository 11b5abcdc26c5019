/*
 * The control socket, which is named PID.N.control and is in the runtime folder. A client writes
 * one request, shuts down its sending side, and reads the response until end of file.
 */
#include "engine/admin/admin.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/unix_listener.h"
#include "engine/admin/request.h"

#define MAX_CLIENTS    16U
#define NAMES_PER_PID  1000U  /* a PID may have several engines, or recur in other PID namespaces */
#define TIMEOUT_MS     10000U /* to send a whole request, and to read each part of the response */
#define WRITE_RETRY_MS 2U

struct admin_socket {
	struct weft_engine *engine;
	struct folders folders;
	struct unix_listener listener;
	struct list clients;
	uint32_t client_count;
};

struct admin_client {
	struct admin_request request;
	struct admin_socket *socket;
	struct list link;
	int fd;
	struct fd_handler watch;
	struct timer timer;
	uint64_t progress_ns;
	char *bytes; /* holds the request, and later the response */
	size_t length;
	size_t written;
};

static struct reactor *reactor_of(const struct admin_client *client)
{
	return &client->socket->engine->control;
}

static void stop_reading(struct admin_client *client)
{
	reactor_remove_fd(reactor_of(client), client->fd, &client->watch);
	timer_stop(&client->timer);
}

static void close_client(struct admin_client *client)
{
	stop_reading(client);
	list_remove(&client->link);
	client->socket->client_count--;
	fd_close(client->fd);
	admin_request_free(&client->request);
	free(client->bytes);
	free(client);
}

static void write_more(struct timer *timer)
{
	struct admin_client *client = CONTAINER_OF(timer, struct admin_client, timer);
	const uint64_t now_ns = reactor_tick(reactor_of(client));
	const ssize_t sent = send(client->fd, client->bytes + client->written,
	                          client->length - client->written, MSG_NOSIGNAL);

	if (sent > 0) {
		client->written += (size_t)sent;
		client->progress_ns = now_ns;
	}
	if (client->written == client->length || (sent < 0 && errno != EAGAIN) ||
	    now_ns - client->progress_ns > TIMEOUT_MS * NS_PER_MS)
		close_client(client);
	else
		reactor_start_timer(reactor_of(client), timer, WRITE_RETRY_MS);
}

/* Avoid json_dumps(), which allocates with whatever the application has given jansson. */
static void send_response(struct admin_request *request, json_t *response)
{
	struct admin_client *client = CONTAINER_OF(request, struct admin_client, request);
	FILE *stream;
	bool failed;

	free(client->bytes);
	client->bytes = NULL;
	stream = open_memstream(&client->bytes, &client->length);
	failed = !stream || (json_dumpf(response, stream, JSON_COMPACT) | fclose(stream));
	json_decref(response);
	if (failed) {
		close_client(client);
		return;
	}
	client->progress_ns = reactor_tick(reactor_of(client));
	timer_init(&client->timer, write_more);
	write_more(&client->timer);
}

static void on_readable(struct fd_handler *watch)
{
	struct admin_client *client = CONTAINER_OF(watch, struct admin_client, watch);
	struct weft_error error;
	const ssize_t got = recv(client->fd, client->bytes + client->length,
	                         MAX_REQUEST_BYTES + 1 - client->length, 0);

	if (got < 0) {
		if (errno != EAGAIN)
			close_client(client);
		return;
	}
	client->length += (size_t)got;
	if (got > 0 && client->length <= MAX_REQUEST_BYTES)
		return;
	stop_reading(client);
	if (admin_request_parse(client->bytes, client->length, &client->request, &error) == 0)
		admin_submit(client->socket->engine, &client->request, send_response);
	else
		send_response(&client->request, admin_error_response(&error));
}

static void refuse(struct admin_client *client, const struct weft_error *error)
{
	stop_reading(client);
	send_response(&client->request, admin_error_response(error));
}

static void on_request_timeout(struct timer *timer)
{
	refuse(CONTAINER_OF(timer, struct admin_client, timer),
	       &(struct weft_error){
		       "timed out reading the request; send all of it, then call shutdown()"});
}

/* Check the client's uid. The socket's mode is not enough, since it can be changed. */
static bool is_owner_or_root(int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
	       (peer.uid == geteuid() || peer.uid == 0);
}

static void add_client(struct admin_socket *socket, int fd)
{
	struct admin_client *client = calloc(1, sizeof(*client));

	if (!client) {
		fd_close(fd);
		return;
	}
	client->socket = socket;
	client->fd = fd;
	client->bytes = malloc(MAX_REQUEST_BYTES + 1); /* a short request touches one page of it */
	list_append(&socket->clients, &client->link);
	socket->client_count++;
	timer_init(&client->timer, on_request_timeout);
	reactor_start_timer(reactor_of(client), &client->timer, TIMEOUT_MS);
	if (!is_owner_or_root(fd))
		refuse(client,
		       &(struct weft_error){
			       "the engine is another user's; run as that user, or as root"});
	else if (!client->bytes ||
	         reactor_add_fd(reactor_of(client), fd, &client->watch, on_readable) != 0)
		close_client(client);
}

static void accept_one(struct unix_listener *listener)
{
	struct admin_socket *socket = CONTAINER_OF(listener, struct admin_socket, listener);
	int fd;

	if (socket->client_count == MAX_CLIENTS) {
		unix_listener_pause(listener);
		return;
	}
	fd = unix_listener_accept(listener);
	if (fd >= 0)
		add_client(socket, fd);
}

/* Remove the sockets of killed processes. A restart has a new PID, so does not replace them. */
static int remove_stale_sockets(const char *folder)
{
	const int lock = folder_lock(folder);
	DIR *entries = lock < 0 ? NULL : opendir(folder);

	for (const struct dirent *entry; entries && (entry = readdir(entries)) != NULL;)
		if (fnmatch("*.*.control", entry->d_name, 0) == 0)
			unix_remove_if_dead(folder, entry->d_name, SOCK_STREAM);
	if (entries)
		closedir(entries);
	fd_close(lock);
	return MIN_OF(lock, 0);
}

static int listen_under_free_name(struct unix_listener *listener)
{
	int status = -EADDRINUSE;

	for (uint32_t i = 0; i < NAMES_PER_PID && status == -EADDRINUSE; i++) {
		(void)snprintf(listener->name, sizeof(listener->name), "%d.%u.control", getpid(),
		               i);
		status = unix_listener_open(listener);
	}
	return status;
}

int socket_open(struct weft_engine *engine, struct admin_socket **opened, struct weft_error *error)
{
	struct admin_socket *socket = calloc(1, sizeof(*socket));
	int status;

	if (!socket)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	*opened = socket;
	socket->engine = engine;
	list_init(&socket->clients);
	status = folders_find(engine->runtime_dir, &socket->folders, error);
	if (status)
		return status;
	socket->listener = (struct unix_listener){.reactor = &engine->control,
	                                          .folders = &socket->folders,
	                                          .ready = accept_one,
	                                          .type = SOCK_STREAM,
	                                          .mode = 0600};
	status = remove_stale_sockets(folders_own(&socket->folders));
	if (!status)
		status = listen_under_free_name(&socket->listener);
	if (status)
		return FAIL(error, status, "cannot listen for weftctl in %s: %s; %s",
		            folders_own(&socket->folders), strerror(-status),
		            status == -EMFILE ? "raise ulimit -n"
		                              : "set WEFT_RUNTIME_DIR to a folder you can write");
	return 0;
}

void socket_close(struct admin_socket *socket)
{
	if (!socket)
		return;
	list_for_each (node, &socket->clients)
		close_client(CONTAINER_OF(node, struct admin_client, link));
	unix_listener_close(&socket->listener);
	free(socket);
}
