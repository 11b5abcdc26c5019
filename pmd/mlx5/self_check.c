/*
 * The mlx5 self-check. It connects two queue pairs on one device, sends each kind of WQE between
 * them, and checks every event, completion and byte. It blocks for up to a few seconds.
 */
#include <ifaddrs.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>

#include <rdma/rdma_cma.h>

#include "pmd/inet/inet.h"
#include "pmd/mlx5/completion_ring.h"
#include "pmd/mlx5/layout.h"
#include "pmd/mlx5/mlx5.h"
#include "pmd/mlx5/receive_ring.h"
#include "pmd/mlx5/send_ring.h"

#define TIMEOUT_MS   5000
#define RETRIES      7
#define BUFFERS      4U
#define BUFFER_BYTES 512U
#define CQ_ENTRIES   15
/* Enough rounds for every ring to wrap more than once. */
#define ROUNDS 48U

static const struct ibv_qp_cap cap = {.max_send_wr = 2,
                                      .max_recv_wr = BUFFERS,
                                      .max_send_sge = 2,
                                      .max_recv_sge = 1,
                                      .max_inline_data = 220};

/* Lengths that test scatter to CQE, inline WQEs of one to four blocks, and a data pointer. */
static const uint32_t lengths[] = {8, 48, 128, 220, BUFFER_BYTES};

struct check {
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener;
	struct rdma_cm_id *sender;
	struct rdma_cm_id *receiver;
	struct ibv_pd *pd;
	struct ibv_td *thread_domain;
	struct ibv_pd *parent_domain;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	uint64_t deadline_ms;
	struct completion_ring completions;
	struct receive_ring receives;
	struct send_ring sends;
	struct doorbell doorbell;
	const char *step;  /* the step in progress, for the error message */
	const char *cause; /* why it failed, if no errno says so */
	struct {
		uint8_t source[BUFFER_BYTES];
		uint8_t sink[BUFFER_BYTES];
		uint8_t buffers[BUFFERS][BUFFER_BYTES];
	} memory;
};

/* ---- Two connected queue pairs ---- */

static uint64_t now_ms(void)
{
	return clock_read_ns(CLOCK_MONOTONIC) / NS_PER_MS;
}

static int await_readable(struct check *check, int fd)
{
	check->deadline_ms = now_ms() + TIMEOUT_MS;
	for (uint64_t now = now_ms(); now < check->deadline_ms; now = now_ms())
		if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
		         (int)(check->deadline_ms - now)) == 1)
			return 0;
	return -ETIMEDOUT;
}

static int last_errno(void)
{
	return errno ? -errno : -EIO;
}

/* Returns whether @p address is on an RDMA device. */
static bool bind_listener(struct check *check, uint32_t address)
{
	struct sockaddr_in any_port = inet_socket_address(address, 0);

	check->events = rdma_create_event_channel();
	return check->events &&
	       !rdma_create_id(check->events, &check->listener, NULL, RDMA_PS_TCP) &&
	       !rdma_bind_addr(check->listener, (struct sockaddr *)&any_port) &&
	       check->listener->verbs;
}

