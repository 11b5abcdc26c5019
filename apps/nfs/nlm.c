#include "nfs/nlm.h"

#include "common/alarm.h"
#include "nfs/complaints.h"
#include "nfs/inbox.h"
#include "nfs/nlm_wire.h"
#include "nfs/rpc.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/un.h>
#include <unistd.h>

#define RPCBIND_PORT   111U
#define RPCBIND_SOCKET "/run/rpcbind.sock"
/* It is fixed, so that the registration of a gateway that was killed is right for the next. */
#define NLM_PORT 4045U
/* rpcbind may restart, and the kernel's lock manager erases the entry when it stops. */
#define REGISTER_EVERY_MS 10000

#define MAX_CONNS      32U
#define MAX_CALL_BYTES 8192U

struct nlm_conn {
	int fd; /* -1 if unused */
	uint32_t filled;
	uint8_t bytes[XDR_UNIT + MAX_CALL_BYTES];
};

struct nlm {
	pthread_t thread;
	int stop_fd;
	struct address address;
	char address_text[NI_MAXHOST + 16];
	struct listener listener;
	struct complaints refusals;
	uint32_t next_conn;
	struct nlm_conn conns[MAX_CONNS];
};

/* ---- Connections ---- */

static void close_conn(struct nlm_conn *conn)
{
	if (conn->fd >= 0)
		close(conn->fd);
	conn->fd = -1;
	conn->filled = 0;
}

/* The oldest connection makes room. Its client connects again when it next needs to. */
static void accept_conn(struct nlm *nlm)
{
	struct nlm_conn *const conn = &nlm->conns[nlm->next_conn++ % MAX_CONNS];

	close_conn(conn);
	conn->fd = listener_accept(&nlm->listener);
	if (conn->fd == -EMFILE || conn->fd == -ENFILE)
		usleep(100000);
}

