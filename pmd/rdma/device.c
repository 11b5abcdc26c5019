/* An interface: finding its adapter, listening there, losing it, and getting it back. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/fork.h"
#include "pmd/rdma/internal.h"

#define RETRY_MS 250U
#define BACKLOG  1024

int rc_make_nonblocking(int fd)
{
	return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0 ? 0 : -errno;
}

void rc_complain(struct rc_device *device, const struct weft_error *error)
{
	if (strcmp(error->text, device->last_complaint.text) != 0)
		REACTOR_LOG(device->control, WEFT_LOG_ERROR, "%s", error->text);
	device->last_complaint = *error;
}

static void close_channel(struct rc_device *device)
{
	if (!device->channel)
		return;
	reactor_unwatch(device->control, device->channel->fd, &device->channel_watch);
	fd_untrack(device->channel->fd);
	rdma_destroy_event_channel(device->channel);
	device->channel = NULL;
}

static int open_channel(struct rc_device *device, struct weft_error *error)
{
	int status;

	device->channel = rdma_create_event_channel();
	if (!device->channel && errno == EMFILE)
		return FAIL(error, -EMFILE, "out of descriptors; raise ulimit -n");
	if (!device->channel)
		return FAIL(error, -ENODEV,
		            "this host has no usable RDMA device; load its driver and rdma_ucm, or "
		            "make one with `rdma link add rxe0 type rxe netdev INTERFACE`");
	fd_track(device->channel->fd);
	status = rc_make_nonblocking(device->channel->fd);
	if (!status)
		status = reactor_watch(device->control, device->channel->fd, &device->channel_watch,
		                       rc_on_cm_events);
	if (!status)
		return 0;
	close_channel(device);
	return FAIL(error, status, "cannot watch rdma_cm: %s; free some memory", strerror(-status));
}

static void drop_anchor(struct rc_device *device)
{
	if (device->anchor)
		rdma_destroy_id(device->anchor);
	device->anchor = NULL;
}

static int attach(struct rc_device *device, uint32_t address, struct weft_error *error)
{
	int status = device->channel ? 0 : open_channel(device, error);

	if (status)
		return status;
	if (rdma_create_id(device->channel, &device->anchor, NULL, RDMA_PS_TCP) != 0)
		return FAIL(error, -ENOMEM, "cannot use rdma_cm: %s; free some memory",
		            strerror(errno));
	device->anchor_address = address;
	status = rc_bind(device, device->anchor, address,
	                 device->listens ? device->settings.port : 0, error);
	if (!status)
		status = rc_adapter_open(device, error);
	if (!status && device->listens && rdma_listen(device->anchor, BACKLOG) != 0)
		status = FAIL(error, -EADDRINUSE, "cannot listen at %s: %s; choose another port",
		              ADDRESS_TEXT(address), strerror(errno));
	if (status) {
		drop_anchor(device);
		rc_adapter_close(device);
	}
	return status;
}

static bool adapter_in_use(const struct rc_device *device)
{
	list_for_each (node, &device->conns)
		if (CONTAINER_OF(node, struct rc_conn, of_device)->adapter)
			return true;
	return false;
}

int rc_need_adapter(struct rc_device *device, uint32_t address, struct weft_error *error)
{
	if (device->adapter && address != device->anchor_address && !adapter_in_use(device)) {
		drop_anchor(device);
		rc_adapter_close(device);
	}
	if (!device->adapter)
		return attach(device, address, error);
	if (device->adapter->lost)
		return FAIL(error, -ENETDOWN,
		            "the RDMA device at %s is going away; wait for its return",
		            ADDRESS_TEXT(device->anchor_address));
	return rc_check_port(device->adapter, error);
}

static void retry(struct timer *timer)
{
	struct rc_device *device = CONTAINER_OF(timer, struct rc_device, retry);
	struct weft_error error;

	if (rc_need_adapter(device, device->anchor_address, &error) != 0) {
		reactor_start_timer(device->control, timer, RETRY_MS);
		return;
	}
	REACTOR_LOG(device->control, WEFT_LOG_NOTICE, "listening at %s again, on %s",
	            ADDRESS_TEXT(device->anchor_address),
	            ibv_get_device_name(device->adapter->context->device));
}

void rc_drop_adapter_if_lost(struct rc_device *device)
{
	if (!device->adapter || !device->adapter->lost || adapter_in_use(device))
		return;
	rc_adapter_close(device);
	if (device->listens)
		reactor_start_timer(device->control, &device->retry, RETRY_MS);
}

void rc_lose_adapter(struct rc_device *device, const char *why)
{
	if (!device->adapter || device->adapter->lost)
		return;
	REACTOR_LOG(device->control, WEFT_LOG_WARNING,
	            "RDMA device %s %s; its connections are closed until %s is on a device again",
	            ibv_get_device_name(device->adapter->context->device), why,
	            ADDRESS_TEXT(device->anchor_address));
	device->adapter->lost = true;
	drop_anchor(device);
	rc_break_all(device, -ENETDOWN);
	rc_drop_adapter_if_lost(device);
}

void rc_stop_listening(struct qp_device *base)
{
	struct rc_device *device = rc_device_of(base);

	device->listens = false;
	timer_stop(&device->retry);
	drop_anchor(device);
}

/* A process that only initiates touches no RDMA device before it dials. */
int rc_open(const struct rc_path *path, const struct qp_device_config *config,
            struct qp_device **opened, struct weft_error *error)
{
	struct rc_device *device;
	int status = 0;

	if (config->inet.exposure == WEFT_EXPOSE_WINDOW && !path->bind)
		return FAIL(error, -ENOTSUP,
		            "this driver cannot bind memory windows; choose another exposure mode");
	device = malloc(sizeof(*device));
	if (!device)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	*device = (struct rc_device){.base.driver = path->driver,
	                             .path = path,
	                             .settings = config->inet,
	                             .nid = config->self.nid,
	                             .control = config->control,
	                             .regions = config->regions,
	                             .listens = config->listens};
	list_init(&device->conns);
	timer_init(&device->retry, retry);
	if (device->listens)
		status = attach(device, inet_address_of(device->nid), error);
	if (status)
		rc_close(&device->base);
	else
		*opened = &device->base;
	return status;
}

void rc_close(struct qp_device *base)
{
	struct rc_device *device = rc_device_of(base);

	rc_stop_listening(base);
	/* Requests that no worker has seen, and connections whose last mail is undelivered. */
	list_for_each (node, &device->conns)
		rc_conn_free(CONTAINER_OF(node, struct rc_conn, of_device));
	rc_adapter_close(device);
	close_channel(device);
	for (uint32_t i = 0; i < MAX_REACTORS; i++) {
		if (device->cqs[i])
			free(device->cqs[i]->worker);
		free(device->cqs[i]);
	}
	free(device);
}
