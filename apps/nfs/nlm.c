/*
 * Refuses NFSv3 locks when the gateway does not run on the server's host.
 *
 * A client sends its lock requests (NLM) to the host that it mounted, which is the gateway's. With
 * no lock manager there, a Linux client would wait forever. So a thread here answers the NLM
 * version 4 and rpcbind (RFC 1833) calls, and the application gets ENOLCK.
 */
#include "nfs/gateway.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#define RPCBIND_PORT   111U
#define RPCBIND_SOCKET "/run/rpcbind.sock"
/* The port is fixed, so that a killed gateway's rpcbind entry is still right for the next one. */
#define NLM_PORT 4045U
/* Register periodically: rpcbind may restart, and the kernel's lockd erases the entry on exit. */
#define REGISTER_EVERY_MS 10000

#define MAX_CONNS      32U
#define MAX_CALL_BYTES 8192U
#define NLM_MAX_COOKIE 1024U

#define RPCBIND_PROGRAM 100000U
#define RPCBIND_SET     1U
#define RPCBIND_LOOKUP  3U /* GETPORT in version 2, and GETADDR in later ones */

#define NLM_PROGRAM        100021U
#define NLM_VERSION        4U
#define NLM_TEST           1U
#define NLM_LOCK           2U
#define NLM_UNLOCK         4U
#define NLM_GRANTED        0U
#define NLM_DENIED_NOLOCKS 2U

/* An RPC record to send. Its first word is the record mark, which send_record() fills in. */
struct nlm_record {
	uint32_t count;
	uint32_t words[NLM_MAX_COOKIE / XDR_UNIT + 16];
};

struct nlm_conn {
	int fd; /* -1 if unused */
	uint32_t filled;
	uint8_t bytes[XDR_UNIT + MAX_CALL_BYTES];
};

static struct {
	bool is_running;
	pthread_t thread;
	struct address address;
	char address_text[NI_MAXHOST + 16];
	struct listener listener;
	struct log_limit refusals;
	uint32_t next_conn;
	struct nlm_conn conns[MAX_CONNS];
} nlm;

/* ---- Messages ---- */

static void put(struct nlm_record *record, uint32_t word)
{
	record->words[record->count++] = htonl(word);
}

static void put_string(struct nlm_record *record, const char *text)
{
	const uint32_t length = (uint32_t)strlen(text);

	put(record, length);
	memcpy(record->words + record->count, text, length);
	record->count += (uint32_t)xdr_padded(length) / XDR_UNIT;
}

/* Append an rpcbind universal address. The host is a wildcard, as clients use only the port. */
static void put_address(struct nlm_record *record, bool ipv6, uint16_t port)
{
	char text[sizeof("0.0.0.0.255.255")];

	snprintf(text, sizeof(text), "%s.%d.%d", ipv6 ? "::" : "0.0.0.0", port >> 8, port & 0xff);
	put_string(record, text);
}

static void put_no_auth(struct nlm_record *record)
{
	put(record, 0);
	put(record, 0);
}

static void begin(struct nlm_record *record, uint32_t xid, enum rpc_direction direction)
{
	*record = (struct nlm_record){.count = 1};
	put(record, xid);
	put(record, direction);
}

static void answer_lookup(struct xdr *call, uint32_t version, uint16_t port,
                          struct nlm_record *reply)
{
	const bool is_nlm = xdr_word(call) == NLM_PROGRAM;

	put(reply, RPC_SUCCESS);
	if (version == 2) {
		put(reply, is_nlm ? port : 0);
	} else if (is_nlm) {
		xdr_skip(call, XDR_UNIT);
		put_address(reply, xdr_word(call) == strlen("tcp6"), port);
	} else {
		put_string(reply, "");
	}
}

