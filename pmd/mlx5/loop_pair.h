/* Two queue pairs on one device, connected to each other by rdma_cm. Every call here may block. */
#ifndef WEFT_PMD_MLX5_LOOP_PAIR_H
#define WEFT_PMD_MLX5_LOOP_PAIR_H

#include <stdbool.h>
#include <stdint.h>

#include <rdma/rdma_cma.h>

struct loop_pair {
	struct rdma_event_channel *events;
	struct rdma_cm_id *listener;
	struct rdma_cm_id *sender;
	struct rdma_cm_id *receiver;
	struct ibv_pd *pd;
	struct ibv_td *thread_domain;
	struct ibv_pd *parent_domain;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq; /* of both */
	uint64_t deadline_ms;
};

/* In this order. Each gives zero or a negative errno: -ENODEV for an address without RDMA. */
int loop_pair_bind(struct loop_pair *pair, uint32_t address);
int loop_pair_equip(struct loop_pair *pair, void *memory, size_t length, int cq_entries);
int loop_pair_connect(struct loop_pair *pair, const struct ibv_qp_cap *cap);
/* After any of them, whatever it gave. */
void loop_pair_close(struct loop_pair *pair);

/* Wait a few seconds for @p fd to be readable. Zero, or -ETIMEDOUT. */
int loop_pair_await(struct loop_pair *pair, int fd);
/* Whether those seconds of the last wait are over. */
bool loop_pair_overdue(const struct loop_pair *pair);

#endif
