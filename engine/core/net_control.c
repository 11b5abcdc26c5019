/* Changes to the engine's interfaces: quiesce and reset, and how a worker follows any change. */
#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/failover.h"

static void announce_change(struct weft_engine *engine, struct iface *iface)
{
	iface->changes++;
	engine_signal_workers(engine, SIGNAL_NETS);
	reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
}

static int control(struct weft_engine *engine, struct weft_nid nid, bool paused, bool reset)
{
	struct iface *iface;

	pthread_mutex_lock(&engine->topology_lock);
	iface = topology_find(&engine->topology, nid);
	if (iface)
		iface->paused = paused;
	if (iface && reset) {
		iface->reset_wanted = true;
		reactor_signal(&engine->control, CONTROL_SIGNAL_RESET);
	} else if (iface) {
		announce_change(engine, iface);
	}
	pthread_mutex_unlock(&engine->topology_lock);
	return iface ? 0 : -ENODEV;
}

int weft_net_quiesce(struct weft_engine *engine, struct weft_nid nid)
{
	return control(engine, nid, true, false);
}

int weft_net_resume(struct weft_engine *engine, struct weft_nid nid)
{
	return control(engine, nid, false, false);
}

int weft_net_reset(struct weft_engine *engine, struct weft_nid nid)
{
	return control(engine, nid, false, true);
}

void nets_reset(struct weft_engine *engine)
{
	for (uint32_t i = 0; i < engine->topology.iface_count; i++) {
		struct iface *iface = engine->topology.ifaces[i];

		if (!atomic_exchange(&iface->reset_wanted, false))
			continue;
		if (iface->driver->control.reset)
			iface->driver->control.reset(iface->device);
		iface->incarnation++;
		announce_change(engine, iface);
	}
}

static void emit_changed(struct thread_msg *msg, struct reactor *here)
{
	struct port *port = CONTAINER_OF(msg, struct port, changed.msg);

	port->changed.queued = false;
	worker_emit(worker_of(here), &(struct weft_event){.type = WEFT_EVENT_NET_CHANGED,
	                                                  .peer = port->iface->self});
}

void port_report_change(struct weft_worker *worker, struct port *port)
{
	worker_notify(worker, &port->changed, emit_changed);
}

static void follow(struct weft_worker *worker, struct port *port)
{
	port->paused = port->iface->paused;
	port->iface->driver->control.pause(port->cq, port->paused);
	list_for_each (node, &worker->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (conn->port != port)
			continue;
		if (conn->link.ours.incarnation != port->iface->incarnation)
			link_close(&conn->link, -ENETRESET);
		link_pause(&conn->link, port->paused);
		if (conn->path)
			path_recall_link(conn->path);
	}
	port_report_change(worker, port);
}

static void follow_status(struct weft_worker *worker)
{
	list_for_each (node, &worker->paths.all)
		path_follow_status(CONTAINER_OF(node, struct path, node.all));
	list_for_each (node, &worker->conns)
		discover_announce(CONTAINER_OF(node, struct conn, of_worker));
	ways_changed(worker);
	failover_schedule(worker);
}

void worker_follow_nets(struct weft_worker *worker)
{
	const uint32_t status_changes = worker->engine->monitor.changes;

	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct port *port = &worker->ports[worker->topology.ifaces[i]->slot];
		const uint32_t changes = port->iface->changes;

		if (changes != port->changes_seen)
			follow(worker, port);
		port->changes_seen = changes;
	}
	if (status_changes == worker->status_changes)
		return;
	worker->status_changes = status_changes;
	if (!worker->refusing)
		follow_status(worker);
}
