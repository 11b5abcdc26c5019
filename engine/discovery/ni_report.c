/* Applying what a neighbour reports about the status of its own NIs, in a push or a ping reply. */
#include "engine/discovery/discovery.h"
#include "engine/net/incarnation.h"
#include "engine/send/op.h"

/*
 * Pushes and replies can arrive out of order on different connections. Only a weft node's can be
 * put in order, since only weft increases its sequence number with each change of status.
 */
static bool is_outdated(const struct peer_ni *next_hop, uint64_t start, const struct ping *ping)
{
	return ping->from_weft && start == next_hop->status_start &&
	       ping->sequence < next_hop->status_sequence;
}

/* Returns false if a newer report has already been applied. */
static bool apply_status(struct peer_ni *next_hop, uint64_t start, const struct ping *ping)
{
	if (is_outdated(next_hop, start, ping))
		return false;
	next_hop->status_start = start;
	next_hop->status_sequence = ping->sequence;
	if (next_hop->gateway)
		next_hop->worker->discovery_hooks->gateway_reported(next_hop, ping);
	return true;
}

void ni_report_apply_answer(struct peer_ni *next_hop, const struct ping *ping)
{
	/* The reply arrived from this NID, so the NID is up whatever the block says. */
	if (apply_status(next_hop, incarnation_start(next_hop->node.id, next_hop->incarnation),
	                 ping))
		next_hop->reported_down = false;
}

static void apply_push(struct weft_worker *worker, const struct ni_report *report)
{
	const struct ping *ping = report->ping;
	const struct peer *peer = peer_find(worker, report->sender);
	const uint64_t start = incarnation_start(report->sender, report->incarnation);
	struct peer_ni *sender = peer_ni_find(worker, report->sender);

	/* The sending NID is up. It is handled apart because a shm NID is never in the list. */
	if (sender && apply_status(sender, start, ping))
		sender->reported_down = false;
	for (const struct weft_rail *rail = ping->rails; rail < ping->rails + ping->count; rail++) {
		const struct weft_process id = {rail->nid, report->sender.pid, 0};
		struct peer_ni *next_hop = peer_ni_find(worker, id);

		/*
		 * Accept a status only for NIDs that discovery has shown to belong to the sender.
		 */
		if (next_hop && next_hop != sender && peer_has_nid(peer, id) &&
		    apply_status(next_hop, start, ping))
			next_hop->reported_down = !(rail->flags & WEFT_RAIL_UP);
	}
	select_again(worker);
}

static void apply_elsewhere(struct broadcast *broadcast, struct weft_worker *here)
{
	if (here != broadcast->origin)
		apply_push(here, CONTAINER_OF(broadcast, struct ni_report, broadcast));
}

void ni_report_broadcast(struct weft_worker *worker, struct ni_report *report, broadcast_fn *done)
{
	apply_push(worker, report);
	report->broadcast =
		(struct broadcast){.apply = apply_elsewhere, .done = done, .origin = worker};
	/*
	 * The status matters to other workers only if they choose among this peer's rails or
	 * routes.
	 */
	if (worker->engine->worker_count > 1 &&
	    (peer_find(worker, report->sender) || routes_use(&worker->topology, report->sender)))
		broadcast_start(worker, &report->broadcast);
	else
		done(&report->broadcast, worker);
}
