/* Quiescing, resuming and resetting an NI, and how a worker applies those and changes of status. */
#include <errno.h>

#include "engine/control/control.h"
#include "engine/discovery/discovery.h"

static void announce_change(struct weft_engine *engine, struct ni *ni)
{
	ni->changes++;
	engine_signal_workers(engine, SIGNAL_NIS);
	reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
}

static int set_ni_state(struct weft_engine *engine, struct weft_nid nid, bool paused, bool reset)
{
	struct ni *ni;

	pthread_mutex_lock(&engine->topology_lock);
	ni = topology_find(&engine->topology, nid);
	if (ni)
		ni->paused = paused;
	if (ni && reset) {
		ni->reset_wanted = true;
		reactor_signal(&engine->control, CONTROL_SIGNAL_RESET);
	} else if (ni) {
		announce_change(engine, ni);
	}
	pthread_mutex_unlock(&engine->topology_lock);
	return ni ? 0 : -ENODEV;
}

int weft_net_quiesce(struct weft_engine *engine, struct weft_nid nid)
{
	return set_ni_state(engine, nid, true, false);
}

int weft_net_resume(struct weft_engine *engine, struct weft_nid nid)
{
	return set_ni_state(engine, nid, false, false);
}

int weft_net_reset(struct weft_engine *engine, struct weft_nid nid)
{
	return set_ni_state(engine, nid, false, true);
}

void nis_reset(struct weft_engine *engine)
{
	for (uint32_t i = 0; i < engine->topology.ni_count; i++) {
		struct ni *ni = engine->topology.nis[i];

		if (!atomic_exchange(&ni->reset_wanted, false))
			continue;
		if (ni->driver->control.reset)
			ni->driver->control.reset(ni->device);
		ni->incarnation++;
		announce_change(engine, ni);
	}
}

static void emit_changed(struct thread_msg *msg, struct reactor *here)
{
	struct worker_ni *worker_ni = CONTAINER_OF(msg, struct worker_ni, changed.msg);

	worker_ni->changed.queued = false;
	worker_emit(worker_of(here), &(struct weft_event){.type = WEFT_EVENT_NET_CHANGED,
	                                                  .peer = worker_ni->ni->self});
}

void worker_ni_report_change(struct weft_worker *worker, struct worker_ni *worker_ni)
{
	worker_notify(worker, &worker_ni->changed, emit_changed);
}

static void apply_ni_state(struct weft_worker *worker, struct worker_ni *worker_ni)
{
	worker_ni->paused = worker_ni->ni->paused;
	worker_ni->ni->driver->control.pause(worker_ni->poller.cq, worker_ni->paused);
	list_for_each (node, &worker->peers->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (conn->worker_ni != worker_ni)
			continue;
		if (conn->link.ours.incarnation != worker_ni->ni->incarnation)
			link_close(&conn->link, -ENETRESET);
		link_pause(&conn->link, worker_ni->paused);
		if (conn->peer_ni)
			peer_ni_reset_borrowers(conn->peer_ni);
	}
	worker_ni_report_change(worker, worker_ni);
}

static void follow_status(struct weft_worker *worker)
{
	list_for_each (node, &worker->peers->peer_nis.all)
		peer_ni_follow_status(CONTAINER_OF(node, struct peer_ni, node.all));
	list_for_each (node, &worker->peers->conns)
		discover_push(CONTAINER_OF(node, struct conn, of_worker));
	select_again(worker);
	failover_schedule(worker);
}

void worker_follow_nis(struct weft_worker *worker)
{
	const uint32_t status_changes = worker->engine->ni_status_changes;

	for (uint32_t i = 0; i < worker->topology.ni_count; i++) {
		struct worker_ni *worker_ni = &worker->worker_nis[worker->topology.nis[i]->slot];
		const uint32_t changes = worker_ni->ni->changes;

		if (changes != worker_ni->changes_seen)
			apply_ni_state(worker, worker_ni);
		worker_ni->changes_seen = changes;
	}
	if (status_changes == worker->status_changes)
		return;
	worker->status_changes = status_changes;
	if (!worker->shutting_down)
		follow_status(worker);
}
