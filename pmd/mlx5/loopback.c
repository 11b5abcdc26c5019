#include "pmd/mlx5/loopback.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>

#include "base/log.h"
#include "pmd/mlx5/completion_ring.h"
#include "pmd/mlx5/layout.h"
#include "pmd/mlx5/loop_pair.h"
#include "pmd/mlx5/receive_ring.h"
#include "pmd/mlx5/send_ring.h"

#define BUFFERS      4U
#define BUFFER_BYTES 512U
#define CQ_ENTRIES   15
/* Enough for every ring to wrap more than once. */
#define ROUNDS 48U

static const struct ibv_qp_cap cap = {.max_send_wr = 2,
                                      .max_recv_wr = BUFFERS,
                                      .max_send_sge = 2,
                                      .max_recv_sge = 1,
                                      .max_inline_data = 220};

/* Scattered to a CQE, inline in one to four blocks, and by pointer. */
static const uint32_t lengths[] = {8, 48, 128, 220, BUFFER_BYTES};

struct check {
	struct loop_pair pair;
	struct completion_ring completions;
	struct receive_ring receives;
	struct send_ring sends;
	struct doorbell doorbell;
	const char *stage; /* what was being tried */
	const char *cause; /* if an errno does not say it */
	struct {
		uint8_t source[BUFFER_BYTES];
		uint8_t sink[BUFFER_BYTES];
		uint8_t buffers[BUFFERS][BUFFER_BYTES];
	} memory;
};

static int wrong(struct check *check, const char *cause)
{
	check->cause = cause;
	return -EIO;
}

static struct ibv_sge piece(const struct check *check, const uint8_t *bytes, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)bytes, length, check->pair.mr->lkey};
}

static int take_rings(struct check *check)
{
	const struct loop_pair *pair = &check->pair;
	const struct ibv_sge first = piece(check, check->memory.buffers[0], BUFFER_BYTES);
	struct mlx5dv_qp receiver;
	struct mlx5dv_qp sender;
	struct mlx5dv_cq cq;

	if (layout_of_cq(pair->cq, &cq) || layout_of_qp(pair->sender->qp, &sender) ||
	    layout_of_qp(pair->receiver->qp, &receiver) ||
	    completion_ring_init(&check->completions, &cq) ||
	    send_ring_init(&check->sends, &sender, pair->sender->qp->qp_num, &cap,
	                   &check->doorbell) ||
	    receive_ring_init(&check->receives, &receiver, &first, BUFFERS))
		return wrong(check, "their layout is not the known one");
	check->doorbell = (struct doorbell){.halves = sender.bf.reg,
	                                    .half_bytes = pair->parent_domain ? sender.bf.size : 0};
	return 0;
}

static void post(struct check *check, uint32_t length, bool writes)
{
	const uint8_t *source = check->memory.source;
	const struct ibv_sge halves[] = {piece(check, source, length / 2),
	                                 piece(check, source + length / 2, length - length / 2)};
	const struct ibv_sge whole = piece(check, source, length);

	if (writes)
		send_ring_transfer(&check->sends, MLX5_OPCODE_RDMA_WRITE, halves, 2,
		                   (uintptr_t)check->memory.sink, check->pair.mr->rkey);
	send_ring_send(&check->sends, &whole);
	send_ring_announce(&check->sends);
}

static int await_event(struct check *check)
{
	struct ibv_cq *cq;
	void *context;

	if (loop_pair_await(&check->pair, check->pair.channel->fd) ||
	    ibv_get_cq_event(check->pair.channel, &cq, &context))
		return wrong(check, "no completion event came");
	ibv_ack_cq_events(cq, 1);
	return 0;
}

