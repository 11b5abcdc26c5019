/* The engine's interfaces: opening them, choosing one, and quiesce and reset. */
#include <errno.h>
#include <sys/random.h>
#include <time.h>

#include "engine/core/path.h"
#include "pmd/loop/loop.h"
#include "pmd/mlx5/mlx5.h"
#include "pmd/shm/shm.h"
#include "pmd/verbs/verbs.h"

/* LNet keeps the top four bits of a PID for flags. */
#define PID_BITS  0x0fffffffU
#define O2IB_PORT 987U

static bool speaks_o2ib(const struct iface *iface)
{
	return nid_type(iface->self.nid) == NET_O2IB;
}

static void next_incarnation(const struct weft_engine *engine, struct iface *iface)
{
	const struct environment *environment = &engine->environment;
	uint64_t stamp;

	if (environment->simulated_ns) {
		stamp = *environment->simulated_ns + environment->seed % NS_PER_US;
	} else {
		struct timespec now;

		clock_gettime(CLOCK_REALTIME, &now);
		stamp = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
	}
	if (speaks_o2ib(iface))
		stamp = o2ib_incarnation(iface->self.pid, stamp);
	iface->incarnation = MAX_OF(stamp, iface->incarnation + 1);
}

/* 59 random bits, so that initiators need no agreement and no Linux process id to differ. */
static struct weft_process invent_identity(const struct weft_engine *engine)
{
	uint64_t bits = (engine->environment.seed + 1) * HASH_MULTIPLIER;

	while (!engine->environment.simulated_ns && getrandom(&bits, sizeof(bits), 0) < 0)
		continue;
	return (struct weft_process){.nid = nid_make(NET_SHM, 0, (uint32_t)bits | 1U << 31),
	                             .pid = WEFT_PID_INITIATOR |
	                                    ((uint32_t)(bits >> 32) & PID_BITS)};
}

static struct qp_device_config config_for(struct weft_engine *engine, struct weft_process self)
{
	const struct weft_engine_opts *opts = &engine->opts;

	return (struct qp_device_config){
		.self = self,
		.any_user = opts->flags & WEFT_ENGINE_ANY_USER,
		.timeout_ms = opts->peer_timeout_ms,
		.spare_mailboxes = opts->spare_mailboxes,
		.mailbox_max_bytes = opts->mailbox_max_bytes,
		.runtime_dir = opts->runtime_dir,
		.control = &engine->control,
		.regions = &engine->regions,
		.fabric = engine->environment.fabric,
		.rdma = {.exposure = opts->rdma_exposure,
	                 .port = opts->port ? (uint16_t)opts->port : O2IB_PORT,
	                 .retries = (uint8_t)opts->rdma_retries,
	                 .rnr_retries = (uint8_t)opts->rdma_rnr_retries,
	                 .type_of_service = (uint8_t)opts->rdma_tos,
	                 .use_privileged_port = opts->flags & WEFT_ENGINE_USE_PRIVILEGED_PORT,
	                 .require_privileged_port =
	                         opts->flags & WEFT_ENGINE_REQUIRE_PRIVILEGED_PORT}};
}

static int open_rdma(struct weft_engine *engine, const struct qp_device_config *config,
                     struct qp_device **device, struct weft_error *error)
{
	const bool direct = engine->opts.rdma_driver == WEFT_RDMA_MLX5;
	struct weft_error why;
	int status;

	if (direct && mlx5_driver.control.open(config, device, &why) == 0)
		return 0;
	status = verbs_driver.control.open(config, device, error);
	/* If both fail, the cause is not the driver, and one message is enough. */
	if (direct && !status)
		REACTOR_LOG(&engine->control, WEFT_LOG_WARNING,
		            "using the verbs driver in place of mlx5: %s", why.text);
	return status;
}

static int open_device(struct weft_engine *engine, const struct qp_device_config *config,
                       struct qp_device **device, struct weft_error *error)
{
	const uint32_t type = nid_type(config->self.nid);

	if (type == NET_LO)
		return loop_driver.control.open(config, device, error);
	if (type != NET_SHM && type != NET_O2IB)
		return FAIL(
			error, -EPROTONOSUPPORT,
			"this release has no driver for %s; use a NID like 7@shm or 192.0.2.1@o2ib",
			NID_TEXT(config->self.nid));
	if (engine->environment.driver)
		return engine->environment.driver->control.open(config, device, error);
	if (type == NET_SHM)
		return shm_driver.control.open(config, device, error);
	return open_rdma(engine, config, device, error);
}

