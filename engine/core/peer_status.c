#include "engine/core/peer_status.h"

#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/incarnation.h"

/*
 * Pushes and answers travel on different connections, and so overtake each other. Only a weft node
 * raises its sequence number with each change of status.
 */
static bool is_outdated(const struct path *hop, uint64_t start, const struct ping *ping)
{
	return ping->from_weft && start == hop->status_start &&
	       ping->sequence < hop->status_sequence;
}

/* Returns false if the hop has heard something newer. */
static bool take(struct path *hop, uint64_t start, const struct ping *ping)
{
	if (is_outdated(hop, start, ping))
		return false;
	hop->status_start = start;
	hop->status_sequence = ping->sequence;
	if (hop->gateway)
		gateway_take_ping(hop, ping);
	return true;
}

void peer_status_take_answer(struct path *hop, const struct ping *ping)
{
	/* The answer has come by this very rail. */
	if (take(hop, incarnation_start(hop->node.id, hop->incarnation), ping))
		hop->said_down = false;
}

static void take_push(struct weft_worker *worker, const struct peer_status *status)
{
	const struct ping *ping = status->ping;
	const struct identity *identity = identity_find(worker, status->sender);
	const uint64_t start = incarnation_start(status->sender, status->incarnation);
	struct path *sender = path_find(worker, status->sender);

	/* No list names a shm NID. */
	if (sender && take(sender, start, ping))
		sender->said_down = false;
	for (const struct weft_rail *rail = ping->rails; rail < ping->rails + ping->count; rail++) {
		const struct weft_process id = {rail->nid, status->sender.pid, 0};
		struct path *hop = path_find(worker, id);

		/* A peer speaks only for the rails that discovery has shown to be its own. */
		if (hop && hop != sender && identity_includes(identity, id) &&
		    take(hop, start, ping))
			hop->said_down = !(rail->flags & WEFT_RAIL_UP);
	}
	ways_changed(worker);
}

static void on_visit(struct thread_msg *msg, struct reactor *here)
{
	struct peer_status *status = CONTAINER_OF(msg, struct peer_status, msg);
	struct weft_worker *worker = worker_of(here);

	if (worker == status->origin) {
		worker->engine->tickets--;
		status->done(status);
		return;
	}
	take_push(worker, status);
	reactor_send(here, (worker->index + 1) % worker->engine->worker_count, msg, on_visit);
}

void peer_status_spread(struct peer_status *status)
{
	struct weft_worker *worker = status->origin;
	struct weft_engine *engine = worker->engine;

	take_push(worker, status);
	if (engine->worker_count == 1 || (!identity_find(worker, status->sender) &&
	                                  !routes_use(&worker->topology, status->sender))) {
		status->done(status);
		return;
	}
	engine->tickets++;
	reactor_send(&worker->reactor, (worker->index + 1) % engine->worker_count, &status->msg,
	             on_visit);
}
