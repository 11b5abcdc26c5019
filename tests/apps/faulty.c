/*
 * Linked into weft-perf with --wrap, this makes one message of a run go to or come from the place
 * of the one before. Every count stays right, so only comparing the bytes can tell.
 */
#include <weft/weft.h>

#define MESSAGE_SIZE 4097U
#define VICTIM       2U

typedef int start_fn(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id);

start_fn __real_weft_put, __real_weft_get, __wrap_weft_put, __wrap_weft_get;

static struct weft_op misplaced(struct weft_op op)
{
	if (op.length == MESSAGE_SIZE && op.offset == VICTIM * MESSAGE_SIZE)
		op.offset -= MESSAGE_SIZE;
	return op;
}

int __wrap_weft_put(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id)
{
	const struct weft_op changed = misplaced(*op);

	return __real_weft_put(worker, &changed, id);
}

int __wrap_weft_get(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id)
{
	const struct weft_op changed = misplaced(*op);

	return __real_weft_get(worker, &changed, id);
}
