/*
 * Bulk data. The owner of a sink does the copy, so a frozen peer can never write late. A source is
 * only lent: its owner revokes it by raising a generation in the mailbox, and the reader checks
 * that generation after copying, like a sequence lock.
 */
#include <errno.h>

#include <rte_atomic.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* A shorter fragment is cheaper to carry with its neighbours than to lend. */
#define SHORTEST_LOAN 1024U
#define ASK_AGAIN_NS  (100 * NS_PER_MS)

static COLD void ask_to_share(struct shm_conn *conn, uint32_t slot, uint32_t generation)
{
	const uint64_t now_ns = conn->cq->reactor->now_ns;

	/* Either side may have lacked a descriptor, and the peer does not say so. */
	if (conn->shares_asked[slot] == generation &&
	    (!conn->must_lend || now_ns - conn->asked_ns < ASK_AGAIN_NS))
		return;
	conn->asked_ns = now_ns;
	conn->shares_asked[slot] = generation;
	conn->shares_wanted[slot / 64] |= UINT64_C(1) << slot % 64;
	if (!atomic_exchange(&conn->share_mailed, true))
		reactor_send(conn->cq->reactor, conn->device->config.control->index,
		             &conn->share_msg, shm_on_share);
}

/* Whether the peer has mapped the region. If not, it is sent the region's file. */
static bool is_mapped_by_peer(struct shm_conn *conn, uint32_t slot, uint32_t generation)
{
	if (LIKELY(atomic_load_explicit(&conn->theirs->mapped[slot], memory_order_acquire) ==
	           generation))
		return true;
	ask_to_share(conn, slot, generation);
	return false;
}

/* A peer maps all of a region, and so sees the bytes in it that are meant for other peers. */
static bool may_map(const struct shm_conn *conn, const struct region_view *view)
{
	return view->shared && conn->user.trust == SHM_SAME_USER && !conn->bounce &&
	       !(view->is_pool && conn->device->config.regions->private_pool);
}

/* Until the peer has mapped a region, its bytes are carried: nothing waits for the mapping. */
static bool lend(struct shm_conn *conn, const struct span *span, struct qp_window *window)
{
	struct region_view *view = &conn->cq->last_source;

	if (!region_find(conn->device->config.regions, span->base, span->length, view) ||
	    !may_map(conn, view) || !is_mapped_by_peer(conn, view->slot, view->generation))
		return false;
	if (!key_grant(&conn->keys, span, KEY_READ, &window->key))
		return false;
	window->key |= (uint64_t)view->slot << SHM_KEY_REGION_SHIFT;
	window->addr = view->file_offset + ((uintptr_t)span->base - view->base);
	return true;
}

int shm_expose(struct qp *qp, const struct span *span, enum key_access access,
               struct qp_window *window, void *context)
{
	struct shm_conn *conn = conn_of(qp);

	(void)context;
	if (access == KEY_READ && UNLIKELY(conn->bounce))
		return is_mapped_by_peer(conn, SHM_BOUNCE_SLOT, SHM_BOUNCE_GENERATION)
		               ? shm_bounce_expose(conn, span, window)
		               : -ENOTSUP;
	if (access == KEY_READ)
		return span_contiguous(span) && lend(conn, span, window) ? 0 : -ENOTSUP;
	window->addr = 0;
	return key_grant(&conn->keys, span, access, &window->key) ? 0 : -ENOBUFS;
}

static int withdraw(struct shm_conn *conn, uint64_t key)
{
	struct key_grant *grant = key_find(&conn->keys, key);
	const bool spoiled = grant->spoiled;

	key_revoke(&conn->keys, grant);
	atomic_store_explicit(&conn->ours->key_generations[key_slot(key)], grant->generation,
	                      memory_order_relaxed);
	/* Pairs with still_lent(): whoever sees the memory's next contents also sees this. */
	rte_wmb();
	return spoiled ? -ECANCELED : 0;
}

int shm_revoke(struct qp *qp, struct qp_window window, void *context)
{
	(void)context;
	return withdraw(conn_of(qp), window.key);
}

static bool still_lent(const struct shm_conn *conn, uint64_t key)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&conn->theirs->key_generations[key_slot(key) % SHM_KEYS],
	                            memory_order_relaxed) == key_generation(key) &&
	       !atomic_load_explicit(&conn->theirs->closed, memory_order_relaxed);
}

static int copy_lent(const struct shm_conn *conn, const struct span *sink, struct qp_window source)
{
	/* Pairs with the control thread's exchange in replace_remote(). */
	const struct shm_remote *remote = atomic_load_explicit(
		&conn->remotes[(source.key >> SHM_KEY_REGION_SHIFT) % REGION_SLOTS],
		memory_order_acquire);

	/* The owner may release a region as soon as it has revoked what it lent from it. */
	if (UNLIKELY(!remote || source.addr > remote->mapping.length ||
	             sink->length > remote->mapping.length - source.addr))
		return still_lent(conn, source.key) ? -EPROTO : -ECANCELED;
	__builtin_prefetch(
		(const void *)&conn->theirs->key_generations[key_slot(source.key) % SHM_KEYS]);
	span_write(sink, remote->mapping.base + source.addr);
	return still_lent(conn, source.key) ? 0 : -ECANCELED;
}

