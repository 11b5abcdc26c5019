/*
 * READ, WRITE and memory keys. The process that owns the destination buffer always does the copy,
 * so a frozen peer can never write to it late. The owner of a source revokes its key by raising a
 * generation in the mailbox, and the reader checks that generation after copying, as in a seqlock.
 */
#include <errno.h>

#include <rte_atomic.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* A shorter fragment is cheaper to copy through the data ring than to send by reference. */
#define SHORTEST_BY_REF 1024U
#define ASK_AGAIN_NS    (100 * NS_PER_MS)

/* Have the control thread send the peer a region's memfd. */
static COLD void ask_to_share(struct shm_conn *conn, uint32_t slot, uint32_t generation)
{
	const uint64_t now_ns = conn->cq->reactor->now_ns;

	/*
	 * Ask once per generation, unless the connection depends on READs: then retry, since the
	 * peer does not report a failure to map (for lack of descriptors, say).
	 */
	if (conn->shares_asked[slot] == generation &&
	    (!conn->needs_reads || now_ns - conn->asked_ns < ASK_AGAIN_NS))
		return;
	conn->asked_ns = now_ns;
	conn->shares_asked[slot] = generation;
	conn->shares_wanted[slot / 64] |= UINT64_C(1) << slot % 64;
	if (!atomic_exchange(&conn->share_msg_sent, true))
		shm_msg_control(conn->cq, &conn->share_msg, shm_on_share);
}

/* Whether the peer has mapped the region. If it has not, start sharing the region with it. */
static bool is_mapped_by_peer(struct shm_conn *conn, uint32_t slot, uint32_t generation)
{
	if (LIKELY(atomic_load_explicit(&conn->theirs->mapped[slot], memory_order_acquire) ==
	           generation))
		return true;
	ask_to_share(conn, slot, generation);
	return false;
}

/* Whether the peer may map the region, which also shows it the data of other peers. */
static bool may_map(const struct shm_conn *conn, const struct region_view *view)
{
	return view->shared && conn->user.trust == SHM_SAME_USER && !conn->bounce &&
	       !(view->is_pool && conn->device->config.regions->private_pool);
}

/* Grant the peer a READ key for @p span. Fails at once if the peer has not mapped the region. */
static bool grant_read(struct shm_conn *conn, const struct span *span, struct qp_window *window)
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
	/* The next message names the window. Send it alone, so that the peer can start copying. */
	shm_publish_tx_batch(conn);
	if (conn == conn->cq->last_sender)
		conn->cq->sent_alone = 0;
	if (access == KEY_READ && UNLIKELY(conn->bounce))
		return is_mapped_by_peer(conn, SHM_BOUNCE_SLOT, SHM_BOUNCE_GENERATION)
		               ? shm_bounce_expose(conn, span, window)
		               : -ENOTSUP;
	if (access == KEY_READ)
		return span_contiguous(span) && grant_read(conn, span, window) ? 0 : -ENOTSUP;
	window->addr = 0;
	return key_grant(&conn->keys, span, access, &window->key) ? 0 : -ENOBUFS;
}

static int revoke_key(struct shm_conn *conn, uint64_t key)
{
	struct key_grant *grant = key_find(&conn->keys, key);
	const bool spoiled = grant->spoiled;

	key_revoke(&conn->keys, grant);
	atomic_store_explicit(&conn->ours->key_generations[key_slot(key)], grant->generation,
	                      memory_order_relaxed);
	/* The peer's key_still_valid() must see this store before the buffer's next contents. */
	rte_wmb();
	return spoiled ? -ECANCELED : 0;
}

int shm_revoke(struct qp *qp, struct qp_window window, void *context)
{
	(void)context;
	return revoke_key(conn_of(qp), window.key);
}

/* Whether the peer's @p key was still valid after all the loads before this call. */
static bool key_still_valid(const struct shm_conn *conn, uint64_t key)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load_explicit(&conn->theirs->key_generations[key_slot(key) % SHM_KEYS],
	                            memory_order_relaxed) == key_generation(key) &&
	       !atomic_load_explicit(&conn->theirs->closed, memory_order_relaxed);
}

/* Copy from the peer's region to @p sink. Returns -ECANCELED if the peer has revoked @p source. */
static int copy_from_peer(const struct shm_conn *conn, const struct span *sink,
                          struct qp_window source)
{
	/* Pairs with the control thread's exchange in replace_peer_region(). */
	const struct shm_peer_region *remote = atomic_load_explicit(
		&conn->peer_regions[(source.key >> SHM_KEY_REGION_SHIFT) % REGION_SLOTS],
		memory_order_acquire);

	/* A missing region is legal if the peer has revoked the key and released the region. */
	if (UNLIKELY(!remote || source.addr > remote->mapping.length ||
	             sink->length > remote->mapping.length - source.addr))
		return key_still_valid(conn, source.key) ? -EPROTO : -ECANCELED;
	__builtin_prefetch(
		(const void *)&conn->theirs->key_generations[key_slot(source.key) % SHM_KEYS]);
	span_write(sink, remote->mapping.base + source.addr);
	return key_still_valid(conn, source.key) ? 0 : -ECANCELED;
}