/* Answer an NLM call, echoing the cookie that it starts with. Returns whether a lock is refused. */
static bool answer_lock(struct xdr *call, uint32_t procedure, struct nlm_record *reply)
{
	const uint32_t length = xdr_word(call);
	const bool wants_lock = procedure == NLM_TEST || procedure == NLM_LOCK;
	struct xdr rest = *call;

	if (length > NLM_MAX_COOKIE || !xdr_skip(&rest, length)) {
		put(reply, RPC_GARBAGE_ARGS);
		return false;
	}
	put(reply, RPC_SUCCESS);
	put(reply, length);
	while (call->offset < rest.offset)
		put(reply, xdr_word(call));
	/* No lock is ever granted, so CANCEL and UNLOCK trivially succeed. */
	put(reply, wants_lock ? NLM_DENIED_NOLOCKS : NLM_GRANTED);
	return wants_lock;
}

/* Answer an NLM call, or an rpcbind query for NLM's @p port. Returns whether a lock is refused. */
static bool write_reply(struct xdr call, uint16_t port, struct nlm_record *reply)
{
	struct xdr start = call;
	const struct rpc_procedure requested = rpc_read_call(&call);
	bool refused = false;

	begin(reply, xdr_word(&start), RPC_REPLY);
	put(reply, RPC_MSG_ACCEPTED);
	put_no_auth(reply);
	if (requested.program != RPCBIND_PROGRAM && requested.program != NLM_PROGRAM)
		put(reply, RPC_PROG_UNAVAIL);
	else if (requested.number == 0)
		put(reply, RPC_SUCCESS);
	else if (requested.program == RPCBIND_PROGRAM && requested.number == RPCBIND_LOOKUP)
		answer_lookup(&call, requested.version, port, reply);
	else if (requested.program == NLM_PROGRAM && requested.number <= NLM_UNLOCK)
		refused = answer_lock(&call, requested.number, reply);
	else
		put(reply, RPC_PROC_UNAVAIL);
	return refused;
}

/* Build the rpcbind call that registers NLM. It has no effect if NLM is already registered. */
static void write_registration(bool ipv6, uint16_t port, struct nlm_record *call)
{
	begin(call, 1, RPC_CALL);
	put(call, RPC_VERSION);
	put(call, RPCBIND_PROGRAM);
	put(call, 3);
	put(call, RPCBIND_SET);
	put_no_auth(call);
	put_no_auth(call);
	put(call, NLM_PROGRAM);
	put(call, NLM_VERSION);
	put_string(call, ipv6 ? "tcp6" : "tcp");
	put_address(call, ipv6, port);
	put_string(call, ""); /* the owner, which rpcbind derives from the socket */
}

/* ---- Connections ---- */

static void close_conn(struct nlm_conn *conn)
{
	if (conn->fd >= 0)
		close(conn->fd);
	conn->fd = -1;
	conn->filled = 0;
}

/* Reuse the oldest slot, closing its connection. That client reconnects when it needs to. */
static void accept_conn(void)
{
	struct nlm_conn *const conn = &nlm.conns[nlm.next_conn++ % MAX_CONNS];
	struct client client;

	close_conn(conn);
	conn->fd = listener_accept_client(&nlm.listener, &client);
	if (conn->fd == -EMFILE || conn->fd == -ENFILE)
		usleep(100000);
}

