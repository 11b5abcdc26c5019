/* Changes to the engine's interfaces: quiesce, reset, and a lost carrier. */
#include <errno.h>

#include "engine/core/path.h"
#include "pmd/inet/inet.h"

#define CARRIER_CHECK_MS 250U

static struct iface *find_iface(struct weft_engine *engine, struct weft_nid nid)
{
	for (uint32_t i = 0; i + 1 < engine->iface_count; i++)
		if (engine->ifaces[i].self.nid.value == nid.value)
			return &engine->ifaces[i];
	return NULL;
}

static void announce_change(struct weft_engine *engine, struct iface *iface)
{
	iface->changes++;
	engine_signal_workers(engine, SIGNAL_NETS);
}

static int set_paused(struct weft_engine *engine, struct weft_nid nid, bool paused)
{
	struct iface *iface = find_iface(engine, nid);

	if (!iface)
		return -ENODEV;
	iface->paused = paused;
	announce_change(engine, iface);
	return 0;
}

int weft_net_quiesce(struct weft_engine *engine, struct weft_nid nid)
{
	return set_paused(engine, nid, true);
}

int weft_net_resume(struct weft_engine *engine, struct weft_nid nid)
{
	return set_paused(engine, nid, false);
}

int weft_net_reset(struct weft_engine *engine, struct weft_nid nid)
{
	struct iface *iface = find_iface(engine, nid);

	if (!iface)
		return -ENODEV;
	iface->paused = false;
	iface->reset_wanted = true;
	reactor_signal(&engine->control, CONTROL_SIGNAL_RESET);
	return 0;
}

void nets_reset(struct weft_engine *engine)
{
	for (struct iface *iface = engine->ifaces; iface < engine->ifaces + engine->iface_count;
	     iface++) {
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

	for (struct iface *iface = engine->ifaces; iface < engine->ifaces + engine->iface_count;
	     iface++) {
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
	worker_notify(worker, &port->changed, emit_changed);
}

void worker_follow_nets(struct weft_worker *worker)
{
	for (struct port *port = worker->ports; port < worker->ports + worker->engine->iface_count;
	     port++) {
		const uint32_t changes = port->iface->changes;

		if (changes != port->changes_seen)
			follow(worker, port);
		port->changes_seen = changes;
	}
}
