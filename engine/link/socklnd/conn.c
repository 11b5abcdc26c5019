/* One TCP connection of a link: dialling or accepting it, its hello, and its epoll events. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/socklnd/socklnd.h"

static struct sock_conn *conn_new(struct sock_link *link, enum sock_conn_type type)
{
	struct sock_conn *conn = link->conn_count < SOCK_MAX_CONNS ? malloc(sizeof(*conn)) : NULL;

	if (!conn)
		return NULL;
	/*
	 * The cookies and buffers are not cleared, so their pages stay untouched until they are
	 * used.
	 */
	memset(conn, 0, offsetof(struct sock_conn, cookies));
	conn->link = link;
	conn->type = (uint8_t)type;
	conn->fd = -1;
	conn->state = SOCK_CONN_CLOSED;
	conn->in.start = conn->in.end = conn->out.start = conn->out.end = 0;
	list_init(&conn->to_read);
	list_init(&conn->to_write);
	list_init(&conn->answers);
	list_init(&conn->requests);
	link->conns[link->conn_count++] = conn;
	return conn;
}

static void set_events(struct sock_conn *conn, uint32_t events)
{
	const struct epoll_event wanted = {.events = events, .data.ptr = conn};

	if (events == conn->watched)
		return;
	if (tcp_set_change(conn->link->cq->epoll_fd, conn->fd, conn->watched, wanted) == 0)
		conn->watched = events;
	else
		sock_link_fail(conn->link, -ENOMEM);
}

void sock_conn_watch(struct sock_conn *conn)
{
	if (conn->state != SOCK_CONN_CLOSED)
		set_events(conn,
		           (conn->stalled || conn->busy_polled ? 0 : EPOLLIN) |
		                   (conn->blocked || conn->state == SOCK_CONN_CONNECTING ? EPOLLOUT
		                                                                         : 0));
}

void sock_conn_close(struct sock_conn *conn, bool abort)
{
	struct sock_cq *cq = conn->link->cq;

	if (conn->state == SOCK_CONN_CLOSED)
		return;
	conn->state = SOCK_CONN_CLOSED;
	/*
	 * Leave the epoll set explicitly. Closing would not, if a forked child shares the socket.
	 */
	set_events(conn, 0);
	if (abort)
		tcp_abort(conn->fd);
	else
		tcp_close(conn->fd);
	list_remove(&conn->to_read);
	list_remove(&conn->to_write);
	if (cq->hot == conn)
		cq->hot = NULL;
}

static struct sock_hello hello_of(const struct sock_conn *conn)
{
	const struct link *link = &conn->link->base;

	return (struct sock_hello){
		.base = link->ours, .conn_type = conn->type, .timeout_ms = link->timeout_ms};
}

static void append_hello(struct sock_conn *conn)
{
	const struct sock_hello hello = hello_of(conn);
	const struct qp_private encoded = sock_encode_hello(&hello);

	conn->out.end += sock_write_hello(conn->out.bytes + conn->out.end, &encoded);
}

/* A listener accepts a link's connections only if all of them are privileged, or none. */
static enum tcp_ports ports_for(const struct sock_link *link, enum sock_conn_type type,
                                struct tcp_end to)
{
	/* Lustre 2.17 with accept=all fails an assertion when it is dialled over IPv6 from a high
	 * port. */
	const bool may_harm_kernel = !ip_is_v4(to.address) && inet_port_is_privileged(to.port);

	if (type != SOCK_CONN_CONTROL)
		return link->base.privileges.ours ? TCP_ONLY_SPARE_PRIVILEGED
		                                  : TCP_ONLY_UNPRIVILEGED;
	return link->cq->device->settings.use_privileged_port || may_harm_kernel
	               ? TCP_ONLY_PRIVILEGED
	               : TCP_PREFER_PRIVILEGED;
}

static void record_privileges(struct sock_link *link, struct tcp_end to, bool privileged)
{
	link->base.privileges = (struct qp_privileges){.ours = privileged,
	                                               .theirs = inet_port_is_privileged(to.port)};
	if (!privileged && !link->cq->dialler.unprivileged)
		REACTOR_LOG(link->cq->reactor, WEFT_LOG_WARNING,
		            "every privileged port to %s is in use, so this connection is "
		            "unprivileged; use fewer processes or workers at one address",
		            IP_TEXT(to.address));
}

/* Dial from the address in this side's name, unless that is a translated one that the host lacks.
 */
static struct in6_addr source_address(const struct sock_link *link, struct tcp_end to)
{
	const struct sock_device *device = link->cq->device;
	const struct in6_addr named = nid_ip(link->base.ours.source.nid);
	const bool may_be_translated = device->settings.is_public_name ||
	                               (device->base.port && nid_is_wildcard(device->self.nid));

	return may_be_translated && !inet_can_send_from(named, to.address)
	               ? ip_wildcard_like(to.address)
	               : named;
}

