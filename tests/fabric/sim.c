/* Simulated devices, and a driver table for each set of capabilities. */
#include <errno.h>
#include <stdlib.h>

#include "tests/fabric/fabric.h"

static int open_as(const struct qp_driver *driver, const struct qp_device_config *config,
                   struct qp_device **opened, struct weft_error *error)
{
	struct sim_fabric *fabric = config->fabric;
	const struct sim_device *rival = sim_find_device(fabric, config->self.nid);
	struct sim_device *device;

	if (config->listens && rival && rival->listens)
		return FAIL(error, -EADDRINUSE, "a simulated node has this NID; choose another");
	device = sim_allocate(sizeof(*device));
	device->base.driver = driver;
	device->fabric = fabric;
	device->nid = config->self.nid;
	device->listens = config->listens;
	list_init(&device->cqs);
	list_append(&fabric->devices, &device->link);
	*opened = &device->base;
	return 0;
}

static int open_strict(const struct qp_device_config *config, struct qp_device **opened,
                       struct weft_error *error)
{
	return open_as(&sim_driver, config, opened, error);
}

static int open_reading(const struct qp_device_config *config, struct qp_device **opened,
                        struct weft_error *error)
{
	return open_as(&sim_reading_driver, config, opened, error);
}

static int open_aborting(const struct qp_device_config *config, struct qp_device **opened,
                         struct weft_error *error)
{
	return open_as(&sim_aborting_driver, config, opened, error);
}

static int open_cq(struct qp_device *device, struct reactor *reactor, struct qp_cq **opened)
{
	struct sim_cq *cq = sim_allocate(sizeof(*cq));

	cq->base.driver = device->driver;
	cq->device = sim_device_of(device);
	cq->reactor = reactor;
	list_init(&cq->qps);
	list_init(&cq->requests);
	list_init(&cq->lent);
	list_append(&cq->device->cqs, &cq->link);
	*opened = &cq->base;
	return 0;
}

static void close_device(struct qp_device *base)
{
	struct sim_device *device = sim_device_of(base);

	if (!sim_require(device, device->counters.queue_pairs == 0, "close() with a queue pair") ||
	    !sim_require(device, device->open_requests == 0, "close() with an unanswered request"))
		return;
	list_for_each (node, &device->cqs) {
		struct sim_cq *cq = CONTAINER_OF(node, struct sim_cq, link);

		list_for_each (unseen, &cq->requests)
			sim_drop_request(CONTAINER_OF(unseen, struct sim_connection, request_link));
		sim_free_works(&cq->lent);
		free(cq);
	}
	list_remove(&device->link);
	free(device);
}

static void stop_listening(struct qp_device *device)
{
	sim_device_of(device)->listens = false;
}

void sim_dial_from(struct qp_device *device, struct weft_nid source)
{
	sim_device_of(device)->source = source;
}

static void pause_cq(struct qp_cq *cq, bool paused)
{
	sim_cq_of(cq)->paused = paused;
}

static bool arm(struct qp_cq *base)
{
	struct sim_cq *cq = sim_cq_of(base);

	cq->armed = !sim_has_events(cq);
	return cq->armed;
}

/* Every simulated node counts as privileged, as on the simulated sockets. */
static struct qp_privileges privileges(struct qp *qp)
{
	(void)qp;
	return (struct qp_privileges){.ours = true, .theirs = true};
}

/* Every table has read() and recall(), so that a call without the capability is reported. */
#define DATA_OPS                                                                                   \
	{                                                                                          \
		.reserve = sim_reserve, .commit = sim_commit, .write = sim_write,                  \
		.read = sim_read, .recall = sim_recall, .expose = sim_expose,                      \
		.detach = sim_detach, .revoke = sim_revoke, .poll = sim_poll, .flush = sim_flush,  \
	}

#define CONTROL_OPS(open_device)                                                                   \
	{                                                                                          \
		.open = (open_device), .open_cq = open_cq, .close = close_device,                  \
		.stop_listening = stop_listening, .connect = sim_connect, .accept = sim_accept,    \
		.reject = sim_reject, .disconnect = sim_disconnect, .destroy = sim_destroy_qp,     \
		.pause = pause_cq, .arm = arm, .privileges = privileges,                           \
	}

const struct qp_driver sim_driver = {
	.data = DATA_OPS,
	.control = CONTROL_OPS(open_strict),
	.caps = {.max_message = 4096, .direct_get_from = 4096, .queue_depth = 8},
};

const struct qp_driver sim_reading_driver = {
	.data = DATA_OPS,
	.control = CONTROL_OPS(open_reading),
	.caps = {.max_message = 4096, .direct_get_from = 4096, .queue_depth = 8, .reads = true},
};

const struct qp_driver sim_aborting_driver = {
	.data = DATA_OPS,
	.control = CONTROL_OPS(open_aborting),
	.caps = {.max_message = 4096,
                 .direct_get_from = 4096,
                 .queue_depth = 8,
                 .sends_complete_at_once = true,
                 .exposes_scattered = true,
                 .reads = true,
                 .aborts = true},
};
