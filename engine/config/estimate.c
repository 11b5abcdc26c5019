/* What an engine will hold, from the sizes of its own structures. */
#include <weft/config.h>

#include "engine/abi/sized.h"
#include "engine/config/options.h"
#include "engine/link/internal.h"
#include "engine/link/sock/state.h"
#include "engine/portals/rx.h"
#include "engine/send/op.h"
#include "pmd/rdma/internal.h"
#include "pmd/shm/shm.h"
#include "pmd/shm/state.h"
#include "pmd/verbs/verbs.h"

#define DIALLED_LANES   3U /* one of each type */
#define SHM_DESCRIPTORS 2U /* the socket and the bell */

/* Of one connection. A slab counts as idle memory with its first page. */
struct cost {
	uint64_t idle;
	uint64_t further; /* once it is busy */
	uint64_t locked;
	uint64_t descriptors;
};

static uint64_t depth_on(const struct weft_engine_opts *opts, const struct qp_driver *driver)
{
	return opts->queue_depth ? opts->queue_depth : driver->caps.queue_depth;
}

static uint64_t credit_link_bytes(uint64_t depth, const struct qp_driver *driver)
{
	return depth * driver->caps.max_message +
	       2 * depth *
	               (sizeof(struct rx) + sizeof(struct link_cookie) +
	                LINK_MAX_FRAGMENTS * sizeof(struct link_fragment));
}

static struct cost shm_cost(const struct weft_engine_opts *opts)
{
	return (struct cost){.idle = sizeof(struct shm_mailbox) + sizeof(struct shm_conn) +
	                             4 * (uint64_t)SMALL_PAGE,
	                     .further = credit_link_bytes(depth_on(opts, &shm_driver), &shm_driver),
	                     .descriptors = SHM_DESCRIPTORS};
}

/* A lane's hello touches the start of its two buffers. */
static struct cost tcp_cost(void)
{
	return (struct cost){.idle = sizeof(struct bundle) +
	                             (2 * DIALLED_LANES + 2) * (uint64_t)SMALL_PAGE,
	                     .further = DIALLED_LANES * sizeof(struct lane) +
	                                ARRIVALS_AT_HAND * sizeof(struct rx) +
	                                (uint64_t)HELD_PAYLOADS * EAGER_BYTES,
	                     .descriptors = DIALLED_LANES};
}

static struct cost rdma_cost(const struct weft_engine_opts *opts)
{
	const uint64_t depth = depth_on(opts, &verbs_driver);
	const uint32_t receives = link_receives((uint32_t)depth);
	const uint64_t messages =
		(uint64_t)(rc_receive_buffers(receives) + rc_send_buffers(receives)) *
		RC_MESSAGE_BYTES;
	const uint64_t copies = RC_STAGING_BYTES + RC_BOUNCE_BYTES;

	return (struct cost){.idle = messages + sizeof(struct rc_conn) + 4 * (uint64_t)SMALL_PAGE,
	                     .further = copies + credit_link_bytes(depth, &verbs_driver),
	                     .locked = messages + copies};
}

static uint64_t table_bytes(const struct weft_engine_opts *opts)
{
	return OP_SLOTS(opts->max_ops) * ROUND_UP(sizeof(struct op), CACHE_LINE) +
	       opts->max_entries *
	               (ROUND_UP(sizeof(struct entry), CACHE_LINE) + 2 * sizeof(struct entry *));
}

static void add_peers(struct weft_estimate *sum, struct cost cost, uint64_t peers)
{
	const uint64_t idle = cost.idle + sizeof(struct conn) + sizeof(struct peer_ni);

	sum->idle_bytes += peers * idle;
	sum->busy_bytes += peers * (idle + cost.further);
	sum->locked_bytes += peers * cost.locked;
	sum->descriptors += peers * cost.descriptors;
}

static struct weft_estimate estimate_for(const struct weft_engine_opts *opts, uint32_t peers)
{
	const uint64_t workers = MAX_OF(opts->workers, 1U);
	const uint64_t mailboxes = opts->mailbox_max_bytes / sizeof(struct shm_mailbox);
	const uint64_t fixed = sizeof(struct weft_engine) + workers * sizeof(struct weft_worker);
	struct weft_estimate sum = {
		.max_peers = (uint32_t)(workers * opts->max_connections / opts->nid_count),
		.idle_bytes = fixed + POOL_NODE_BYTES,
		.busy_bytes = fixed + opts->pool_max_bytes + workers * table_bytes(opts),
		.first_pool_bytes = POOL_NODE_BYTES,
		.pool_bytes = opts->pool_max_bytes};
	bool has_tcp = false;

	for (uint32_t i = 0; i < opts->nid_count; i++) {
		if (nid_type(opts->nids[i]) == NET_SHM) {
			const uint64_t spares = MIN_OF(opts->spare_mailboxes, mailboxes) *
			                        sizeof(struct shm_mailbox);

			add_peers(&sum, shm_cost(opts), peers);
			sum.idle_bytes += spares;
			sum.busy_bytes += spares;
			sum.max_peers = (uint32_t)MIN_OF(sum.max_peers, mailboxes);
		} else if (nid_type(opts->nids[i]) == NET_TCP) {
			add_peers(&sum, tcp_cost(), peers);
			has_tcp = true;
		} else {
			add_peers(&sum, rdma_cost(opts), peers);
			/* Each interface registers the pool for itself, and the kernel counts each.
			 */
			sum.locked_bytes += opts->pool_max_bytes;
		}
	}
	sum.busy_bytes += has_tcp ? opts->lazy_max_bytes : 0;
	return sum;
}

int weft_config_estimate(const struct weft_engine_opts *given, uint32_t peers,
                         struct weft_estimate *out, struct weft_error *error)
{
	struct weft_engine_opts opts;
	const int status = options_read(given, &opts, error);

	if (status)
		return status;
	if (!opts.nid_count)
		return FAIL(error, -EINVAL, "the options have no NID; give one on each network");
	const struct weft_estimate estimate = estimate_for(&opts, peers);

	if (SIZED_WRITE(out, &estimate))
		return FAIL(error, -EINVAL, "the estimate has a wrong size; set it to its sizeof");
	return 0;
}
