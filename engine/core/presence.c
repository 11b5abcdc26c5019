#include "engine/core/presence.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/identity.h"
#include "engine/core/peer.h"

struct presence {
	struct process_node node;
	uint32_t rails;
	bool announced;
	uint64_t restarted_ns;
};

static struct presence *find(struct weft_worker *home, struct weft_process id)
{
	struct process_node *node = process_find(&home->presences, id);

	return node ? CONTAINER_OF(node, struct presence, node) : NULL;
}

static struct presence *find_or_make(struct weft_worker *home, const struct visit *visit)
{
	struct presence *presence = find(home, visit->peer);

	if (presence)
		return presence;
	presence = calloc(1, sizeof(*presence));
	if (presence) {
		presence->node.id = visit->peer;
		/* A restart that this rail has missed must not end what begins now. */
		presence->restarted_ns = visit->restarted_after_ns ? 0 : visit->since_ns;
		process_insert(&home->presences, &presence->node);
	}
	return presence;
}

static void emit(struct weft_worker *home, struct weft_process id, enum weft_event_type type,
                 int status)
{
	worker_emit(home, &(struct weft_event){.type = type, .status = status, .peer = id});
}

/* Mail gives one event at a time, so a restart may take three deliveries: down, restarted, up. */
static void on_entering(struct mail *mail, struct reactor *here)
{
	struct visit *visit = CONTAINER_OF(mail, struct visit, entering);
	struct weft_worker *home = worker_of(here);
	struct presence *presence = find_or_make(home, visit);

	/* Each rail notices a restart by itself. Only the first to do so brings news. */
	if (presence && visit->restarted_after_ns &&
	    visit->restarted_after_ns >= presence->restarted_ns) {
		reactor_repeat(here, mail);
		if (presence->announced) {
			presence->announced = false;
			emit(home, visit->peer, WEFT_EVENT_PEER_DOWN, -ECONNRESET);
			return;
		}
		presence->restarted_ns = visit->since_ns;
		visit->restarted_after_ns = 0;
		emit(home, visit->peer, WEFT_EVENT_PEER_RESTARTED, 0);
		return;
	}
	home->queued_events -= visit->holds_events;
	if (!presence)
		return;
	visit->counted = true;
	presence->rails++;
	if (!presence->announced) {
		presence->announced = true;
		emit(home, visit->peer, WEFT_EVENT_PEER_UP, 0);
	}
}

static void on_leaving(struct mail *mail, struct reactor *here)
{
	struct visit *visit = CONTAINER_OF(mail, struct visit, leaving);
	struct weft_worker *home = worker_of(here);
	struct presence *presence = visit->counted ? find(home, visit->peer) : NULL;
	const struct weft_process id = visit->peer;
	const int status = visit->status;

	free(visit);
	if (presence && --presence->rails == 0) {
		process_remove(&home->presences, &presence->node);
		free(presence);
		if ((id.pid & WEFT_PID_INITIATOR) && status != -EREMCHG)
			identity_forget(home, id);
		emit(home, id, WEFT_EVENT_PEER_DOWN, status);
	}
	home->engine->tickets--;
}

/* On this worker it takes the place of the mail that caused it, ahead of the peer's messages. */
static void tell_home(struct weft_worker *worker, const struct visit *visit, struct mail *mail,
                      mail_fn *deliver)
{
	const uint32_t home = peer_home(worker->engine, visit->peer);

	if (home != worker->index) {
		reactor_send(&worker->reactor, home, mail, deliver);
		return;
	}
	mail->deliver = deliver;
	reactor_repeat(&worker->reactor, mail);
}

struct visit *presence_enter(struct weft_worker *worker, struct weft_process peer,
                             uint64_t restarted_after_ns)
{
	struct visit *visit = malloc(sizeof(*visit));

	if (!visit)
		return NULL;
	*visit = (struct visit){.peer = peer,
	                        .since_ns = worker->reactor.now_ns,
	                        .restarted_after_ns = restarted_after_ns,
	                        .holds_events = peer_home(worker->engine, peer) == worker->index};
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