struct qp_progress shm_read(struct qp *qp, const struct span *local, struct qp_window remote,
                            void *context)
{
	struct span slice = *local;
	int status;

	(void)context;
	slice.length = MIN_OF(slice.length, SHM_SLICE_BYTES);
	status = copy_lent(conn_of(qp), &slice, remote);
	return (struct qp_progress){.bytes = status ? status : (int32_t)slice.length};
}

bool shm_place(struct shm_conn *conn, const struct shm_write *write, const uint8_t *carried)
{
	struct key_grant *grant = key_find(&conn->keys, write->sink.key);
	struct span sink;
	int status;

	/* The sink was revoked, which the writer could not know. */
	if (!grant)
		return true;
	if (!key_reach(grant, KEY_WRITE, write->sink.addr, write->length, &sink))
		return false;
	if (carried) {
		span_write(&sink, carried);
		return true;
	}
	status = copy_lent(conn, &sink, write->source);
	grant->spoiled |= status != 0;
	return status != -EPROTO;
}

static struct qp_progress write_carried(struct shm_conn *conn, struct span piece,
                                        struct shm_write *write)
{
	write->length = piece.length = MIN_OF(piece.length, SHM_PIECE_BYTES);
	if (!shm_has_room(conn, piece.length))
		return (struct qp_progress){0};
	span_read(shm_next_data(conn, piece.length), &piece);
	shm_fill_data(conn, piece.length);
	memcpy(shm_next_slot(conn), write, sizeof(*write));
	shm_publish(conn, SHM_WRITE_CARRIED, 0);
	return (struct qp_progress){.bytes = (int32_t)piece.length};
}

struct qp_progress shm_write(struct qp *qp, const struct span *local, struct qp_window remote,
                             void *context)
{
	struct shm_conn *conn = conn_of(qp);
	const struct span first = span_of(local->base, MIN_OF(span_first(local), SHM_SLICE_BYTES));
	struct shm_write write = {.sink = remote, .length = first.length};

	shm_end_stage(conn);
	/* A loan's end is an event, so one that is full needs no other. */
	if (conn->loans_made - conn->loans_ended == SHM_LOANS || !shm_has_room(conn, 0))
		return (struct qp_progress){0};
	if (first.length < SHORTEST_LOAN || !lend(conn, &first, &write.source))
		return write_carried(conn, *local, &write);
	memcpy(shm_next_slot(conn), &write, sizeof(write));
	shm_publish(conn, SHM_WRITE_LENT, 0);
	conn->loans[conn->loans_made++ % SHM_LOANS] = (struct shm_loan){
		.context = context, .key = write.source.key, .end = conn->tx_slot};
	shm_activate(conn);
	return (struct qp_progress){.bytes = (int32_t)first.length, .pending = true};
}

static struct qp_event end_loan(const struct shm_conn *conn, struct shm_loan *loan)
{
	const int16_t status = loan->state == LOAN_RECALLED ? -ECANCELED : 0;

	loan->state = LOAN_REPORTED;
	return (struct qp_event){.owner = conn->qp.owner,
	                         .context = loan->context,
	                         .status = status,
	                         .type = QP_MOVED};
}

uint32_t shm_report_returned(struct shm_conn *conn, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	for (; count < max && conn->loans_ended != conn->loans_made; conn->loans_ended++) {
		struct shm_loan *loan = &conn->loans[conn->loans_ended % SHM_LOANS];

		if ((int32_t)(conn->tx_slot_done - loan->end) < 0)
			break;
		if (loan->state == LOAN_OUT)
			withdraw(conn, loan->key);
		events[count++] =
			loan->state == LOAN_REPORTED
				? (struct qp_event){.owner = conn->qp.owner, .type = QP_WRITABLE}
				: end_loan(conn, loan);
	}
	return count;
}

uint32_t shm_report_recalled(struct shm_conn *conn, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	for (uint32_t i = conn->loans_ended; count < max && i != conn->loans_made; i++)
		if (conn->loans[i % SHM_LOANS].state == LOAN_RECALLED)
			events[count++] = end_loan(conn, &conn->loans[i % SHM_LOANS]);
	return count;
}

static void recall_loans(struct shm_conn *conn, const void *context, bool all)
{
	for (uint32_t i = conn->loans_ended; i != conn->loans_made; i++) {
		struct shm_loan *loan = &conn->loans[i % SHM_LOANS];

		if (loan->state == LOAN_OUT && (all || loan->context == context)) {
			withdraw(conn, loan->key);
			loan->state = LOAN_RECALLED;
			shm_notify(conn, NOTICE_RECALLED);
		}
	}
}

void shm_recall(struct qp *qp, void *context)
{
	recall_loans(conn_of(qp), context, false);
}

void shm_recall_all(struct shm_conn *conn)
{
	recall_loans(conn, NULL, true);
}
