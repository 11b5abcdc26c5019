/* The control thread's side of a snapshot: query each worker until it has sent all its rows. */
#include "engine/admin/snapshot.h"

#include <stdlib.h>

#define MAX_OP_ROWS (1U << 18)

/* The message that carries a batch to one worker and back. */
struct worker_query {
	struct thread_msg msg;
	struct snapshot *snapshot;
	uint32_t worker;
	bool in_flight;
	bool current; /* false if it was sent for an earlier snapshot, which timed out */
	uint64_t sent_ns;
	struct row_batch batch;
};

static msg_fn on_batch_returned;

static void fill_batch(struct thread_msg *msg, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);

	inspect_worker(worker, &CONTAINER_OF(msg, struct worker_query, msg)->batch);
	reactor_send(here, worker->engine->control.index, msg, on_batch_returned);
}

static void send_query(struct worker_query *query)
{
	struct reactor *control = &query->snapshot->engine->control;

	if (!query->current)
		query->batch.cursor = (struct scan_cursor){.topics = query->snapshot->topics};
	query->current = true;
	query->in_flight = true;
	query->sent_ns = reactor_tick(control);
	reactor_send(control, query->worker, &query->msg, fill_batch);
}

/* The time at which all missing workers will have timed out; zero if there is no need to wait. */
static uint64_t deadline_ns(const struct snapshot *snapshot)
{
	uint64_t at_ns = 0;

	for (uint64_t left = snapshot->missing; left && !snapshot->out_of_memory; left &= left - 1)
		at_ns = MAX_OF(at_ns, snapshot->queries[__builtin_ctzll(left)]->sent_ns +
		                              SNAPSHOT_TIMEOUT_MS * NS_PER_MS);
	return at_ns;
}

static void finish_if_due(struct timer *timer)
{
	struct snapshot *snapshot = CONTAINER_OF(timer, struct snapshot, timer);
	struct reactor *control = &snapshot->engine->control;
	const uint64_t at_ns = deadline_ns(snapshot);

	if (at_ns > control->now_ns)
		timer_start(&control->wheel, timer, at_ns);
	else
		snapshot->done(snapshot);
}

void snapshot_add_row(struct snapshot *snapshot, const struct row *row)
{
	if (row->kind == ROW_OP && snapshot->count >= MAX_OP_ROWS) {
		snapshot->omitted++;
		return;
	}
	if (snapshot->count == snapshot->capacity) {
		const size_t capacity = MAX_OF(2 * snapshot->capacity, BATCH_STEPS);
		struct row *rows = reallocarray(snapshot->rows, capacity, sizeof(*rows));

		snapshot->out_of_memory |= !rows;
		if (!rows)
			return;
		snapshot->rows = rows;
		snapshot->capacity = capacity;
	}
	snapshot->rows[snapshot->count++] = *row;
}

void snapshot_sort(struct snapshot *snapshot, row_order_fn *order)
{
	if (snapshot->count)
		qsort(snapshot->rows, snapshot->count, sizeof(*snapshot->rows), order);
}

static void on_batch_returned(struct thread_msg *msg, struct reactor *here)
{
	struct worker_query *query = CONTAINER_OF(msg, struct worker_query, msg);
	struct snapshot *snapshot = query->snapshot;
	struct row_batch *batch = &query->batch;

	(void)here;
	query->in_flight = false;
	if (!(snapshot->missing >> query->worker & 1))
		return;
	for (uint32_t i = 0; query->current && i < batch->count; i++) {
		batch->rows[i].worker = query->worker;
		snapshot_add_row(snapshot, &batch->rows[i]);
	}
	if (!query->current || !batch->cursor.done) {
		send_query(query);
		return;
	}
	snapshot->stats[query->worker] = batch->stats;
	snapshot->omitted += batch->cursor.omitted;
	snapshot->missing &= ~(UINT64_C(1) << query->worker);
	finish_if_due(&snapshot->timer);
}

void snapshot_begin(struct snapshot *snapshot, uint32_t topics)
{
	snapshot->topics = topics;
	for (uint32_t i = 0; i < snapshot->engine->worker_count; i++) {
		struct worker_query *query =
			snapshot->queries[i] ? snapshot->queries[i] : calloc(1, sizeof(*query));

		snapshot->out_of_memory |= !query;
		if (!query)
			break;
		snapshot->queries[i] = query;
		snapshot->missing |= UINT64_C(1) << i;
		query->current = false;
		if (query->in_flight)
			continue;
		query->snapshot = snapshot;
		query->worker = i;
		send_query(query);
	}
	timer_start(&snapshot->engine->control.wheel, &snapshot->timer, deadline_ns(snapshot));
}

void snapshot_end(struct snapshot *snapshot)
{
	timer_stop(&snapshot->timer);
	free(snapshot->rows);
	snapshot->rows = NULL;
	snapshot->count = snapshot->capacity = 0;
	snapshot->missing = snapshot->omitted = 0;
	snapshot->out_of_memory = false;
}

void snapshot_init(struct snapshot *snapshot, struct weft_engine *engine,
                   void (*done)(struct snapshot *snapshot))
{
	*snapshot = (struct snapshot){.engine = engine, .done = done};
	timer_init(&snapshot->timer, finish_if_due);
}

void snapshot_fini(struct snapshot *snapshot)
{
	for (uint32_t i = 0; i < WEFT_MAX_WORKERS; i++)
		free(snapshot->queries[i]);
}