static int open_iface(struct weft_engine *engine, struct weft_process self, bool listens,
                      struct weft_error *error)
{
	struct qp_device_config config = config_for(engine, self);
	const uint32_t index = engine->iface_count;
	struct iface *iface = &engine->ifaces[index];
	int status;

	config.listens = listens;
	status = open_device(engine, &config, &iface->device, error);
	if (status)
		return status;
	engine->iface_count++;
	iface->self = self;
	iface->driver = iface->device->driver;
	iface->listens = listens;
	next_incarnation(engine, iface);
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		struct weft_worker *worker = engine->workers[i];
		struct port *port = &worker->ports[index];

		port->iface = iface;
		status = iface->driver->control.open_cq(iface->device, &worker->reactor, &port->cq);
		if (status)
			return FAIL(error, status,
			            "cannot open %s on worker %u: %s; raise ulimit -n",
			            NID_TEXT(self.nid), i, strerror(-status));
		if (listens)
			worker_use_port(worker, port);
	}
	return 0;
}

static int open_initiator(struct weft_engine *engine, struct weft_error *error)
{
	struct weft_process self = invent_identity(engine);
	const int status = open_iface(engine, self, false, error);

	/* Its address on o2ib depends on whom it dials. */
	self.nid = nid_make(NET_O2IB, 0, 0);
	return status || engine->environment.driver ? status
	                                            : open_iface(engine, self, false, error);
}

int nets_open(struct weft_engine *engine, struct weft_error *error)
{
	const struct weft_process loopback = {nid_make(NET_LO, 0, 0), WEFT_PID_LISTENER, 0};
	int status = engine->opts.nid_count ? 0 : open_initiator(engine, error);

	for (uint32_t i = 0; i < engine->opts.nid_count && !status; i++) {
		const struct weft_process self = {engine->opts.nids[i], WEFT_PID_LISTENER, 0};

		status = open_iface(engine, self, true, error);
	}
	return status ? status : open_iface(engine, loopback, false, error);
}

int net_route(const struct weft_engine *engine, struct weft_process peer)
{
	const int loopback = (int)engine->iface_count - 1;
	int route = -ENETUNREACH;

	if (peer.nid.value == engine->ifaces[loopback].self.nid.value)
		return loopback;
	/* Only a listener has an address. */
	if (peer.pid != WEFT_PID_LISTENER && !(peer.pid & WEFT_PID_INITIATOR))
		return -EINVAL;
	for (int i = loopback - 1; i >= 0; i--) {
		const struct iface *iface = &engine->ifaces[i];

		if (process_equal(iface->self, peer))
			return loopback;
		/* An initiator is on every network of its type. */
		if (nid_net(iface->self.nid) == nid_net(peer.nid) ||
		    (nid_type(iface->self.nid) == nid_type(peer.nid) && route < 0 &&
		     ((iface->self.pid | peer.pid) & WEFT_PID_INITIATOR)))
			route = i;
	}
	return route;
}

struct link_end net_end(const struct weft_engine *engine, const struct iface *iface)
{
	const struct environment *environment = &engine->environment;
	const struct weft_engine_opts *opts = &engine->opts;
	const bool o2ib = speaks_o2ib(iface);
	struct link_end end = {.self = iface->self,
	                       .incarnation = iface->incarnation,
	                       .best = {.version = o2ib ? O2IB_VERSION : COMPACT_VERSION,
	                                .depth = opts->queue_depth
	                                                 ? (uint16_t)opts->queue_depth
	                                                 : iface->driver->caps.queue_depth,
	                                .fragments = (uint16_t)opts->max_fragments},
	                       .oldest_version = o2ib ? O2IB_OLD_VERSION : COMPACT_VERSION,
	                       .max_message = iface->driver->caps.max_message,
	                       .encoding = o2ib ? ENCODING_O2IB : ENCODING_COMPACT,
	                       .checksum = opts->flags & WEFT_ENGINE_CHECKSUM};

	if (environment->oldest_version)
		end.oldest_version = environment->oldest_version;
	if (environment->newest_version)
		end.best.version = environment->newest_version;
	end.best.depth = hello_deepest(&end, end.best.version);
	return end;
}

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
		next_incarnation(engine, iface);
		announce_change(engine, iface);
	}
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