static bool send_record(int fd, struct nlm_record *record)
{
	const uint32_t length = record->count * XDR_UNIT;

	record->words[0] = htonl(LAST_FRAGMENT | (length - XDR_UNIT));
	return send(fd, record->words, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* Returns the length of the record mark, then of the whole record; zero if that is invalid. */
static uint32_t bytes_wanted(const struct nlm_conn *conn)
{
	uint32_t mark;

	if (conn->filled < XDR_UNIT)
		return XDR_UNIT;
	memcpy(&mark, conn->bytes, sizeof(mark));
	const uint32_t length = ntohl(mark) ^ LAST_FRAGMENT;

	return length >= RPC_MIN_BYTES && length <= MAX_CALL_BYTES ? XDR_UNIT + length : 0;
}

/* Read from the connection, and answer a complete call. Returns false if it should be closed. */
static bool serve_conn(struct nlm_conn *conn)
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
	if (write_reply(xdr_open(&call, (uint32_t)call.iov_len), nlm.address.port, &reply))
		say_limited(
			&nlm.refusals,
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
	write_registration(ipv6, NLM_PORT, &call);
	if (connect(fd, (const struct sockaddr *)&rpcbind, sizeof(rpcbind)) == 0)
		send_record(fd, &call);
	close(fd);
}

/* Wait for and serve one round of events. Returns false once nlm_stop() has been called. */
static bool poll_once(void)
{
	struct pollfd fds[MAX_CONNS + 1];
	struct pollfd *const listener = &fds[MAX_CONNS];

	for (uint32_t i = 0; i < MAX_CONNS; i++)
		fds[i] = (struct pollfd){.fd = nlm.conns[i].fd, .events = POLLIN};
	*listener = (struct pollfd){.fd = nlm.listener.fd, .events = POLLIN};
	poll(fds, ARRAY_SIZE(fds), REGISTER_EVERY_MS);
	for (uint32_t i = 0; i < MAX_CONNS; i++) {
		if (fds[i].revents != 0 && !serve_conn(&nlm.conns[i]))
			close_conn(&nlm.conns[i]);
	}
	if (listener->revents == POLLIN)
		accept_conn();
	return !(listener->revents & POLLHUP);
}

static void *run(void *arg)
{
	uint64_t register_ms = 0;

	(void)arg;
	do {
		if (nlm.address.port == NLM_PORT && clock_ms() >= register_ms) {
			register_with_rpcbind(false);
			register_with_rpcbind(true);
			register_ms = clock_ms() + REGISTER_EVERY_MS;
		}
	} while (poll_once());
	return NULL;
}

/* ---- Starting and stopping ---- */

static int listen_on(const struct url *url, uint16_t port, struct weft_error *error)
{
	nlm.address = url->address;
	nlm.address.port = port;
	nlm.address.text = nlm.address_text;
	snprintf(nlm.address_text, sizeof(nlm.address_text), "%s:%u", url->address.host, port);
	return listener_open(&nlm.listener, &nlm.address, error);
}

/* Serve both rpcbind and NLM on rpcbind's port. If that fails, serve NLM on NLM_PORT. */
static bool open_listener(const struct url *url)
{
	struct weft_error error;
	int rc = listen_on(url, RPCBIND_PORT, &error);

	if (rc == -EACCES && access(RPCBIND_SOCKET, F_OK) != 0) {
		say("NFSv3 locks will hang, since nothing answers on port %u; start rpcbind, or run as root or with CAP_NET_BIND_SERVICE",
		    RPCBIND_PORT);
		return false;
	}
	if (rc < 0)
		rc = listen_on(url, NLM_PORT, &error);
	/* If the port is in use, a lock manager or another gateway already answers there. */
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

int nlm_start(const struct options *options, struct weft_error *error)
{
	/* With a loopback address, the client's own kernel runs a lockd here that refuses locks. */
	if (options->server_is_local || options->listen.scheme == SCHEME_SHM ||
	    is_loopback(options->listen.address.host) || !open_listener(&options->listen))
		return 0;
	for (uint32_t i = 0; i < MAX_CONNS; i++)
		nlm.conns[i].fd = -1;
	const int rc = pthread_create(&nlm.thread, NULL, run, NULL);

	nlm.is_running = rc == 0;
	if (rc == 0)
		return 0;
	listener_close(&nlm.listener);
	return explain(error, -rc, "cannot start a thread: %s; raise ulimit -u", strerror(rc));
}

void nlm_stop(void)
{
	if (!nlm.is_running)
		return;
	shutdown(nlm.listener.fd, SHUT_RDWR); /* wakes the thread with POLLHUP */
	pthread_join(nlm.thread, NULL);
	for (uint32_t i = 0; i < MAX_CONNS; i++)
		close_conn(&nlm.conns[i]);
	listener_close(&nlm.listener);
}
