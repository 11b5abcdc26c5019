/*
 * The driver devices that carry RPC-over-RDMA, and the API calls that open them. A listener's
 * device has a completion queue on every worker. For outgoing connections, each worker opens its
 * own devices.
 */
#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/control/control.h"
#include "engine/rpcrdma/conn.h"

#define DEFAULT_CREDITS       64U
#define DEFAULT_BACK_CREDITS  16U
#define DEFAULT_REQUEST_BYTES (16U << 20)

static_assert(sizeof(struct weft_rpcrdma_opts) == 64, "the options have no hidden padding");

static_assert(RPCRDMA_LISTENERS + RPCRDMA_CLIENT_DEVICES <= MAX_SERVICE_POLLERS,
              "a worker must have a poller for each device");

struct rpcrdma_device {
	struct engine_service service;
	struct qp_device *driver_device;
	bool listens;
	struct weft_rpcrdma_opts opts; /* a listener's options */
	uint32_t next_worker;
	struct poller pollers[]; /* one for each worker that uses the device */
};

/* A connect request that is being passed to the worker that will own the connection. */
struct handoff {
	struct thread_msg msg;
	struct rpcrdma_device *device;
	struct qp_request *request;
};

static int read_opts(const struct weft_rpcrdma_opts *given, struct weft_rpcrdma_opts *opts,
                     struct weft_error *error)
{
	const int status = SIZED_READ(opts, given);

	if (status)
		return FAIL(error, status,
		            "the options do not match this release; check their size field");
	if (nid_type(opts->nid) != NET_SHM && nid_type(opts->nid) != NET_O2IB)
		return FAIL(error, -EPROTONOSUPPORT,
		            "RPC-over-RDMA cannot use %s; give a NID like 192.0.2.1@o2ib or 7@shm",
		            NID_TEXT(opts->nid));
	if (opts->port > UINT16_MAX)
		return FAIL(error, -EINVAL, "port is %u; give at most 65535", opts->port);
	if (MAX_OF(opts->credits, opts->back_credits) > WEFT_RPCRDMA_MAX_CREDITS)
		return FAIL(error, -EINVAL, "credits or back_credits is too high; give at most %u",
		            WEFT_RPCRDMA_MAX_CREDITS);
	if (opts->inline_bytes % INLINE_UNIT_BYTES || opts->inline_bytes > INLINE_MAX_BYTES)
		return FAIL(error, -EINVAL, "inline_bytes is %u; give 1024, 2048, 3072 or 4096",
		            opts->inline_bytes);
	if (nid_has_port(opts->nid)) {
		const uint16_t port = nid_port(opts->nid, 0);

		if (!port || (opts->port && opts->port != port))
			return FAIL(
				error, -EINVAL,
				"the port of %s is zero, or differs from the option; give one port, from 1 up",
				NID_TEXT(opts->nid));
		opts->port = port;
		opts->nid = nid_without_port(opts->nid);
	}
	if (!opts->port && nid_type(opts->nid) == NET_O2IB)
		opts->port = WEFT_RPCRDMA_PORT;
	if (!opts->credits)
		opts->credits = DEFAULT_CREDITS;
	if (!opts->back_credits)
		opts->back_credits = DEFAULT_BACK_CREDITS;
	if (!opts->inline_bytes)
		opts->inline_bytes = INLINE_MAX_BYTES;
	if (!opts->request_max_bytes)
		opts->request_max_bytes = DEFAULT_REQUEST_BYTES;
	return 0;
}

static struct rpcrdma_device *device_of(const struct engine_service *service)
{
	return CONTAINER_OF(service, struct rpcrdma_device, service);
}

static void close_device(struct engine_service *service)
{
	struct rpcrdma_device *device = device_of(service);

	if (device->driver_device)
		device->driver_device->driver->control.close(device->driver_device);
	free(device);
}

static void regions_changed(struct engine_service *service)
{
	struct qp_device *device = device_of(service)->driver_device;

	if (device->driver->control.regions_changed)
		device->driver->control.regions_changed(device);
}

static void stop_listening(struct engine_service *service)
{
	struct qp_device *device = device_of(service)->driver_device;

	if (device_of(service)->listens)
		device->driver->control.stop_listening(device);
}

static const struct engine_service_ops device_ops = {
	.regions_changed = regions_changed,
	.stop_listening = stop_listening,
	.free = close_device,
};

static void handle_events(struct weft_worker *worker, struct poller *poller,
                          const struct qp_event *events, uint32_t count);

static int open_poller(struct qp_device *device, struct weft_worker *worker, struct poller *poller,
                       struct weft_error *error)
{
	const int status = device->driver->control.open_cq(device, &worker->reactor, &poller->cq);

	if (status)
		return FAIL(error, status,
		            "cannot open RPC-over-RDMA on worker %u: %s; raise ulimit -n",
		            worker->index, strerror(-status));
	poller->handle = handle_events;
	return rpcrdma_attach(worker) ? 0 : FAIL(error, -ENOMEM, "out of memory; free some");
}

static int open_device(const struct qp_device_config *config, struct weft_worker *const *workers,
                       uint32_t count, struct rpcrdma_device **opened, struct weft_error *error)
{
	struct weft_engine *engine = workers[0]->engine;
	struct rpcrdma_device *device = calloc(1, sizeof(*device) + count * sizeof(struct poller));
	int status;

	if (!device)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	status = net_open_device(engine, &workers[0]->reactor, config, &device->driver_device,
	                         error);
	for (uint32_t i = 0; i < count && !status; i++)
		status = open_poller(device->driver_device, workers[i], &device->pollers[i], error);
	if (status) {
		close_device(&device->service);
		return status;
	}
	for (uint32_t i = 0; i < count; i++)
		worker_add_poller(workers[i], &device->pollers[i]);
	device->listens = config->listens;
	engine_service_add(engine, &device->service, &device_ops);
	*opened = device;
	return 0;
}

