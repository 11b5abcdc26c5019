/*
 * Tracking the status of the local NIs. The control thread follows the kernel's link and address
 * events, logs each change, and signals the workers, which push it to their peers.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "engine/control/control.h"
#include "pmd/inet/inet.h"

/* A recovered NI stays down for the peer timeout divided by this, or longer if it flaps. */
#define HOLDS_PER_TIMEOUT 60U
#define RETRY_MS          100U

const char *ni_status_cause(enum ni_status status)
{
	static const char *const causes[] = {[NI_NO_ADDRESS] = "no interface has its address",
	                                     [NI_NO_CARRIER] =
	                                             "its interface is down or has no carrier",
	                                     [NI_QUIESCED] = "it has been quiesced",
	                                     [NI_CUT_OFF] = "no peer on its network answers"};

	return causes[status];
}

/* ---- What the kernel says ---- */

/* Every event causes all addresses to be read again, so lost events do no harm. */
static void on_netlink(struct fd_handler *watch)
{
	struct control_plane *control =
		CONTAINER_OF(watch, struct control_plane, monitor.netlink_watch);
	char discarded;

	while (recv(control->monitor.netlink_fd, &discarded, 1, 0) >= 0 || errno == ENOBUFS)
		continue;
	ni_monitor_refresh(&control->engine);
}

/* Open the netlink socket on first use. An engine with only shared memory never needs it. */
static void subscribe(struct weft_engine *engine)
{
	struct ni_monitor *monitor = &control_of(engine)->monitor;
	/* Routing rules and rp_filter decide whether sockets can bind to an interface. */
	const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
	                                   .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
	                                                RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_RULE |
	                                                1U << (RTNLGRP_IPV4_NETCONF - 1)};
	int fd;

	if (monitor->is_subscribed)
		return;
	fd = FD_OPEN(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
	if (fd >= 0 && bind(fd, (const struct sockaddr *)&groups, sizeof(groups)) == 0 &&
	    reactor_add_fd(&engine->control, fd, &monitor->netlink_watch, on_netlink) == 0) {
		monitor->netlink_fd = fd;
		monitor->is_subscribed = true;
		return;
	}
	if (!monitor->failure_logged)
		REACTOR_LOG(&engine->control, WEFT_LOG_WARNING,
		            "cannot follow the state of the interfaces: %s; allow netlink sockets, "
		            "or raise ulimit -n",
		            strerror(errno));
	monitor->failure_logged = true;
	fd_close(fd);
}

static int find_interface(struct weft_engine *engine, struct in6_addr address,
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
	    ((ip_is_v4(address) && ip_v4(address) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET) ||
	     ip_equal(inet_route_from(address), address)))
		return 0;
	return status;
}

/* ---- Following changes ---- */

static void on_hold_timer(struct timer *timer)
{
	ni_monitor_refresh(&CONTAINER_OF(timer, struct control_plane, monitor.hold_timer)->engine);
}

static void refresh_at(struct weft_engine *engine, uint64_t when_ns)
{
	struct timer *timer = &control_of(engine)->monitor.hold_timer;

	if (!timer->fire)
		timer_init(timer, on_hold_timer);
	if (!timer_running(timer) || when_ns < timer_due_ns(timer))
		timer_start(&engine->control.wheel, timer, when_ns);
}

/*
 * If the interface fails again within the peer timeout, double its hold time, up to half of that
 * timeout.
 */
static void mark_down(const struct weft_engine *engine, struct ni_health *health,
                      enum ni_status fault)
{
	const uint32_t timeout_ms = engine->opts.peer_timeout_ms;

	if (health->status == NI_UP) {
		const bool flaps =
			health->hold_ms &&
			engine->control.now_ns < health->usable_at_ns + timeout_ms * NS_PER_MS;

		health->hold_ms = flaps ? MIN_OF(2 * health->hold_ms, timeout_ms / 2)
		                        : timeout_ms / HOLDS_PER_TIMEOUT;
	}
	health->usable_at_ns = 0;
	health->status = fault;
}