int sock_conn_dial(struct sock_link *link, enum sock_conn_type type)
{
	const struct link_hello *ours = &link->base.ours;
	struct sock_cq *cq = link->cq;
	const struct tcp_end to = {nid_ip(ours->target),
	                           nid_port(ours->target, cq->device->settings.port)};
	const int status = sock_cq_open_epoll(cq);
	struct sock_conn *conn = status ? NULL : conn_new(link, type);
	bool privileged;

	if (!conn)
		return status ? status : -ENOMEM;
	conn->fd = tcp_dial(&cq->dialler, source_address(link, to), link->interface, to,
	                    ports_for(link, type, to), &privileged);
	if (conn->fd < 0)
		return conn->fd;
	if (type == SOCK_CONN_CONTROL)
		record_privileges(link, to, privileged);
	conn->state = SOCK_CONN_CONNECTING;
	conn->out.end = acceptor_encode(conn->out.bytes, ours->target);
	append_hello(conn);
	sock_conn_watch(conn);
	return 0;
}

static void open_conn(struct sock_conn *conn, const struct sock_hello *theirs)
{
	conn->state = SOCK_CONN_OPEN;
	conn->swapped = theirs->swapped;
	/* An idle kernel sends keepalives only every 30 s, so let TCP detect a dead one. */
	if (!hello_is_from_weft(&theirs->base))
		tcp_set_timeout(conn->fd, conn->link->base.timeout_ms);
	sock_conn_watch(conn);
}

bool sock_conn_accept(struct sock_link *link, struct qp_request *request,
                      const struct sock_hello *theirs)
{
	struct sock_conn *conn = conn_new(link, theirs->conn_type);

	if (!conn)
		return false;
	conn->fd = sock_request_take(request);
	open_conn(conn, theirs);
	append_hello(conn);
	list_enlist(&link->cq->to_write, &conn->to_write);
	return true;
}

static void send_hello(struct sock_conn *conn)
{
	struct iovec rest = {conn->out.bytes + conn->out.start, buffered(&conn->out)};
	const ssize_t sent = tcp_send(conn->fd, &rest, 1);

	if (sent < 0) {
		sock_conn_handshake_done(conn, NULL, (int)sent);
		return;
	}
	conn->out.start += (uint32_t)sent;
	if (!buffered(&conn->out)) {
		conn->state = SOCK_CONN_HELLO_SENT;
		sock_conn_watch(conn);
	}
}

static void take_answer(struct sock_conn *conn, uint32_t length)
{
	const struct sock_hello request = hello_of(conn);
	const struct qp_private raw = sock_read_hello(conn->in.bytes);
	struct sock_hello answer;

	conn->in.start = length;
	if (!sock_decode_hello(&raw, &answer) || !sock_check_answer(&request, &answer)) {
		sock_conn_handshake_done(conn, NULL, -EPROTO);
		return;
	}
	if (answer.base.type == HELLO_ACCEPT)
		open_conn(conn, &answer);
	sock_conn_handshake_done(conn, &answer, 0);
}

static void read_answer(struct sock_conn *conn)
{
	struct sock_buffer *in = &conn->in;
	struct iovec room = {in->bytes + in->end, HANDSHAKE_MAX_BYTES - in->end};
	const ssize_t received = tcp_receive(conn->fd, &room, 1);
	enum handshake result;
	uint32_t length;

	if (received < 0) {
		sock_conn_handshake_done(conn, NULL, (int)received);
		return;
	}
	in->end += (uint32_t)received;
	result = sock_measure_hello(in->bytes, in->end, &length);
	if (result == HANDSHAKE_WHOLE)
		take_answer(conn, length);
	else if (result == HANDSHAKE_OTHER_VERSION)
		sock_conn_handshake_done(conn,
		                         &(struct sock_hello){.base = {.type = HELLO_REJECT,
		                                                       .reason = REJECT_VERSION}},
		                         0);
	else if (result == HANDSHAKE_FOREIGN)
		sock_conn_handshake_done(conn,
		                         &(struct sock_hello){.base = {.type = HELLO_REJECT,
		                                                       .reason = REJECT_SERVICE}},
		                         0);
}

void sock_conn_handshake(struct sock_conn *conn)
{
	if (conn->state == SOCK_CONN_CONNECTING)
		send_hello(conn);
	else
		read_answer(conn);
}

uint32_t sock_fill_iov(struct span span, struct iovec iov[SOCK_MAX_IOV])
{
	uint32_t count = 0;

	span.length = MIN_OF(span.length, SOCK_BYTES_PER_POLL);
	for (; span.length && count < SOCK_MAX_IOV; count++) {
		iov[count] = (struct iovec){span.base, span_first(&span)};
		span_advance(&span, span_first(&span));
	}
	return count;
}
