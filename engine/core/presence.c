#include "engine/core/presence.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/identity.h"
#include "engine/core/peer.h"

#define MAX_ABSENT 4096U

struct presence {
	struct process_node node;
	uint32_t rails;
	bool announced;
	bool had_rails; /* so `incarnation` may be that of another rail */
	struct list absent;
	uint64_t incarnation; /* as last seen; zero once its restart has been reported */
	uint64_t start;
	uint64_t restarted_ns;
};

static struct presence *find(struct weft_worker *home, struct weft_process id)
{
	struct process_node *node = process_find(&home->presences, id);

	return node ? CONTAINER_OF(node, struct presence, node) : NULL;
}

static void recall(struct weft_worker *home, struct presence *presence)
{
	home->absent_count -= list_linked(&presence->absent);
	list_remove(&presence->absent);
}

static void forget(struct weft_worker *home, struct presence *presence)
{
	recall(home, presence);
	process_remove(&home->presences, &presence->node);
	free(presence);
}

static struct presence *find_or_make(struct weft_worker *home, struct weft_process id)
{
	struct presence *presence = find(home, id);

	if (presence) {
		recall(home, presence);
		return presence;
	}
	presence = calloc(1, sizeof(*presence));
	if (presence) {
		presence->node.id = id;
		list_init(&presence->absent);
		process_insert(&home->presences, &presence->node);
	}
	return presence;
}

static bool has_restarted(const struct presence *presence, const struct sighting *seen)
{
	if (!presence->incarnation)
		return false;
	if (seen->start || presence->start)
		return seen->has_rails || presence->had_rails
		               ? seen->start != presence->start
		               : seen->incarnation != presence->incarnation;
	/* A kernel's rails each notice by themselves. Only the first to do so brings news. */
	return seen->restarted_after_ns && seen->restarted_after_ns >= presence->restarted_ns;
}

static void emit(struct weft_worker *home, struct weft_process id, enum weft_event_type type,
                 int status)
{
	worker_emit(home, &(struct weft_event){.type = type, .status = status, .peer = id});
}

/* Mail gives one event at a time, so a restart may take three deliveries: down, restarted, up. */
static void on_entering(struct thread_msg *msg, struct reactor *here)
{
	struct visit *visit = CONTAINER_OF(msg, struct visit, entering);
	struct weft_worker *home = worker_of(here);
	struct presence *presence = find_or_make(home, visit->seen.peer);

	if (presence && has_restarted(presence, &visit->seen)) {
		reactor_repeat(here, msg);
		if (presence->announced) {
			presence->announced = false;
			emit(home, visit->seen.peer, WEFT_EVENT_PEER_DOWN, -ECONNRESET);
			return;
		}
		presence->incarnation = 0;
		emit(home, visit->seen.peer, WEFT_EVENT_PEER_RESTARTED, 0);
		return;
	}
	home->queued_events -= visit->holds_events;
	if (!presence)
		return;
	visit->counted = true;
	presence->rails++;
	presence->incarnation = visit->seen.incarnation;
	presence->start = visit->seen.start;
	presence->had_rails = visit->seen.has_rails;
	if (!presence->announced) {
		/* A restart that a later rail notices must not end what begins now. */
		presence->restarted_ns = visit->since_ns;
		presence->announced = true;
		emit(home, visit->seen.peer, WEFT_EVENT_PEER_UP, 0);
	}
}

/* Only a listener can come back, and only under its primary NID. */
static void leave(struct weft_worker *home, struct presence *presence, int status)
{
	if (status == -EREMCHG || (presence->node.id.pid & WEFT_PID_INITIATOR)) {
		forget(home, presence);
		return;
	}
	presence->announced = false;
	list_append(&home->absent, &presence->absent);
	if (++home->absent_count > MAX_ABSENT)
		forget(home, LIST_FIRST_OF(&home->absent, struct presence, absent));
}

static void on_leaving(struct thread_msg *msg, struct reactor *here)
{
	struct visit *visit = CONTAINER_OF(msg, struct visit, leaving);
	struct weft_worker *home = worker_of(here);
	struct presence *presence = visit->counted ? find(home, visit->seen.peer) : NULL;
	const struct weft_process id = visit->seen.peer;
	const int status = visit->status;

	free(visit);
	if (presence && --presence->rails == 0) {
		leave(home, presence, status);
		if ((id.pid & WEFT_PID_INITIATOR) && status != -EREMCHG)
			identity_forget(home, id);
		emit(home, id, WEFT_EVENT_PEER_DOWN, status);
	}
	home->engine->tickets--;
}

/* On this worker it takes the place of the mail that caused it, ahead of the peer's messages. */
static void tell_home(struct weft_worker *worker, const struct visit *visit, struct thread_msg *msg,
                      msg_fn *deliver)
{
	const uint32_t home = peer_home(worker->engine, visit->seen.peer);

	if (home != worker->index) {
		reactor_send(&worker->reactor, home, msg, deliver);
		return;
	}
	msg->deliver = deliver;
	reactor_repeat(&worker->reactor, msg);
}

struct visit *presence_enter(struct weft_worker *worker, struct sighting seen)
{
	struct visit *visit = malloc(sizeof(*visit));

	if (!visit)
		return NULL;
	*visit = (struct visit){.seen = seen,
	                        .since_ns = worker->reactor.now_ns,
	                        .holds_events =
	                                peer_home(worker->engine, seen.peer) == worker->index};
	worker->engine->tickets++;
	worker->queued_events += visit->holds_events;
	tell_home(worker, visit, &visit->entering, on_entering);
	return visit;
}

void presence_leave(struct weft_worker *worker, struct visit *visit, int status)
{
	if (!visit)
		return;
	visit->status = status;
	tell_home(worker, visit, &visit->leaving, on_leaving);
}

void presences_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->presences.all)
		forget(worker, CONTAINER_OF(node, struct presence, node.all));
}
