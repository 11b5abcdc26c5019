/*
 * Linked into weft-perf with --wrap, this spoils one message of a run, in a way that its size
 * chooses. A misplaced one goes to or comes from the place of the one before: every count stays
 * right, so only comparing the bytes can tell. A lost one matches nothing at the server.
 */
#include <weft/weft.h>

#define MISPLACED_SIZE  4097U
#define MISPLACED_INDEX 2U
#define LOST_SIZE       4099U
#define LOST_INDEX      7U

typedef int start_fn(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id);

start_fn __real_weft_put, __real_weft_get, __wrap_weft_put, __wrap_weft_get;
/* weft-perf only takes the addresses of these two, and link-time optimisation would drop them. */
__attribute__((used)) __typeof__(weft_put_burst) __wrap_weft_put_burst, __wrap_weft_get_burst;

static struct weft_op spoiled(struct weft_op op)
{
	static uint32_t count;

	if (op.length == MISPLACED_SIZE && op.offset == MISPLACED_INDEX * MISPLACED_SIZE)
		op.offset -= MISPLACED_SIZE;
	if (op.length == LOST_SIZE && count++ == LOST_INDEX)
		op.match_bits = 0;
	return op;
}

int __wrap_weft_put(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id)
{
	const struct weft_op changed = spoiled(*op);

	return __real_weft_put(worker, &changed, id);
}

int __wrap_weft_get(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id)
{
	const struct weft_op changed = spoiled(*op);

	return __real_weft_get(worker, &changed, id);
}

/* A burst may accept fewer operations than it was given, so these start only the first. */
int __wrap_weft_put_burst(struct weft_worker *worker, const struct weft_op *ops, uint32_t count,
                          struct weft_op_id *ids)
{
	const int status = count ? __wrap_weft_put(worker, ops, ids) : 0;

	return status ? status : count > 0;
}

int __wrap_weft_get_burst(struct weft_worker *worker, const struct weft_op *ops, uint32_t count,
                          struct weft_op_id *ids)
{
	const int status = count ? __wrap_weft_get(worker, ops, ids) : 0;

	return status ? status : count > 0;
}