static void mark_recovering(struct weft_engine *engine, struct ni_health *health)
{
	const uint64_t now_ns = engine->control.now_ns;

	if (!health->usable_at_ns)
		health->usable_at_ns = now_ns + health->hold_ms * NS_PER_MS;
	if (now_ns >= health->usable_at_ns)
		health->status = NI_UP;
	else
		refresh_at(engine, health->usable_at_ns);
}

static void follow_link(struct weft_engine *engine, struct ni_health *health,
                        struct in6_addr address)
{
	struct inet_interface found = {.running = true};
	const int status = find_interface(engine, address, &found);

	if (found.name[0])
		memcpy(health->interface, found.name, sizeof(health->interface));
	if (status == -EADDRNOTAVAIL)
		mark_down(engine, health, NI_NO_ADDRESS);
	else if (status == -ENOMEM || status == -ENOBUFS || status == -EMFILE || status == -ENFILE)
		refresh_at(engine, engine->control.now_ns + RETRY_MS * NS_PER_MS);
	else if (!found.running)
		mark_down(engine, health, NI_NO_CARRIER);
	else if (health->status != NI_UP)
		mark_recovering(engine, health);
}

/* Log a change of status, and return whether there was one. @p name is a NID or an address. */
static bool report(struct weft_engine *engine, struct ni_health *health, const char *name,
                   enum ni_status status)
{
	static const char *const remedies[] = {
		[NI_NO_ADDRESS] = "add the address again",
		[NI_NO_CARRIER] = "check the cable and the switch port",
		[NI_QUIESCED] = "resume it to use it again",
		[NI_CUT_OFF] = "check the switch port and those peers"};
	const char *on = health->interface[0] ? " on " : "";

	if (status == health->reported)
		return false;
	health->reported = status;
	if (status == NI_UP)
		REACTOR_LOG(&engine->control, WEFT_LOG_NOTICE, "%s%s%s is up again", name, on,
		            health->interface);
	else
		REACTOR_LOG(&engine->control,
		            status == NI_QUIESCED ? WEFT_LOG_NOTICE : WEFT_LOG_WARNING,
		            "%s%s%s is down: %s; %s", name, on, health->interface,
		            ni_status_cause(status), remedies[status]);
	return true;
}

void ni_monitor_refresh(struct weft_engine *engine)
{
	bool changed = false;

	reactor_tick(&engine->control);
	for (uint32_t i = 0; i < engine->topology.ni_count; i++) {
		struct ni *ni = engine->topology.nis[i];
		const struct weft_nid nid = ni->self.nid;

		if (!ni->listens)
			continue;
		if (ni->driver->control.follow_interfaces && !engine->environment.simulated_ns)
			ni->driver->control.follow_interfaces(ni->device);
		if (nid_has_ip(nid) && !nid_is_wildcard(nid) && !ni->is_public_name)
			follow_link(engine, &ni->health, nid_ip(nid));
		changed |= report(engine, &ni->health, NID_TEXT(nid), ni_status_of(engine, ni));
	}
	for (uint32_t i = 0; i < MAX_SOURCES && engine->source_addresses[i].address; i++) {
		struct ni_source *source = &engine->source_addresses[i];
		const struct in6_addr ip = nid_ip((struct weft_nid){source->address});

		follow_link(engine, &source->health, ip);
		changed |= report(engine, &source->health, IP_TEXT(ip), source->health.status);
	}
	if (!changed)
		return;
	engine->ni_status_changes++;
	engine_signal_workers(engine, SIGNAL_NIS);
}

void ni_monitor_close(struct weft_engine *engine)
{
	if (control_of(engine)->monitor.is_subscribed)
		fd_close(control_of(engine)->monitor.netlink_fd);
}