static bool send_record(int fd, const struct nlm_record *record)
{
	const size_t length = (size_t)record->count * XDR_UNIT;

	return send(fd, record->words, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Of the record with its mark, once the mark is there. Zero if it cannot be a call to take. */
static uint32_t bytes_wanted(const struct nlm_conn *conn)
{
	uint32_t mark;

	if (conn->filled < XDR_UNIT)
		return XDR_UNIT;
	memcpy(&mark, conn->bytes, sizeof(mark));
	const uint32_t length = ntohl(mark) ^ LAST_FRAGMENT;

	return length >= RPC_LEAST_BYTES && length <= MAX_CALL_BYTES ? XDR_UNIT + length : 0;
}

/* Returns false if the connection is to close. */
static bool serve_conn(struct nlm *nlm, struct nlm_conn *conn)
{
	const ssize_t got =
		recv(conn->fd, conn->bytes + conn->filled, bytes_wanted(conn) - conn->filled, 0);
	struct nlm_record reply;

	if (got <= 0)
		return got < 0 && errno == EAGAIN;
	conn->filled += (uint32_t)got;
	if (conn->filled != bytes_wanted(conn))
		return bytes_wanted(conn) != 0;
	const struct iovec call = {conn->bytes + XDR_UNIT, conn->filled - XDR_UNIT};

	conn->filled = 0;
	if (nlm_write_reply(xdr_open(&call, (uint32_t)call.iov_len), nlm->address.port, &reply))
		complain(
			&nlm->refusals,
			"refused an NFSv3 lock, since the server's lock manager is on another host; "
			"mount with version 4, or run weft-nfs on the server's host");
	return send_record(conn->fd, &reply);
}

/* ---- The thread ---- */

static void register_with_rpcbind(bool ipv6)
{
	const struct sockaddr_un rpcbind = {.sun_family = AF_UNIX, .sun_path = RPCBIND_SOCKET};
	const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct nlm_record call;

	if (fd < 0)
		return;
	nlm_write_registration(ipv6, NLM_PORT, &call);
	if (connect(fd, (const struct sockaddr *)&rpcbind, sizeof(rpcbind)) == 0)
		send_record(fd, &call);
	close(fd);
}

/* Returns false once it is to stop. */
static bool poll_once(struct nlm *nlm)
{
	struct pollfd fds[MAX_CONNS + 2];
	struct pollfd *const listener = &fds[MAX_CONNS];
	struct pollfd *const stop = &fds[MAX_CONNS + 1];

	for (uint32_t i = 0; i < MAX_CONNS; i++)
		fds[i] = (struct pollfd){.fd = nlm->conns[i].fd, .events = POLLIN};
	*listener = (struct pollfd){.fd = nlm->listener.fd, .events = POLLIN};
	*stop = (struct pollfd){.fd = nlm->stop_fd, .events = POLLIN};
	poll(fds, ARRAY_SIZE(fds), REGISTER_EVERY_MS);
	for (uint32_t i = 0; i < MAX_CONNS; i++) {
		if (fds[i].revents != 0 && !serve_conn(nlm, &nlm->conns[i]))
			close_conn(&nlm->conns[i]);
	}
	if (listener->revents != 0)
		accept_conn(nlm);
	return stop->revents == 0;
}

static void *run(void *arg)
{
	struct nlm *const nlm = arg;
	uint64_t register_ms = 0;

	do {
		if (nlm->address.port == NLM_PORT && clock_ms() >= register_ms) {
			register_with_rpcbind(false);
			register_with_rpcbind(true);
			register_ms = clock_ms() + REGISTER_EVERY_MS;
		}
	} while (poll_once(nlm));
	return NULL;
}

static int start_thread(struct nlm *nlm, struct weft_error *error)
{
	sigset_t all;
	sigset_t before;

	nlm->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (nlm->stop_fd < 0)
		return explain(error, -errno, "cannot make an eventfd: %s; raise ulimit -n",
		               strerror(errno));
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	const int rc = pthread_create(&nlm->thread, NULL, run, nlm);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (rc == 0)
		return 0;
	close(nlm->stop_fd);
	return explain(error, -rc, "cannot start a thread: %s; raise ulimit -u", strerror(rc));
}

/* ---- Starting and stopping ---- */

static int listen_on(struct nlm *nlm, const struct url *url, uint16_t port,
                     struct weft_error *error)
{
	nlm->address = url->address;
	nlm->address.port = port;
	nlm->address.text = nlm->address_text;
	snprintf(nlm->address_text, sizeof(nlm->address_text), "%s:%u", url->address.host, port);
	return listener_open(&nlm->listener, &nlm->address, error);
}

/* With no rpcbind on this host, one port serves as both rpcbind and the lock manager. */
static bool take_port(struct nlm *nlm, const struct url *url)
{
	struct weft_error error;
	int rc = listen_on(nlm, url, RPCBIND_PORT, &error);

	if (rc == -EACCES && access(RPCBIND_SOCKET, F_OK) != 0) {
		say("NFSv3 locks will hang, since nothing answers on port %u; start rpcbind, or run as root or with CAP_NET_BIND_SERVICE",
		    RPCBIND_PORT);
		return false;
	}
	if (rc < 0)
		rc = listen_on(nlm, url, NLM_PORT, &error);
	/* What has that port is a lock manager, or another gateway. */
	if (rc < 0 && rc != -EADDRINUSE)
		say("NFSv3 locks may hang: %s", error.text);
	return rc == 0;
}

static bool is_loopback(const char *host)
{
	struct in_addr ipv4;

	if (inet_pton(AF_INET, host, &ipv4) == 1)
		return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return strcmp(host, "::1") == 0 || strcmp(host, "localhost") == 0;
}

int nlm_start(const struct options *options, struct nlm **started, struct weft_error *error)
{
	*started = NULL;
	/* A client on this host has started the kernel's lock manager here, which refuses locks. */
	if (options->server_is_local || options->listen.scheme == SCHEME_SHM ||
	    is_loopback(options->listen.address.host))
		return 0;
	struct nlm *const nlm = calloc(1, sizeof(*nlm));

	if (nlm == NULL)
		return explain(error, -ENOMEM, "out of memory; free some");
	for (uint32_t i = 0; i < MAX_CONNS; i++)
		nlm->conns[i].fd = -1;
	if (!take_port(nlm, &options->listen)) {
		free(nlm);
		return 0;
	}
	const int rc = start_thread(nlm, error);

	if (rc < 0) {
		listener_close(&nlm->listener);
		free(nlm);
		return rc;
	}
	*started = nlm;
	return 0;
}

void nlm_stop(struct nlm *nlm)
{
	if (nlm == NULL)
		return;
	eventfd_write(nlm->stop_fd, 1);
	pthread_join(nlm->thread, NULL);
	for (uint32_t i = 0; i < MAX_CONNS; i++)
		close_conn(&nlm->conns[i]);
	listener_close(&nlm->listener);
	close(nlm->stop_fd);
	free(nlm);
}