static int create_resources(struct check *check)
{
	struct ibv_context *device = check->listener->verbs;

	check->pd = ibv_alloc_pd(device);
	if (!check->pd)
		return last_errno();
	/* Use a thread domain as workers do: it provides a doorbell register for BlueFlame. */
	check->thread_domain = ibv_alloc_td(device, &(struct ibv_td_init_attr){0});
	if (check->thread_domain)
		check->parent_domain = ibv_alloc_parent_domain(
			device, &(struct ibv_parent_domain_init_attr){.pd = check->pd,
		                                                      .td = check->thread_domain});
	check->mr = ibv_reg_mr(check->pd, &check->memory, sizeof(check->memory),
	                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (check->mr)
		check->channel = ibv_create_comp_channel(device);
	if (check->channel)
		check->cq = ibv_create_cq(device, CQ_ENTRIES, NULL, check->channel, 0);
	return check->cq ? 0 : last_errno();
}

static int expect(struct check *check, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *unexpected = NULL;
	int status = await_readable(check, check->events->fd);

	if (status)
		return status;
	if (rdma_get_cm_event(check->events, &event))
		return last_errno();
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		*(check->receiver ? &unexpected : &check->receiver) = event->id;
	status = event->event == type ? 0 : -ECONNREFUSED;
	rdma_ack_cm_event(event);
	if (unexpected)
		rdma_destroy_id(unexpected);
	return status;
}

static int resolve(struct check *check)
{
	struct sockaddr_in to = check->listener->route.addr.src_sin;
	struct sockaddr_in from = to;
	int status;

	from.sin_port = 0;
	if (rdma_listen(check->listener, 1) ||
	    rdma_create_id(check->events, &check->sender, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(check->sender, (struct sockaddr *)&from, (struct sockaddr *)&to,
	                      TIMEOUT_MS))
		return last_errno();
	status = expect(check, RDMA_CM_EVENT_ADDR_RESOLVED);
	if (status)
		return status;
	return rdma_resolve_route(check->sender, TIMEOUT_MS)
	               ? last_errno()
	               : expect(check, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static int connect_pair(struct check *check)
{
	struct ibv_pd *domain = check->parent_domain ? check->parent_domain : check->pd;
	struct ibv_qp_init_attr sender = {
		.send_cq = check->cq, .recv_cq = check->cq, .cap = cap, .qp_type = IBV_QPT_RC};
	struct ibv_qp_init_attr receiver = sender;
	struct rdma_conn_param param = {.retry_count = RETRIES, .rnr_retry_count = RETRIES - 1};
	int status = resolve(check);

	if (status)
		return status;
	if (rdma_create_qp(check->sender, domain, &sender) || rdma_connect(check->sender, &param))
		return last_errno();
	status = expect(check, RDMA_CM_EVENT_CONNECT_REQUEST);
	if (status)
		return status;
	if (rdma_create_qp(check->receiver, domain, &receiver) ||
	    rdma_accept(check->receiver, &param))
		return last_errno();
	status = expect(check, RDMA_CM_EVENT_ESTABLISHED);
	return status ? status : expect(check, RDMA_CM_EVENT_ESTABLISHED);
}

static void destroy_resources(struct check *check)
{
	struct rdma_cm_id *const ids[] = {check->sender, check->receiver, check->listener};

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i] && ids[i]->qp)
			rdma_destroy_qp(ids[i]);
	if (check->cq)
		ibv_destroy_cq(check->cq);
	if (check->channel)
		ibv_destroy_comp_channel(check->channel);
	if (check->mr)
		ibv_dereg_mr(check->mr);
	if (check->parent_domain)
		ibv_dealloc_pd(check->parent_domain);
	if (check->thread_domain)
		ibv_dealloc_td(check->thread_domain);
	if (check->pd)
		ibv_dealloc_pd(check->pd);
	/* Destroy the ids last: the device stays open only while an id uses it. */
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (ids[i])
			rdma_destroy_id(ids[i]);
	if (check->events)
		rdma_destroy_event_channel(check->events);
}

/* ---- The test traffic ---- */

static int fail_check(struct check *check, const char *cause)
{
	check->cause = cause;
	return -EIO;
}

static struct ibv_sge sge_of(const struct check *check, const uint8_t *bytes, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)bytes, length, check->mr->lkey};
}

static int take_rings(struct check *check)
{
	const struct ibv_sge first = sge_of(check, check->memory.buffers[0], BUFFER_BYTES);
	struct mlx5dv_qp receiver;
	struct mlx5dv_qp sender;
	struct mlx5dv_cq cq;

	if (layout_of_cq(check->cq, &cq) || layout_of_qp(check->sender->qp, &sender) ||
	    layout_of_qp(check->receiver->qp, &receiver) ||
	    completion_ring_init(&check->completions, &cq) ||
	    send_ring_init(&check->sends, &sender, check->sender->qp->qp_num, &cap,
	                   &check->doorbell) ||
	    receive_ring_init(&check->receives, &receiver, &first, BUFFERS))
		return fail_check(check, "the driver does not know their layout");
	check->doorbell = (struct doorbell){
		.halves = sender.bf.reg, .half_bytes = check->parent_domain ? sender.bf.size : 0};
	return 0;
}

static void post(struct check *check, uint32_t length, bool writes)
{
	const uint8_t *source = check->memory.source;
	const struct ibv_sge halves[] = {sge_of(check, source, length / 2),
	                                 sge_of(check, source + length / 2, length - length / 2)};
	const struct ibv_sge whole = sge_of(check, source, length);

	if (writes)
		send_ring_transfer(&check->sends, MLX5_OPCODE_RDMA_WRITE, halves, 2,
		                   (uintptr_t)check->memory.sink, check->mr->rkey);
	send_ring_send(&check->sends, &whole);
	send_ring_doorbell(&check->sends);
}

static int await_event(struct check *check)
{
	struct ibv_cq *cq;
	void *context;

	if (await_readable(check, check->channel->fd) ||
	    ibv_get_cq_event(check->channel, &cq, &context))
		return fail_check(check, "no completion event came");
	ibv_ack_cq_events(cq, 1);
	return 0;
}

