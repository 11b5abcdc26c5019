#include "pmd/mlx5/loop_pair.h"

#include <errno.h>
#include <poll.h>
#include <time.h>

#include "base/compiler.h"

#define PATIENCE_MS 5000
#define RETRIES     7

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

bool loop_pair_overdue(const struct loop_pair *pair)
{
	return now_ms() >= pair->deadline_ms;
}

int loop_pair_await(struct loop_pair *pair, int fd)
{
	pair->deadline_ms = now_ms() + PATIENCE_MS;
	for (uint64_t now = now_ms(); now < pair->deadline_ms; now = now_ms())
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
		         (int)(pair->deadline_ms - now)) == 1)
			return 0;
	return -ETIMEDOUT;
}

static int failure(void)
{
	return errno ? -errno : -EIO;
}

int loop_pair_bind(struct loop_pair *pair, uint32_t address)
{
	struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(address)};

	*pair = (struct loop_pair){.events = rdma_create_event_channel()};
	if (!pair->events || rdma_create_id(pair->events, &pair->listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(pair->listener, (struct sockaddr *)&any_port))
		return failure();
	return pair->listener->verbs ? 0 : -ENODEV;
}

int loop_pair_equip(struct loop_pair *pair, void *memory, size_t length, int cq_entries)
{
	struct ibv_context *device = pair->listener->verbs;

	pair->pd = ibv_alloc_pd(device);
	if (!pair->pd)
		return failure();
	/* As for a worker's queue pairs: it brings a doorbell register that takes BlueFlame. */
	pair->thread_domain = ibv_alloc_td(device, &(struct ibv_td_init_attr){0});
	if (pair->thread_domain)
		pair->parent_domain = ibv_alloc_parent_domain(
			device, &(struct ibv_parent_domain_init_attr){.pd = pair->pd,
		                                                      .td = pair->thread_domain});
	pair->mr = ibv_reg_mr(pair->pd, memory, length,
	                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (pair->mr)
		pair->channel = ibv_create_comp_channel(device);
	if (pair->channel)
		pair->cq = ibv_create_cq(device, cq_entries, NULL, pair->channel, 0);
	return pair->cq ? 0 : failure();
}

static int expect(struct loop_pair *pair, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *stranger = NULL;
	int status = loop_pair_await(pair, pair->events->fd);

	if (status)
		return status;
	if (rdma_get_cm_event(pair->events, &event))
		return failure();
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		*(pair->receiver ? &stranger : &pair->receiver) = event->id;
	status = event->event == type ? 0 : -ECONNREFUSED;
	rdma_ack_cm_event(event);
	if (stranger)
		rdma_destroy_id(stranger);
	return status;
}

static int resolve(struct loop_pair *pair)
{
	struct sockaddr_in to = pair->listener->route.addr.src_sin;
	struct sockaddr_in from = to;
	int status;

	from.sin_port = 0;
	if (rdma_listen(pair->listener, 1) ||
	    rdma_create_id(pair->events, &pair->sender, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(pair->sender, (struct sockaddr *)&from, (struct sockaddr *)&to,
	                      PATIENCE_MS))
		return failure();
	status = expect(pair, RDMA_CM_EVENT_ADDR_RESOLVED);
	if (status)
		return status;
	return rdma_resolve_route(pair->sender, PATIENCE_MS)
	               ? failure()
	               : expect(pair, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int loop_pair_connect(struct loop_pair *pair, const struct ibv_qp_cap *cap)
{
	struct ibv_pd *domain = pair->parent_domain ? pair->parent_domain : pair->pd;
	struct ibv_qp_init_attr sender = {
		.send_cq = pair->cq, .recv_cq = pair->cq, .cap = *cap, .qp_type = IBV_QPT_RC};
	struct ibv_qp_init_attr receiver = sender;
	struct rdma_conn_param terms = {.retry_count = RETRIES, .rnr_retry_count = RETRIES - 1};
	int status = resolve(pair);

	if (status)
		return status;
	if (rdma_create_qp(pair->sender, domain, &sender) || rdma_connect(pair->sender, &terms))
		return failure();
	status = expect(pair, RDMA_CM_EVENT_CONNECT_REQUEST);
	if (status)
		return status;
	if (rdma_create_qp(pair->receiver, domain, &receiver) ||
	    rdma_accept(pair->receiver, &terms))
		return failure();
	status = expect(pair, RDMA_CM_EVENT_ESTABLISHED);
	return status ? status : expect(pair, RDMA_CM_EVENT_ESTABLISHED);
}

void loop_pair_close(struct loop_pair *pair)
{
	struct rdma_cm_id *const ids[] = {pair->sender, pair->receiver, pair->listener};

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i] && ids[i]->qp)
			rdma_destroy_qp(ids[i]);
	if (pair->cq)
		ibv_destroy_cq(pair->cq);
	if (pair->channel)
		ibv_destroy_comp_channel(pair->channel);
	if (pair->mr)
		ibv_dereg_mr(pair->mr);
	if (pair->parent_domain)
		ibv_dealloc_pd(pair->parent_domain);
	if (pair->thread_domain)
		ibv_dealloc_td(pair->thread_domain);
	if (pair->pd)
		ibv_dealloc_pd(pair->pd);
	/* Last, since the device stays open only as long as an id uses it. */
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i])
			rdma_destroy_id(ids[i]);
	if (pair->events)
		rdma_destroy_event_channel(pair->events);
}
