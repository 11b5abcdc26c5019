/*
 * The simulated driver's data operations. Each checks its caller, and delays or splits at random.
 */
#include <errno.h>
#include <stdlib.h>

#include "tests/fabric/fabric.h"

#define UNWRITTEN 0xa5
/* A key has 32 bits, as on a NIC: a hash of its connection and generation, then its slot. */
#define KEY_SLOTS 1024U

static bool require(const struct sim_qp *qp, bool kept, const char *rule)
{
	return sim_require(qp->cq->device, kept, rule);
}

static bool usable(const struct sim_qp *qp)
{
	return require(qp, qp->established, "a data call before QP_ESTABLISHED") &&
	       require(qp, !qp->disconnected, "a data call after disconnect()") &&
	       require(qp, !qp->cq->reserved, "a call between reserve() and commit()");
}

static bool has_room(struct sim_qp *qp, uint32_t no_room_percent)
{
	if (!sim_chance(&qp->connection->fabric->random, no_room_percent))
		return true;
	(void)sim_notify(qp, &qp->completions, (struct qp_event){.type = QP_WRITABLE});
	return false;
}

uint8_t *sim_reserve(struct qp *base, uint32_t length)
{
	struct sim_qp *qp = sim_qp_of(base);

	if (!usable(qp) ||
	    !require(qp, length <= sim_caps(qp)->max_message, "too long a message") ||
	    !has_room(qp, qp->connection->fabric->tuning.no_room_percent))
		return NULL;
	qp->cq->reserved = sim_new_work(qp, SIM_SEND, length);
	return memset(qp->cq->reserved->bytes, UNWRITTEN, length);
}

void sim_commit(struct qp *base, uint32_t length)
{
	struct sim_qp *qp = sim_qp_of(base);
	struct sim_counters *counters = &qp->cq->device->counters;
	struct sim_work *work = qp->cq->reserved;

	qp->cq->reserved = NULL;
	if (!work || work->qp != qp || length > work->length) {
		(void)require(qp, false, "commit() of more than was reserved");
		free(work);
		return;
	}
	work->length = length;
	list_append(&qp->posted, &work->link);
	if (!sim_caps(qp)->sends_complete_at_once)
		qp->unfinished_sends++;
	counters->sends++;
	counters->most_unfinished_sends =
		MAX_OF(counters->most_unfinished_sends, qp->unfinished_sends);
}

static struct qp_progress post_transfer(struct sim_qp *qp, enum sim_work_kind kind,
                                        const struct span *local, struct qp_window remote,
                                        void *context)
{
	struct sim_fabric *fabric = qp->connection->fabric;
	struct sim_counters *counters = &qp->cq->device->counters;
	uint32_t bytes = local->length;
	struct sim_work *work;

	if (!usable(qp) || !require(qp, bytes > 0, "an empty transfer") ||
	    !require(qp, kind == SIM_WRITE || sim_caps(qp)->reads, "read() without caps.reads"))
		return (struct qp_progress){.bytes = -EINVAL};
	if (!has_room(qp, fabric->tuning.no_room_percent))
		return (struct qp_progress){0};
	if (sim_chance(&fabric->random, fabric->tuning.prefix_percent))
		bytes = 1 + sim_below(&fabric->random, bytes);
	work = sim_new_work(qp, kind, 0);
	work->local = span_slice(*local, 0, bytes);
	work->remote = remote;
	work->event = (struct qp_event){.type = QP_MOVED, .context = context};
	list_append(&qp->posted, &work->link);
	counters->writes += kind == SIM_WRITE;
	counters->reads += kind == SIM_READ;
	return (struct qp_progress){.bytes = (int32_t)bytes, .pending = true};
}

struct qp_progress sim_write(struct qp *base, const struct span *local, struct qp_window remote,
                             void *context)
{
	return post_transfer(sim_qp_of(base), SIM_WRITE, local, remote, context);
}

struct qp_progress sim_read(struct qp *base, const struct span *local, struct qp_window remote,
                            void *context)
{
	return post_transfer(sim_qp_of(base), SIM_READ, local, remote, context);
}

static void recall_from(struct sim_qp *qp, struct list *works, const void *context)
{
	list_for_each (node, works) {
		struct sim_work *work = sim_work_of(node);

		if ((work->kind != SIM_WRITE && work->kind != SIM_READ) ||
		    work->event.context != context)
			continue;
		work->event.status = -ECANCELED;
		(void)sim_notify(qp, &qp->completions, work->event);
		if (work->kind == SIM_WRITE) {
			work->kind = SIM_RECALLED_WRITE;
		} else {
			list_remove(node);
			free(work);
		}
	}
}

