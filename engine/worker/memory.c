/* The public calls for pool buffers and memory regions. */
#include "engine/abi/sized.h"
#include "engine/worker/worker.h"

int weft_buf_alloc(struct weft_worker *worker, size_t length, void **buffer)
{
	const int status = UNLIKELY(worker->shutting_down && worker->engine->is_inherited)
	                           ? -ESHUTDOWN
	                           : pool_alloc(&worker->buffers, length, buffer);

	worker->buffer_wanted |= status == -EAGAIN || status == -ENOBUFS;
	return status;
}

int weft_buf_free(struct weft_worker *worker, void *buffer)
{
	return pool_free(&worker->buffers, buffer);
}

static int refuse_after_fork(struct weft_error *error)
{
	return FAIL(
		error, -ESHUTDOWN,
		"the engine belongs to the parent of this process; create another after fork()");
}

int weft_region_alloc(struct weft_engine *engine, size_t length, void **addr,
                      struct weft_error *error)
{
	if (engine->is_inherited)
		return refuse_after_fork(error);
	return region_alloc(&engine->regions, length, ANY_NODE, false, addr, error);
}

int weft_region_register(struct weft_engine *engine, const struct weft_region_opts *given,
                         struct weft_error *error)
{
	struct weft_region_opts opts;
	int status = SIZED_READ(&opts, given);

	if (engine->is_inherited)
		return refuse_after_fork(error);
	if (!status && opts.reserved)
		status = -E2BIG;
	if (status || (opts.flags & ~WEFT_REGION_SHARED))
		return FAIL(
			error, status ? status : -EINVAL,
			"the region's options are not this release's; check size, flags and reserved");
	return region_register(&engine->regions, &opts, error);
}

static bool is_lent(const struct weft_engine *engine, const struct region_view *region)
{
	for (uint32_t i = 0; i < engine->worker_count; i++)
		if (mem_ref_overlaps(&engine->workers[i]->mem_refs, region->base, region->length))
			return true;
	return false;
}

int weft_region_release(struct weft_engine *engine, void *addr)
{
	struct region_view region;
	int status;

	if (engine->is_inherited)
		return -ESHUTDOWN;
	if (!region_search(&engine->regions, addr, 1, &region) || region.base != (uintptr_t)addr ||
	    region.is_pool)
		return -ENOENT;
	status = is_lent(engine, &region) ? -EBUSY : region_release(&engine->regions, addr);
	if (status == 0)
		reactor_signal(&engine->control, CONTROL_SIGNAL_REGIONS);
	return status;
}