/* ---- Listening ---- */

static uint32_t count_listeners(const struct weft_engine *engine)
{
	uint32_t count = 0;

	FOR_EACH_SERVICE (service, engine, stop_listening)
		count += service->ops == &device_ops && device_of(service)->listens;
	return count;
}

struct listen_call {
	struct weft_rpcrdma_opts opts;
	struct weft_error *error;
};

/* This runs on the control thread, since the device adds descriptors and timers to its reactor. */
static int open_listener(struct weft_engine *engine, void *arg)
{
	const struct listen_call *call = arg;
	struct qp_device_config config = net_device_config(
		engine, (struct weft_process){call->opts.nid, WEFT_PID_LISTENER, 0});
	struct rpcrdma_device *device;
	int status;

	config.listens = true;
	config.inet.port = (uint16_t)call->opts.port;
	config.inet.issues_reads = true;
	/* A responder exposes no memory, so choose the mode that allocates nothing in advance. */
	config.inet.exposure = WEFT_EXPOSE_REGISTER;
	status = open_device(&config, engine->workers, engine->worker_count, &device, call->error);
	if (!status)
		device->opts = call->opts;
	return status;
}

int weft_rpcrdma_listen(struct weft_engine *engine, const struct weft_rpcrdma_opts *given,
                        struct weft_error *error)
{
	struct listen_call call = {.error = error};
	const int status = read_opts(given, &call.opts, error);

	if (status)
		return status;
	if (!call.opts.on_accept || !call.opts.on_state)
		return FAIL(error, -EINVAL,
		            "a listener has no callbacks; set on_accept and on_state");
	if (engine->phase != ENGINE_RUNNING)
		return FAIL(error, -ESHUTDOWN,
		            "the engine is being destroyed; listen on a new one");
	if (count_listeners(engine) == RPCRDMA_LISTENERS)
		return FAIL(error, -ENOSPC, "an engine has at most %u RPC listeners; use fewer",
		            RPCRDMA_LISTENERS);
	return control_call(engine, open_listener, &call);
}

static void accept_on_worker(struct thread_msg *msg, struct reactor *here)
{
	struct handoff *handoff = CONTAINER_OF(msg, struct handoff, msg);
	const struct rpcrdma_device *device = handoff->device;

	rpcrdma_accept(worker_of(here), device->pollers[here->index].cq, handoff->request,
	               &device->opts);
	worker_of(here)->engine->cross_thread_work--;
	free(handoff);
}

/* Drivers deliver connect requests to worker 0, which passes them to the workers in turn. */
static void hand_off_request(struct weft_worker *worker, struct poller *poller,
                             struct qp_request *request)
{
	struct rpcrdma_device *device = CONTAINER_OF(poller, struct rpcrdma_device, pollers);
	struct handoff *handoff = malloc(sizeof(*handoff));

	if (!handoff) {
		rpcrdma_reject(worker, poller->cq, request);
		return;
	}
	*handoff = (struct handoff){.device = device, .request = request};
	worker->engine->cross_thread_work++;
	reactor_send(&worker->reactor, device->next_worker++ % worker->engine->worker_count,
	             &handoff->msg, accept_on_worker);
}

static void handle_events(struct weft_worker *worker, struct poller *poller,
                          const struct qp_event *events, uint32_t count)
{
	for (const struct qp_event *event = events; event < events + count; event++)
		if (event->type == QP_REQUEST)
			hand_off_request(worker, poller, event->context);
		else
			rpcrdma_handle_event(event->owner, event);
}

/* ---- Connecting ---- */

/*
 * This is safe while the control thread runs, since opening a device that does not listen does not
 * touch that thread's state.
 */
static int open_client_device(struct weft_worker *worker, enum net_type type,
                              struct rpcrdma_device **device, struct weft_error *error)
{
	struct weft_process self = initiator_random_id(worker->engine);
	struct qp_device_config config;

	if (type != NET_SHM)
		self.nid = nid_make(type, 0, 0);
	config = net_device_config(worker->engine, self);
	config.inet.serves_reads = true;
	return open_device(&config, &worker, 1, device, error);
}

int weft_rpcrdma_connect(struct weft_worker *worker, const struct weft_rpcrdma_opts *given,
                         struct weft_rpcrdma_conn **conn, struct weft_error *error)
{
	struct rpcrdma_worker *state;
	struct rpcrdma_device **device;
	struct weft_rpcrdma_opts opts;
	int status = read_opts(given, &opts, error);

	if (status)
		return status;
	if (worker->shutting_down)
		return FAIL(error, -ESHUTDOWN,
		            "the engine is being destroyed; connect from a new one");
	state = rpcrdma_attach(worker);
	if (!state)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	device = &state->client_devices[nid_type(opts.nid) == NET_SHM];
	status = *device ? 0 : open_client_device(worker, nid_type(opts.nid), device, error);
	if (status)
		return status;
	*conn = rpcrdma_conn_new(worker, (*device)->pollers[0].cq, &opts, true);
	if (!*conn)
		return FAIL(error, -ENOMEM, "out of memory; lower the credits");
	rpcrdma_connect(*conn);
	return 0;
}
