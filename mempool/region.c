/* Adds, releases and looks up an engine's memory regions. */
#include "mempool/region.h"

#include <errno.h>
#include <string.h>

#include "base/fork.h"
#include "base/log.h"

void region_table_init(struct region_table *table, enum weft_hugepages hugepages)
{
	memset(table, 0, sizeof(*table));
	pthread_mutex_init(&table->mutex, NULL);
	table->hugepages = hugepages;
	table->smallest_page = HUGE_PAGE;
}

static bool in_use(const struct region *region)
{
	return region->generation & 1;
}

static void release_slot(struct region *region)
{
	region->generation++;
	if (region->shared)
		fd_close(region->fd);
	mapping_free(&region->owned);
}

void region_table_fini(struct region_table *table)
{
	for (uint32_t slot = 0; slot < table->slots_touched; slot++)
		if (in_use(&table->slots[slot]))
			release_slot(&table->slots[slot]);
	pthread_mutex_destroy(&table->mutex);
}

static int find_slot(struct region_table *table, const struct region_view *wanted,
                     struct weft_error *error)
{
	int free_slot = -1;

	for (int slot = REGION_SLOTS - 1; slot >= 0; slot--) {
		const struct region *region = &table->slots[slot];

		if (!in_use(region))
			free_slot = slot;
		else if (wanted->base < region->base + region->length &&
		         region->base < wanted->base + wanted->length)
			return FAIL(error, -EEXIST,
			            "the memory overlaps another region; release that one first");
	}
	if (free_slot < 0)
		return FAIL(error, -ENOSPC,
		            "an engine has at most %u regions, its pool's included; use fewer, "
		            "larger ones",
		            REGION_SLOTS);
	return free_slot;
}

static int add(struct region_table *table, const struct region_view *view,
               const struct memfd *backing, struct weft_error *error)
{
	const bool is_callers_file = view->shared && !backing->mapping.base;
	int status;
	int slot;

	pthread_mutex_lock(&table->mutex);
	slot = find_slot(table, view, error);
	status = MIN_OF(slot, 0);
	/* Seals are permanent, so add them only when nothing else can fail. */
	if (!status && is_callers_file)
		status = memfd_seal_foreign(backing->fd, error);
	if (!status) {
		struct region *region = &table->slots[slot];

		region->shared = view->shared;
		region->base = view->base;
		region->length = view->length;
		region->file_offset = view->file_offset;
		region->is_pool = view->is_pool;
		region->owned = backing->mapping;
		region->fd = backing->fd;
		region->generation++;
		table->slots_touched = MAX_OF(table->slots_touched, (uint32_t)slot + 1);
		if (backing->mapping.base)
			table->smallest_page = MIN_OF(table->smallest_page, backing->page_size);
	}
	pthread_mutex_unlock(&table->mutex);
	return status;
}

int region_alloc(struct region_table *table, uint64_t length, int node, bool is_pool, void **base,
                 struct weft_error *error)
{
	const struct memfd_spec spec = {.name = is_pool ? "weft-pool" : "weft-region",
	                                .length = length,
	                                .node = node,
	                                .hugepages = table->hugepages};
	struct region_view view = {.is_pool = is_pool, .shared = true};
	struct memfd memfd;
	int status;

	if (length == 0)
		return FAIL(error, -EINVAL, "a region cannot be empty; give a length");
	status = memfd_make(&spec, &memfd, error);
	if (status)
		return status;
	view.base = (uintptr_t)memfd.mapping.base;
	view.length = memfd.mapping.length;
	status = add(table, &view, &memfd, error);
	if (status)
		memfd_free(&memfd);
	else
		*base = memfd.mapping.base;
	return status;
}

static int out_of_descriptors(struct weft_error *error)
{
	return FAIL(error, -EMFILE, "out of descriptors; raise ulimit -n");
}

/* Validate the memfd behind a shared region. Returns a duplicate of it, or a negative errno. */
static int adopt_file(const struct weft_region_opts *opts, struct weft_error *error)
{
	int fd;

	errno = 0;
	/* Peers read the file, not the address, so a mismatch would send the wrong bytes. */
	if (!memfd_is_mapped_at(opts->fd, opts->fd_offset, opts->addr, opts->length)) {
		/* The check itself needs a descriptor, for /proc/self/maps. */
		if (errno == EMFILE)
			return out_of_descriptors(error);
		return FAIL(error, -EINVAL,
		            "the memory is not a MAP_SHARED mapping of descriptor %d at that "
		            "offset; check fd and fd_offset, or leave out WEFT_REGION_SHARED",
		            opts->fd);
	}
	fd = memfd_fill_foreign(opts->fd, error);
	if (fd)
		return fd;
	fd = memfd_dup(opts->fd);
	return fd >= 0 ? fd : out_of_descriptors(error);
}

int region_register(struct region_table *table, const struct weft_region_opts *opts,
                    struct weft_error *error)
{
	const struct region_view view = {.base = (uintptr_t)opts->addr,
	                                 .length = opts->length,
	                                 .file_offset = opts->fd_offset,
	                                 .shared = opts->flags & WEFT_REGION_SHARED};
	struct memfd backing = {.fd = -1};
	int status;

	if (!view.base || view.base + view.length <= view.base)
		return FAIL(error, -EINVAL, "the region is empty; give its address and length");
	if (view.shared) {
		backing.fd = adopt_file(opts, error);
		if (backing.fd < 0)
			return backing.fd;
	}
	status = add(table, &view, &backing, error);
	if (status && view.shared)
		fd_close(backing.fd);
	return status;
}

int region_release(struct region_table *table, const void *base)
{
	int status = -ENOENT;

	pthread_mutex_lock(&table->mutex);
	for (uint32_t slot = 0; slot < table->slots_touched; slot++) {
		struct region *region = &table->slots[slot];

		if (in_use(region) && region->base == (uintptr_t)base && !region->is_pool) {
			release_slot(region);
			status = 0;
		}
	}
	pthread_mutex_unlock(&table->mutex);
	return status;
}

int region_dup_fd(struct region_table *table, uint32_t slot, uint32_t generation)
{
	const struct region *region = &table->slots[slot];
	int fd = -ENOENT;

	pthread_mutex_lock(&table->mutex);
	/* A free slot also has a generation, but its `fd` may by now name another file. */
	if (region->generation == generation && in_use(region) && region->shared)
		fd = memfd_dup(region->fd);
	pthread_mutex_unlock(&table->mutex);
	return fd;
}

bool region_search(const struct region_table *table, const void *addr, uint64_t length,
                   struct region_view *view)
{
	const uint32_t slots = table->slots_touched;

	for (uint32_t slot = 0; slot < slots; slot++) {
		const struct region *region = &table->slots[slot];
		struct region_view found = {.slot = slot, .generation = region->generation};

		found.base = region->base;
		found.length = region->length;
		if (!(found.generation & 1) || !region_view_covers(&found, addr, length))
			continue;
		found.file_offset = region->file_offset;
		found.is_pool = region->is_pool;
		found.shared = region->shared;
		/* As in a seqlock, the copy is valid only if the generation has not changed. */
		if (region->generation == found.generation) {
			*view = found;
			return true;
		}
	}
	return false;
}