/* Wait for the sender's and the receiver's completions, in either order. */
static int await_completions(struct check *check, uint8_t *buffer, uint32_t length)
{
	struct completion_ring *ring = &check->completions;
	bool received = false;
	bool sent = false;

	while (!sent || !received) {
		const struct mlx5_cqe64 *cqe = completion_ring_at(ring, ring->consumed);

		if (!cqe && now_ms() >= check->deadline_ms)
			return fail_check(check, "a completion did not come");
		if (!cqe) {
			sched_yield();
			continue;
		}
		if (cqe_opcode(cqe) == MLX5_CQE_REQ_ERR || cqe_opcode(cqe) == MLX5_CQE_RESP_ERR)
			return fail_check(check, ibv_wc_status_str(cqe_status(cqe)));
		if (!sent && cqe_opcode(cqe) == MLX5_CQE_REQ &&
		    cqe_wqe_opcode(cqe) == MLX5_OPCODE_SEND &&
		    cqe_qp_number(cqe) == check->sender->qp->qp_num) {
			sent = true;
		} else if (!received && cqe_opcode(cqe) == MLX5_CQE_RESP_SEND &&
		           cqe_length(cqe) == length &&
		           cqe_qp_number(cqe) == check->receiver->qp->qp_num) {
			received = true;
			if (cqe_holds_message(cqe))
				cqe_copy_message(cqe, buffer);
		} else {
			return fail_check(check, "a completion was not the expected one");
		}
		ring->consumed++;
	}
	completion_ring_release(ring);
	return 0;
}

/* Even rounds post a lone SEND, which uses BlueFlame. Odd rounds post a WRITE and a SEND. */
static int exchange(struct check *check, uint32_t round)
{
	const uint32_t length = lengths[round % ARRAY_SIZE(lengths)];
	uint8_t *buffer = check->memory.buffers[round % BUFFERS];
	uint8_t *source = check->memory.source;
	const bool writes = round % 2;
	int status;

	for (uint32_t i = 0; i < length; i++)
		source[i] = (uint8_t)(round + 1 + 7 * i);
	receive_ring_post(&check->receives, round + BUFFERS);
	completion_ring_arm(&check->completions, round);
	post(check, length, writes);
	status = await_event(check);
	if (!status)
		status = await_completions(check, buffer, length);
	if (!status && (memcmp(buffer, source, length) != 0 ||
	                (writes && memcmp(check->memory.sink, source, length) != 0)))
		return fail_check(check, "the data that arrived was not what was sent");
	return status;
}

static int run(struct check *check)
{
	int status;

	check->step = "make queues";
	status = create_resources(check);
	if (status)
		return status;
	check->step = "connect to itself";
	status = connect_pair(check);
	if (status)
		return status;
	check->step = "take over the rings";
	status = take_rings(check);
	if (status)
		return status;
	check->step = "send to itself";
	for (uint32_t round = 0; round < ROUNDS && !status; round++)
		status = exchange(check, round);
	return status;
}

/* @p checked names the device checked last, which is skipped: one often has several addresses. */
static int check_device(struct check *check, char checked[IBV_SYSFS_NAME_MAX],
                        struct weft_error *error)
{
	struct ibv_device *device = check->listener->verbs->device;
	int status;

	if (!mlx5dv_is_supported(device))
		return FAIL(error, -ENOTSUP, "%s is not an mlx5 device", device->name);
	if (strcmp(checked, device->name) == 0)
		return 0;
	memcpy(checked, device->name, sizeof(device->name));
	status = run(check);
	if (status)
		error_set(error, "the mlx5 self-check could not %s on %s: %s", check->step,
		          device->name, check->cause ? check->cause : strerror(-status));
	return status;
}

/* Returns -ENODEV if, and only if, no RDMA device has the address. */
static int check_address(uint32_t address, char checked[IBV_SYSFS_NAME_MAX],
                         struct weft_error *error)
{
	struct check *check = calloc(1, sizeof(*check));
	int status;

	if (!check)
		return FAIL(error, -ENOMEM, "there is no memory for the mlx5 self-check");
	if (!bind_listener(check, address))
		status = FAIL(error, -ENODEV, "the mlx5 self-check found no RDMA device to run on");
	else
		status = check_device(check, checked, error) ? -ENOTSUP : 0;
	destroy_resources(check);
	free(check);
	return status;
}

static int check_every_address(struct weft_error *error)
{
	const uint32_t wanted = IFF_UP | IFF_RUNNING;
	int status = FAIL(error, -ENODEV, "the mlx5 self-check found no RDMA device to run on");
	struct ifaddrs *all;
	char checked[IBV_SYSFS_NAME_MAX] = "";

	if (getifaddrs(&all))
		return status;
	for (const struct ifaddrs *one = all; one && (!status || status == -ENODEV);
	     one = one->ifa_next) {
		const uint32_t address = inet_address_in(one->ifa_addr);
		const int outcome = address && (one->ifa_flags & wanted) == wanted
		                            ? check_address(address, checked, error)
		                            : -ENODEV;

		if (outcome != -ENODEV)
			status = outcome;
	}
	freeifaddrs(all);
	return status;
}

int mlx5_self_check(uint32_t address, struct weft_error *error)
{
	/* With this set, libmlx5 expects a checksum in each WQE, but its layout does not say so. */
	if (getenv("MLX5_QP_SIGNATURE"))
		return FAIL(error, -ENOTSUP,
		            "the mlx5 driver cannot work with MLX5_QP_SIGNATURE set");
	return address ? check_address(address, (char[IBV_SYSFS_NAME_MAX]){0}, error)
	               : check_every_address(error);
}
