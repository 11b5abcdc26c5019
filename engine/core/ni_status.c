#include "engine/core/ni_status.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "engine/core/worker.h"
#include "pmd/inet/inet.h"

/* A link that comes back is held down for this part of the peer timeout: 500 ms by default. */
#define HOLDS_PER_TIMEOUT 60U
#define RETRY_MS          100U

enum ni_status ni_status_of(const struct weft_engine *engine, const struct iface *iface)
{
	const enum ni_status link = iface->ni.link;

	if (link != NI_UP)
		return link;
	if (iface->paused)
		return NI_QUIESCED;
	return reach_is_cut_off(&iface->reach, engine->worker_count) ? NI_CUT_OFF : NI_UP;
}

const char *ni_status_cause(enum ni_status status)
{
	static const char *const causes[] = {[NI_NO_ADDRESS] = "no interface has its address",
	                                     [NI_NO_CARRIER] =
	                                             "its interface is down or has no carrier",
	                                     [NI_QUIESCED] = "it has been quiesced",
	                                     [NI_CUT_OFF] = "no peer on its network answers"};

	return causes[status];
}

const struct ni *ni_of_source(struct weft_engine *engine, const struct iface *iface,
                              struct weft_nid source)
{
	const uint32_t address = inet_address_of(source);

	if (iface->listens || !nid_is_on_network(source) || !address)
		return &iface->ni;
	for (uint32_t i = 0; i < MAX_SOURCES; i++) {
		struct ni_source *place = &engine->monitor.sources[i];
		uint32_t found = 0;

		if (atomic_compare_exchange_strong(&place->address, &found, address))
			reactor_signal(&engine->control, CONTROL_SIGNAL_STATUS);
		if (!found || found == address)
			return &place->ni;
	}
	return &iface->ni;
}

/* ---- What the kernel says ---- */

/* Any event leads to a new look at every address, so events that were lost do no harm. */
static void on_netlink(struct watch *watch)
{
	struct weft_engine *engine = CONTAINER_OF(watch, struct weft_engine, monitor.netlink_watch);
	char discarded;

	while (recv(engine->monitor.netlink_fd, &discarded, sizeof(discarded), 0) >= 0 ||
	       errno == ENOBUFS)
		continue;
	ni_monitor_refresh(engine);
}

static int open_netlink(struct weft_engine *engine)
{
	struct ni_monitor *monitor = &engine->monitor;
	/* Rules and rp_filter decide whether connections can be bound to their interface. */
	const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
	                                   .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
	                                                RTMGRP_IPV4_RULE |
	                                                1U << (RTNLGRP_IPV4_NETCONF - 1)};
	const int fd =
		FD_OPEN(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
	int status;

	if (fd < 0)
		return -errno;
	monitor->netlink_fd = fd;
	status = bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) != 0
	                 ? -errno
	                 : reactor_watch(&engine->control, fd, &monitor->netlink_watch, on_netlink);
	if (status)
		fd_close(fd);
	return status;
}

/* An engine that uses only shared memory never needs the socket. */
static void subscribe(struct weft_engine *engine)
{
	int status;

	if (engine->monitor.netlink == NETLINK_OPEN)
		return;
	status = open_netlink(engine);
	if (status && engine->monitor.netlink == NETLINK_UNUSED)
		REACTOR_LOG(&engine->control, WEFT_LOG_WARNING,
		            "cannot follow the state of the interfaces: %s; allow netlink sockets, "
		            "or raise ulimit -n",
		            strerror(-status));
	engine->monitor.netlink = status ? NETLINK_FAILED : NETLINK_OPEN;
}

static int find_interface(struct weft_engine *engine, uint32_t address,
                          struct inet_interface *found)
{
	const struct environment *environment = &engine->environment;
	int status;

	if (environment->simulated_ns)
		return environment->find_interface ? environment->find_interface(address, found)
		                                   : 0;
	subscribe(engine);
	status = inet_find_interface(address, found);
	/* A local route, such as 127.0.0.0/8, gives the host addresses that no interface lists. */
	if (status == -EADDRNOTAVAIL &&
	    (address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || inet_route_from(address) == address))
		return 0;
	return status;
}

/* ---- Following changes ---- */

static void on_hold_timer(struct timer *timer)
{
	ni_monitor_refresh(CONTAINER_OF(timer, struct weft_engine, monitor.hold_timer));
}

static void refresh_at(struct weft_engine *engine, uint64_t when_ns)
{
	struct timer *timer = &engine->monitor.hold_timer;

	if (!timer->fire)
		timer_init(timer, on_hold_timer);
	if (!timer_running(timer) || when_ns < timer_due_ns(timer))
		timer_start(&engine->control.wheel, timer, when_ns);
}