void sim_recall(struct qp *base, void *context)
{
	struct sim_qp *qp = sim_qp_of(base);

	if (!usable(qp) || !require(qp, sim_caps(qp)->aborts, "recall() without caps.aborts"))
		return;
	recall_from(qp, &qp->posted, context);
	recall_from(qp, &qp->wire, context);
	recall_from(qp, &qp->reads, context);
}

static bool may_expose(const struct sim_qp *qp, const struct span *span, enum key_access access)
{
	return usable(qp) &&
	       require(qp, span_contiguous(span) || sim_caps(qp)->exposes_scattered,
	               "expose() of scattered memory") &&
	       require(qp, access == KEY_WRITE || sim_caps(qp)->reads,
	               "expose() for reading without caps.reads");
}

static uint32_t wire_key(const struct sim_qp *qp, uint32_t slot, const struct key_grant *grant)
{
	return ((uint32_t)sim_mix(qp->connection->number) + grant->generation) * KEY_SLOTS + slot;
}

int sim_expose(struct qp *base, const struct span *span, enum key_access access,
               struct qp_window *window, void *context)
{
	struct sim_qp *qp = sim_qp_of(base);
	struct sim_fabric *fabric = qp->connection->fabric;
	struct qp_window opened;
	struct sim_work *work;

	if (!may_expose(qp, span, access))
		return -EINVAL;
	if (access == KEY_READ && sim_chance(&fabric->random, fabric->tuning.unreadable_percent))
		return -ENOTSUP;
	if (access == KEY_WRITE && !has_room(qp, fabric->tuning.no_window_percent))
		return -EAGAIN;
	if (sim_chance(&fabric->random, fabric->tuning.failure_percent))
		return -ENOBUFS;
	if (!require(qp, key_grant(&qp->keys, span, access, &opened.key), "too many windows"))
		return -ENOBUFS;
	opened.key = wire_key(qp, key_slot(opened.key), key_find(&qp->keys, opened.key));
	opened.addr = sim_window_addr(opened.key);
	qp->cq->device->counters.exposures++;
	qp->cq->device->counters.windows++;
	if (access == KEY_READ || !sim_chance(&fabric->random, fabric->tuning.pending_percent)) {
		*window = opened;
		return 0;
	}
	work = sim_notify(qp, &qp->completions,
	                  (struct qp_event){.type = QP_EXPOSED, .context = context});
	work->remote = opened;
	work->result = window;
	if (sim_chance(&fabric->random, fabric->tuning.failure_percent))
		work->event.status = -ENOMEM;
	return QP_PENDING;
}

struct key_grant *sim_find_window(const struct sim_qp *qp, uint64_t key)
{
	const uint32_t slot = key % KEY_SLOTS;
	struct key_grant *grant = slab_find(&qp->keys.grants, slot);

	return grant && grant->access && wire_key(qp, slot, grant) == key ? grant : NULL;
}

bool sim_detach(struct qp *base, struct qp_window window)
{
	static uint8_t bounce[WEFT_MAX_MESSAGE]; /* never read, so all windows can share it */
	struct sim_qp *qp = sim_qp_of(base);
	struct sim_fabric *fabric = qp->connection->fabric;
	struct key_grant *grant = sim_find_window(qp, window.key);

	if (!usable(qp) || !require(qp, grant != NULL, "detach() of a key that is not exposed") ||
	    grant->access != KEY_WRITE ||
	    !sim_chance(&fabric->random, fabric->tuning.bounce_percent))
		return false;
	grant->span = span_of(bounce, grant->span.length);
	return true;
}

int16_t sim_close_window(struct sim_qp *qp, uint64_t key)
{
	struct key_grant *grant = sim_find_window(qp, key);
	int16_t status;

	if (!require(qp, grant != NULL, "revoke() of a key that is not exposed"))
		return -EINVAL;
	status = grant->spoiled ? -ECANCELED : 0;
	key_revoke(&qp->keys, grant);
	qp->cq->device->counters.windows--;
	return status;
}

/* A pending revocation leaves the window open until its event has been polled. */
int sim_revoke(struct qp *base, struct qp_window window, void *context)
{
	struct sim_qp *qp = sim_qp_of(base);
	struct sim_fabric *fabric = qp->connection->fabric;
	const struct qp_event revoked = {.type = QP_REVOKED, .context = context};

	if (!usable(qp))
		return -EINVAL;
	if (!sim_chance(&fabric->random, fabric->tuning.pending_percent))
		return sim_close_window(qp, window.key);
	sim_notify(qp, &qp->completions, revoked)->remote = window;
	return QP_PENDING;
}