struct qp_progress shm_read(struct qp *qp, const struct span *local, struct qp_window remote,
                            void *context)
{
	struct span slice = *local;
	int status;

	(void)context;
	slice.length = MIN_OF(slice.length, SHM_SLICE_BYTES);
	status = copy_from_peer(conn_of(qp), &slice, remote);
	return (struct qp_progress){.bytes = status ? status : (int32_t)slice.length};
}

bool shm_execute_write(struct shm_conn *conn, const struct shm_write *write, const uint8_t *payload)
{
	struct key_grant *grant = key_find(&conn->keys, write->sink.key);
	struct span sink;
	int status;

	/* Drop a WRITE to a revoked key: the sender could not know of the revocation. */
	if (!grant)
		return true;
	if (!key_reach(grant, KEY_WRITE, write->sink.addr, write->length, &sink))
		return false;
	if (payload) {
		span_write(&sink, payload);
		return true;
	}
	status = copy_from_peer(conn, &sink, write->source);
	grant->spoiled |= status != 0;
	return status != -EPROTO;
}

static struct qp_progress write_buffered(struct shm_conn *conn, struct span piece,
                                         struct shm_write *write)
{
	write->length = piece.length = MIN_OF(piece.length, SHM_PIECE_BYTES);
	if (!shm_has_room(conn, piece.length))
		return (struct qp_progress){0};
	span_read(shm_next_data(conn, piece.length), &piece);
	shm_fill_data(conn, piece.length);
	memcpy(shm_next_slot(conn), write, sizeof(*write));
	shm_publish(conn, SHM_WRITE_BUFFERED, 0);
	return (struct qp_progress){.bytes = (int32_t)piece.length};
}

struct qp_progress shm_write(struct qp *qp, const struct span *local, struct qp_window remote,
                             void *context)
{
	struct shm_conn *conn = conn_of(qp);
	const struct span first = span_of(local->base, MIN_OF(span_first(local), SHM_SLICE_BYTES));
	struct shm_write write = {.sink = remote, .length = first.length};

	shm_publish_tx_batch(conn);
	/* A full table of pending WRITEs needs no QP_WRITABLE: their completions are events. */
	if (conn->writes_posted - conn->writes_completed == SHM_PENDING_WRITES ||
	    !shm_has_room(conn, 0))
		return (struct qp_progress){0};
	if (first.length < SHORTEST_BY_REF || !grant_read(conn, &first, &write.source))
		return write_buffered(conn, *local, &write);
	memcpy(shm_next_slot(conn), &write, sizeof(write));
	shm_publish(conn, SHM_WRITE_BY_REF, 0);
	conn->writes[conn->writes_posted++ % SHM_PENDING_WRITES] = (struct shm_pending_write){
		.context = context, .key = write.source.key, .end = conn->tx_slot};
	shm_activate(conn);
	return (struct qp_progress){.bytes = (int32_t)first.length, .pending = true};
}

static struct qp_event complete_write(const struct shm_conn *conn, struct shm_pending_write *write)
{
	const int16_t status = write->state == WRITE_CANCELLED ? -ECANCELED : 0;

	write->state = WRITE_REPORTED;
	return (struct qp_event){.owner = conn->qp.owner,
	                         .context = write->context,
	                         .status = status,
	                         .type = QP_MOVED};
}

uint32_t shm_report_completed(struct shm_conn *conn, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	for (; count < max && conn->writes_completed != conn->writes_posted;
	     conn->writes_completed++) {
		struct shm_pending_write *write =
			&conn->writes[conn->writes_completed % SHM_PENDING_WRITES];

		if ((int32_t)(conn->tx_slot_done - write->end) < 0)
			break;
		if (write->state == WRITE_POSTED)
			revoke_key(conn, write->key);
		events[count++] =
			write->state == WRITE_REPORTED
				? (struct qp_event){.owner = conn->qp.owner, .type = QP_WRITABLE}
				: complete_write(conn, write);
	}
	return count;
}

uint32_t shm_report_cancelled(struct shm_conn *conn, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	for (uint32_t i = conn->writes_completed; count < max && i != conn->writes_posted; i++)
		if (conn->writes[i % SHM_PENDING_WRITES].state == WRITE_CANCELLED)
			events[count++] =
				complete_write(conn, &conn->writes[i % SHM_PENDING_WRITES]);
	return count;
}

static void cancel_writes(struct shm_conn *conn, const void *context, bool all)
{
	for (uint32_t i = conn->writes_completed; i != conn->writes_posted; i++) {
		struct shm_pending_write *write = &conn->writes[i % SHM_PENDING_WRITES];

		if (write->state == WRITE_POSTED && (all || write->context == context)) {
			revoke_key(conn, write->key);
			write->state = WRITE_CANCELLED;
			shm_queue_async(conn, ASYNC_CANCELLED);
		}
	}
}

void shm_cancel(struct qp *qp, void *context)
{
	cancel_writes(conn_of(qp), context, false);
}

void shm_cancel_all(struct shm_conn *conn)
{
	cancel_writes(conn, NULL, true);
}