/* A link that fails again within the peer timeout is held down twice as long, up to half of that.
 */
static void take_fault(const struct weft_engine *engine, struct ni *ni, enum ni_status fault)
{
	const uint32_t timeout_ms = engine->opts.peer_timeout_ms;

	if (ni->link == NI_UP) {
		const bool flaps = ni->hold_ms && engine->control.now_ns <
		                                          ni->usable_at_ns + timeout_ms * NS_PER_MS;

		ni->hold_ms = flaps ? MIN_OF(2 * ni->hold_ms, timeout_ms / 2)
		                    : timeout_ms / HOLDS_PER_TIMEOUT;
	}
	ni->usable_at_ns = 0;
	ni->link = fault;
}

static void take_recovery(struct weft_engine *engine, struct ni *ni)
{
	const uint64_t now_ns = engine->control.now_ns;

	if (!ni->usable_at_ns)
		ni->usable_at_ns = now_ns + ni->hold_ms * NS_PER_MS;
	if (now_ns >= ni->usable_at_ns)
		ni->link = NI_UP;
	else
		refresh_at(engine, ni->usable_at_ns);
}

static void follow_link(struct weft_engine *engine, struct ni *ni, uint32_t address)
{
	struct inet_interface found = {.running = true};
	const int status = find_interface(engine, address, &found);

	if (found.name[0])
		memcpy(ni->interface, found.name, sizeof(ni->interface));
	if (status == -EADDRNOTAVAIL)
		take_fault(engine, ni, NI_NO_ADDRESS);
	else if (status == -ENOMEM || status == -ENOBUFS || status == -EMFILE || status == -ENFILE)
		refresh_at(engine, engine->control.now_ns + RETRY_MS * NS_PER_MS);
	else if (!found.running)
		take_fault(engine, ni, NI_NO_CARRIER);
	else if (ni->link != NI_UP)
		take_recovery(engine, ni);
}

/* Returns whether the status has changed. @p name is a NID, or an initiator's address. */
static bool report(struct weft_engine *engine, struct ni *ni, const char *name,
                   enum ni_status status)
{
	static const char *const remedies[] = {
		[NI_NO_ADDRESS] = "add the address again",
		[NI_NO_CARRIER] = "check the cable and the switch port",
		[NI_QUIESCED] = "resume it to use it again",
		[NI_CUT_OFF] = "check the switch port and those peers"};
	const char *on = ni->interface[0] ? " on " : "";

	if (status == ni->reported)
		return false;
	ni->reported = status;
	if (status == NI_UP)
		REACTOR_LOG(&engine->control, WEFT_LOG_NOTICE, "%s%s%s is up again", name, on,
		            ni->interface);
	else
		REACTOR_LOG(&engine->control,
		            status == NI_QUIESCED ? WEFT_LOG_NOTICE : WEFT_LOG_WARNING,
		            "%s%s%s is down: %s; %s", name, on, ni->interface,
		            ni_status_cause(status), remedies[status]);
	return true;
}

void ni_monitor_refresh(struct weft_engine *engine)
{
	struct ni_monitor *monitor = &engine->monitor;
	bool changed = false;

	reactor_tick(&engine->control);
	for (uint32_t i = 0; i < engine->topology.iface_count; i++) {
		struct iface *iface = engine->topology.ifaces[i];
		const struct weft_nid nid = iface->self.nid;

		if (!iface->listens)
			continue;
		if (iface->driver->control.follow_interfaces && !engine->environment.simulated_ns)
			iface->driver->control.follow_interfaces(iface->device);
		if (nid_is_on_network(nid))
			follow_link(engine, &iface->ni, inet_address_of(nid));
		changed |= report(engine, &iface->ni, NID_TEXT(nid), ni_status_of(engine, iface));
	}
	for (uint32_t i = 0; i < MAX_SOURCES && monitor->sources[i].address; i++) {
		struct ni_source *source = &monitor->sources[i];

		follow_link(engine, &source->ni, source->address);
		changed |=
			report(engine, &source->ni, ADDRESS_TEXT(source->address), source->ni.link);
	}
	if (!changed)
		return;
	monitor->changes++;
	engine_signal_workers(engine, SIGNAL_NETS);
}

void ni_monitor_close(struct weft_engine *engine)
{
	if (engine->monitor.netlink == NETLINK_OPEN)
		fd_close(engine->monitor.netlink_fd);
}
