/* Carries bytes between simulated sockets, and injects faults. */
#include <errno.h>
#include <stdlib.h>

#include "tests/fabric/socket.h"

#define LEAST_WINDOW 512U /* enough for a hello or a rejection */

struct streams streams;

static struct stream *stream_at(struct list *link)
{
	return CONTAINER_OF(link, struct stream, link);
}

static void free_stream(struct stream *stream)
{
	list_remove(&stream->link);
	free(stream->initiator.out.ring);
	free(stream->acceptor.out.ring);
	free(stream);
}

void streams_open(struct sim_fabric *fabric)
{
	streams = (struct streams){.fabric = fabric};
	list_init(&streams.all);
	list_init(&streams.listeners);
	list_init(&streams.watched);
}

void streams_close(void)
{
	for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
		if (streams.descriptors[fd])
			streams.fabric->on_violation("a socket was never closed",
			                             streams.fabric->violation_arg);
	list_for_each (link, &streams.all)
		free_stream(stream_at(link));
}

void socket_init(struct socket *socket, enum socket_kind kind, struct tcp_end own)
{
	*socket = (struct socket){.kind = kind, .own = own, .reset_ns = NEVER};
	list_init(&socket->link);
	list_init(&socket->members);
	list_init(&socket->of_set);
	list_init(&socket->watched);
}

static void init_end(struct stream *stream, struct socket *end, struct tcp_end own)
{
	struct sim_random *random = &streams.fabric->random;
	const uint32_t shift = sim_below(random, 9);

	socket_init(end, SOCKET_STREAM, own);
	end->stream = stream;
	end->peer = end == &stream->initiator ? &stream->acceptor : &stream->initiator;
	end->out.first_window = LEAST_WINDOW << shift;
	end->out.ring = sim_allocate_raw(RING_BYTES);
	end->due_ns = sim_soon(streams.fabric);
}

struct socket *stream_dial(struct tcp_end from, struct tcp_end to)
{
	struct stream *stream = sim_allocate(sizeof(*stream));

	init_end(stream, &stream->initiator, from);
	init_end(stream, &stream->acceptor, to);
	stream->connecting = true;
	stream->acceptor.closed = true;
	list_append(&streams.all, &stream->link);
	return &stream->initiator;
}

void stream_reset(struct socket *from)
{
	const uint64_t soon_ns = sim_soon(streams.fabric);

	from->stream->cut = true;
	from->peer->reset_ns = MIN_OF(from->peer->reset_ns, soon_ns);
}

struct socket *find_listener(struct tcp_end at)
{
	list_for_each (link, &streams.listeners) {
		struct socket *listener = CONTAINER_OF(link, struct socket, link);

		if (ip_covers(listener->own.address, at.address) && listener->own.port == at.port)
			return listener;
	}
	return NULL;
}

void listener_stop(struct socket *listener)
{
	list_remove(&listener->link);
	list_for_each (link, &listener->members) {
		struct socket *waiting = CONTAINER_OF(link, struct socket, link);

		list_remove(link);
		waiting->closed = true;
		stream_reset(waiting);
	}
}

/* ---- Time ---- */

static uint32_t *place_among_held(uint32_t address)
{
	for (uint32_t *place = streams.held; place < streams.held + MAX_HELD; place++)
		if (*place == address)
			return place;
	return NULL;
}

static void arrive_at_listener(struct stream *stream)
{
	struct socket *listener = find_listener(stream->acceptor.own);

	stream->connecting = false;
	stream->cut = !listener;
	if (!listener) {
		stream->initiator.failure = -ECONNREFUSED;
		return;
	}
	stream->acceptor.closed = false;
	list_append(&listener->members, &stream->acceptor.link);
}

static void carry(struct socket *from)
{
	struct sim_fabric *fabric = streams.fabric;
	struct pipe *pipe = &from->out;
	uint32_t bytes =
		(uint32_t)(MIN_OF(pipe->written, pipe->read + pipe_window(pipe)) - pipe->arrived);

	if (from->stream->cut || fabric->now_ns < from->due_ns)
		return;
	if (pipe->arrived == pipe->written) {
		from->peer->at_end = from->closed;
	} else if (from->peer->closed) {
		stream_reset(from->peer);
	} else if (bytes) {
		if (sim_chance(&fabric->random, fabric->tuning.prefix_percent))
			bytes = 1 + sim_below(&fabric->random, sim_chance(&fabric->random, 50)
			                                               ? bytes
			                                               : MIN_OF(bytes, 100U));
		pipe->arrived += bytes;
		from->moved_ns = fabric->now_ns;
		from->due_ns = sim_soon(fabric);
		sim_record(fabric, (uint64_t)from->own.port << 32 | bytes);
	}
}

static void watch_for_failure(struct socket *end, bool held)
{
	const uint64_t now_ns = streams.fabric->now_ns;

	if (end->failure)
		return;
	if (!held && now_ns >= end->reset_ns) {
		end->failure = -ECONNRESET;
	} else if (end->out.arrived == end->out.written) {
		end->moved_ns = now_ns;
	} else if (end->timeout_ms && now_ns - end->moved_ns >= end->timeout_ms * NS_PER_MS) {
		end->failure = -ETIMEDOUT;
		stream_reset(end);
	}
}

void streams_advance(void)
{
	list_for_each (link, &streams.all) {
		struct stream *stream = stream_at(link);
		struct socket *initiator = &stream->initiator;
		struct socket *acceptor = &stream->acceptor;
		const bool held = place_among_held(ip_v4(initiator->own.address)) ||
		                  place_among_held(ip_v4(acceptor->own.address));

		if (initiator->closed && acceptor->closed) {
			free_stream(stream);
			continue;
		}
		if (!held && !stream->connecting) {
			carry(initiator);
			carry(acceptor);
		} else if (!held && !stream->cut && streams.fabric->now_ns >= initiator->due_ns) {
			arrive_at_listener(stream);
		}
		watch_for_failure(initiator, held);
		watch_for_failure(acceptor, held);
	}
}

/* ---- Faults ---- */

void streams_hold(uint32_t address, bool held)
{
	uint32_t *place = place_among_held(address);

	if (!place)
		place = place_among_held(0);
	*place = held ? address : 0;
}

void streams_break(uint32_t address, uint32_t percent)
{
	list_for_each (link, &streams.all) {
		struct stream *stream = stream_at(link);

		if ((ip_v4(stream->initiator.own.address) == address ||
		     ip_v4(stream->acceptor.own.address) == address) &&
		    sim_chance(&streams.fabric->random, percent)) {
			stream_reset(&stream->initiator);
			stream_reset(&stream->acceptor);
		}
	}
}

void streams_kill(uint32_t address)
{
	streams_break(address, 100);
	streams_hold(address, false);
	list_for_each (link, &streams.listeners) {
		struct socket *listener = CONTAINER_OF(link, struct socket, link);

		if (ip_v4(listener->own.address) == address)
			listener_stop(listener);
	}
}
