/* One TCP connection of a link: making it, its hello, and its place in the epoll set. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/sock/state.h"

static struct lane *lane_new(struct bundle *bundle, enum lane_type type)
{
	struct lane *lane = bundle->lane_count < MAX_LANES ? malloc(sizeof(*lane)) : NULL;

	if (!lane)
		return NULL;
	/* The buffers stay untouched until they are used. */
	memset(lane, 0, offsetof(struct lane, cookies));
	lane->bundle = bundle;
	lane->type = (uint8_t)type;
	lane->fd = -1;
	lane->state = LANE_ENDED;
	lane->in.start = lane->in.end = lane->out.start = lane->out.end = 0;
	list_init(&lane->to_read);
	list_init(&lane->to_write);
	list_init(&lane->answers);
	list_init(&lane->requests);
	bundle->lanes[bundle->lane_count++] = lane;
	return lane;
}

static void set_events(struct lane *lane, uint32_t events)
{
	const struct epoll_event wanted = {.events = events, .data.ptr = lane};

	if (events == lane->watched)
		return;
	if (tcp_set_change(lane->bundle->port->epoll_fd, lane->fd, lane->watched, wanted) == 0)
		lane->watched = events;
	else
		bundle_end(lane->bundle, -ENOMEM);
}

void lane_watch(struct lane *lane)
{
	if (lane->state != LANE_ENDED)
		set_events(lane, (lane->stalled || lane->spun_on ? 0 : EPOLLIN) |
		                         (lane->blocked || lane->state == LANE_CONNECTING ? EPOLLOUT
		                                                                          : 0));
}

void lane_close(struct lane *lane, bool abort)
{
	struct sock_port *port = lane->bundle->port;

	if (lane->state == LANE_ENDED)
		return;
	lane->state = LANE_ENDED;
	/* A forked child may share the socket, which would then stay in the set. */
	set_events(lane, 0);
	if (abort)
		tcp_abort(lane->fd);
	else
		tcp_close(lane->fd);
	list_remove(&lane->to_read);
	list_remove(&lane->to_write);
	if (port->hot == lane)
		port->hot = NULL;
}

static struct link_hello hello_of(const struct lane *lane)
{
	struct link_hello hello = lane->bundle->link->ours;

	hello.lane = lane->type;
	return hello;
}

static void append_hello(struct lane *lane)
{
	const struct link_hello hello = hello_of(lane);

	memcpy(lane->out.bytes + lane->out.end, sock_encode_hello(&hello).bytes, HELLO_BYTES);
	lane->out.end += HELLO_BYTES;
}

/* A listener takes a link's lanes only if all of them are privileged, or none. */
static enum tcp_ports ports_for(const struct bundle *bundle, enum lane_type type)
{
	if (type != LANE_CONTROL)
		return bundle->privileges.ours ? TCP_ONLY_SPARE_PRIVILEGED : TCP_ONLY_UNPRIVILEGED;
	return bundle->port->device->settings.use_privileged_port ? TCP_ONLY_PRIVILEGED
	                                                          : TCP_PREFER_PRIVILEGED;
}

static void note_ports(struct bundle *bundle, struct tcp_end to, bool privileged)
{
	bundle->privileges = (struct qp_privileges){.ours = privileged,
	                                            .theirs = inet_port_is_privileged(to.port)};
	if (!privileged && !bundle->port->dialler.unprivileged)
		REACTOR_LOG(bundle->port->reactor, WEFT_LOG_WARNING,
		            "every privileged port to %s is in use, so this connection is "
		            "unprivileged; use fewer processes or workers at one address",
		            ADDRESS_TEXT(to.address));
}

