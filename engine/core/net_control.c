/* Changes to the engine's interfaces: quiesce, reset, and a lost carrier. */
#include <errno.h>

#include "engine/core/path.h"
#include "pmd/inet/inet.h"

#define CARRIER_CHECK_MS 250U

static void announce_change(struct weft_engine *engine, struct iface *iface)
{
	iface->changes++;
	engine_signal_workers(engine, SIGNAL_NETS);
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

static void check_carriers(struct timer *timer)
{
	struct weft_engine *engine = CONTAINER_OF(timer, struct weft_engine, carrier_timer);

	for (uint32_t i = 0; i < engine->topology.iface_count; i++) {
		struct iface *iface = engine->topology.ifaces[i];
		struct inet_interface found;

		if (nid_is_on_network(iface->self.nid) &&
		    inet_find_interface(inet_address_of(iface->self.nid), &found) == 0)
			iface->down = !found.running;
	}
	reactor_start_timer(&engine->control, timer, CARRIER_CHECK_MS);
}

/* Nodes stop using a router that says that its far side is down. */
void nets_watch_carriers(struct weft_engine *engine)
{
	timer_init(&engine->carrier_timer, check_carriers);
	if (engine_routes(engine))
		check_carriers(&engine->carrier_timer);
}

static void emit_changed(struct mail *mail, struct reactor *here)
{
	struct port *port = CONTAINER_OF(mail, struct port, changed.mail);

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

void worker_follow_nets(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < worker->topology.iface_count; i++) {
		struct port *port = &worker->ports[worker->topology.ifaces[i]->slot];
		const uint32_t changes = port->iface->changes;

		if (changes != port->changes_seen)
			follow(worker, port);
		port->changes_seen = changes;
	}
}