/* The sender's and the receiver's, in either order. */
static int await_completions(struct check *check, uint8_t *buffer, uint32_t length)
{
	struct completion_ring *ring = &check->completions;
	bool received = false;
	bool sent = false;

	while (!sent || !received) {
		const struct mlx5_cqe64 *cqe = completion_ring_at(ring, ring->taken);

		if (!cqe && loop_pair_overdue(&check->pair))
			return wrong(check, "a completion did not come");
		if (!cqe) {
			sched_yield();
			continue;
		}
		if (cqe_opcode(cqe) == MLX5_CQE_REQ_ERR || cqe_opcode(cqe) == MLX5_CQE_RESP_ERR)
			return wrong(check, ibv_wc_status_str(cqe_failure(cqe)));
		if (!sent && cqe_opcode(cqe) == MLX5_CQE_REQ &&
		    cqe_wqe_opcode(cqe) == MLX5_OPCODE_SEND &&
		    cqe_qp_number(cqe) == check->pair.sender->qp->qp_num) {
			sent = true;
		} else if (!received && cqe_opcode(cqe) == MLX5_CQE_RESP_SEND &&
		           cqe_length(cqe) == length &&
		           cqe_qp_number(cqe) == check->pair.receiver->qp->qp_num) {
			received = true;
			if (cqe_holds_message(cqe))
				cqe_copy_message(cqe, buffer);
		} else {
			return wrong(check, "a completion was not the expected one");
		}
		ring->taken++;
	}
	completion_ring_hand_back(ring);
	return 0;
}

/* A SEND alone, which goes by BlueFlame, or after a WRITE, which does not. */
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
		return wrong(check, "the data that arrived was not what was sent");
	return status;
}

static int run(struct check *check)
{
	int status;

	check->stage = "make queues";
	status = loop_pair_equip(&check->pair, &check->memory, sizeof(check->memory), CQ_ENTRIES);
	if (status)
		return status;
	check->stage = "connect to itself";
	status = loop_pair_connect(&check->pair, &cap);
	if (status)
		return status;
	check->stage = "take over the rings";
	status = take_rings(check);
	if (status)
		return status;
	check->stage = "send to itself";
	for (uint32_t round = 0; round < ROUNDS && !status; round++)
		status = exchange(check, round);
	return status;
}

/* @p passed is the device that was checked last: one often has several addresses. */
static int check_device(struct check *check, char passed[IBV_SYSFS_NAME_MAX],
                        struct weft_error *error)
{
	struct ibv_device *device = check->pair.listener->verbs->device;
	int status;

	if (!mlx5dv_is_supported(device))
		return FAIL(error, -ENOTSUP, "%s is not an mlx5 device", device->name);
	if (strcmp(passed, device->name) == 0)
		return 0;
	memcpy(passed, device->name, sizeof(device->name));
	status = run(check);
	if (status)
		error_set(error, "the mlx5 self-check could not %s on %s: %s", check->stage,
		          device->name, check->cause ? check->cause : strerror(-status));
	return status;
}

/* -ENODEV, and only that, means that the address is on no RDMA device. */
static int check_address(uint32_t address, char passed[IBV_SYSFS_NAME_MAX],
                         struct weft_error *error)
{
	struct check *check = calloc(1, sizeof(*check));
	int status;

	if (!check)
		return FAIL(error, -ENOMEM, "there is no memory for the mlx5 self-check");
	if (loop_pair_bind(&check->pair, address))
		status = FAIL(error, -ENODEV, "the mlx5 self-check found no RDMA device to run on");
	else
		status = check_device(check, passed, error) ? -ENOTSUP : 0;
	loop_pair_close(&check->pair);
	free(check);
	return status;
}

static int check_every_address(struct weft_error *error)
{
	const uint32_t wanted = IFF_UP | IFF_RUNNING;
	int status = FAIL(error, -ENODEV, "the mlx5 self-check found no RDMA device to run on");
	struct ifaddrs *all;
	char passed[IBV_SYSFS_NAME_MAX] = "";

	if (getifaddrs(&all))
		return status;
	for (const struct ifaddrs *one = all; one && (!status || status == -ENODEV);
	     one = one->ifa_next) {
		const struct sockaddr_in *address = (const void *)one->ifa_addr;
		int outcome;

		if (!address || address->sin_family != AF_INET ||
		    (one->ifa_flags & wanted) != wanted)
			continue;
		outcome = check_address(ntohl(address->sin_addr.s_addr), passed, error);
		if (outcome != -ENODEV)
			status = outcome;
	}
	freeifaddrs(all);
	return status;
}

int mlx5_check_loopback(uint32_t address, struct weft_error *error)
{
	/* libmlx5 then expects a checksum in each WQE, and does not say so in the layout. */
	if (getenv("MLX5_QP_SIGNATURE"))
		return FAIL(error, -ENOTSUP,
		            "the mlx5 driver cannot work with MLX5_QP_SIGNATURE set");
	return address ? check_address(address, (char[IBV_SYSFS_NAME_MAX]){0}, error)
	               : check_every_address(error);
}