int lane_dial(struct bundle *bundle, enum lane_type type)
{
	const struct link_hello *ours = &bundle->link->ours;
	struct sock_port *port = bundle->port;
	const struct tcp_end to = {inet_address_of(ours->target), port->device->settings.port};
	const int status = port_open_epoll(port);
	struct lane *lane = status ? NULL : lane_new(bundle, type);
	bool privileged;

	if (!lane)
		return status ? status : -ENOMEM;
	lane->fd = tcp_dial(&port->dialler, inet_address_of(ours->source.nid), bundle->interface,
	                    to, ports_for(bundle, type), &privileged);
	if (lane->fd < 0)
		return lane->fd;
	if (type == LANE_CONTROL)
		note_ports(bundle, to, privileged);
	lane->state = LANE_CONNECTING;
	acceptor_encode(lane->out.bytes, ours->target);
	lane->out.end = ACCEPTOR_BYTES;
	append_hello(lane);
	lane_watch(lane);
	return 0;
}

static void open_lane(struct lane *lane, const struct link_hello *theirs)
{
	lane->state = LANE_OPEN;
	lane->swapped = theirs->swapped;
	/* A kernel says nothing for half a minute, so only TCP can tell that it has gone. */
	if (!hello_is_from_weft(theirs))
		tcp_set_timeout(lane->fd, lane->bundle->link->timeout_ms);
	lane_watch(lane);
}

bool lane_accept(struct bundle *bundle, struct qp_request *request, const struct link_hello *theirs)
{
	struct lane *lane = lane_new(bundle, theirs->lane);

	if (!lane)
		return false;
	lane->fd = caller_take(request);
	open_lane(lane, theirs);
	append_hello(lane);
	list_enlist(&bundle->port->to_write, &lane->to_write);
	return true;
}

static void send_greeting(struct lane *lane)
{
	struct iovec rest = {lane->out.bytes + lane->out.start, buffered(&lane->out)};
	const ssize_t sent = tcp_send(lane->fd, &rest, 1);

	if (sent < 0) {
		bundle_lane_greeted(lane, NULL, (int)sent);
		return;
	}
	lane->out.start += (uint32_t)sent;
	if (!buffered(&lane->out)) {
		lane->state = LANE_GREETING;
		lane_watch(lane);
	}
}

static void take_answer(struct lane *lane, uint32_t length)
{
	const struct link_hello request = hello_of(lane);
	struct qp_private raw = {.length = HELLO_BYTES};
	struct link_hello answer;

	memcpy(raw.bytes, lane->in.bytes, HELLO_BYTES);
	lane->in.start = length;
	if (!sock_decode_hello(&raw, &answer) || !sock_take_as_answer(&request, &answer)) {
		bundle_lane_greeted(lane, NULL, -EPROTO);
		return;
	}
	if (answer.type == HELLO_ACCEPT)
		open_lane(lane, &answer);
	bundle_lane_greeted(lane, &answer, 0);
}

static void hear_answer(struct lane *lane)
{
	struct lane_buffer *in = &lane->in;
	struct iovec room = {in->bytes + in->end, GREETING_MAX_BYTES - in->end};
	const ssize_t received = tcp_receive(lane->fd, &room, 1);
	enum greeting verdict;
	uint32_t length;

	if (received < 0) {
		bundle_lane_greeted(lane, NULL, (int)received);
		return;
	}
	in->end += (uint32_t)received;
	verdict = sock_measure_hello(in->bytes, in->end, &length);
	if (verdict == GREETING_WHOLE)
		take_answer(lane, length);
	else if (verdict == GREETING_OTHER_VERSION)
		bundle_lane_greeted(
			lane, &(struct link_hello){.type = HELLO_REJECT, .reason = REJECT_VERSION},
			0);
	else if (verdict == GREETING_FOREIGN)
		bundle_lane_greeted(
			lane, &(struct link_hello){.type = HELLO_REJECT, .reason = REJECT_SERVICE},
			0);
}

void lane_greet(struct lane *lane)
{
	if (lane->state == LANE_CONNECTING)
		send_greeting(lane);
	else
		hear_answer(lane);
}

uint32_t lane_list_parts(struct span span, uint32_t most, struct iovec parts[LANE_PARTS])
{
	uint32_t count = 0;

	span.length = MIN_OF(span.length, most);
	for (; span.length && count < LANE_PARTS; count++) {
		parts[count] = (struct iovec){span.base, span_first(&span)};
		span_advance(&span, span_first(&span));
	}
	return count;
}
