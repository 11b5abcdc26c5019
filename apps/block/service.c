#include "block/service.h"

#include "block/opening.h"
#include "block/ram.h"
#include "block/station.h"

#include <endian.h>
#include <string.h>

static bool is_listed(const struct export_spec *spec, struct weft_nid nid)
{
	for (uint32_t i = 0; i < spec->allowed_count; i++) {
		if (spec->allowed[i].value == nid.value)
			return true;
	}
	return false;
}

static bool has_listed_rail(const struct export_spec *spec, struct weft_worker *worker,
                            struct weft_process peer)
{
	struct weft_node node = {.size = sizeof(node)};

	if (weft_peer_info(worker, peer, &node) < 0)
		return false;
	for (uint32_t i = 0; i < node.rail_count; i++) {
		if (is_listed(spec, node.rails[i].nid))
			return true;
	}
	return false;
}

static bool admits(const struct export_spec *spec, struct weft_worker *worker,
                   struct weft_process peer)
{
	return spec->allowed_count == 0 || is_listed(spec, peer.nid) ||
	       has_listed_rail(spec, worker, peer);
}

static void open_export(struct station *station, struct weft_request *request, uint32_t name_length)
{
	struct block_target *const target = station->target;
	const char *const name = (const char *)request->bytes + sizeof(struct block_request);

	if (name_length != request->length - sizeof(struct block_request) ||
	    name_length > BLOCK_MAX_NAME || request->data_length != 0 ||
	    request->reply_room < sizeof(struct block_opened)) {
		request_end(request, BLOCK_INVALID);
		return;
	}
	for (uint32_t i = 0; i < target->export_count; i++) {
		const struct export_spec *const spec = target->exports[i].spec;

		if (strlen(spec->name) != name_length || memcmp(spec->name, name, name_length) != 0)
			continue;
		if (!admits(spec, station->worker, request->peer)) {
			request_end(request, BLOCK_FORBIDDEN);
			return;
		}
		struct job *const job = job_create(station, &target->exports[i], request,
		                                   &(struct block_request){.command = BLOCK_OPEN});

		if (job != NULL)
			opening_begin(job);
		return;
	}
	request_end(request, BLOCK_NO_EXPORT);
}

static bool is_well_formed(const struct weft_request *request, const struct block_request *asked)
{
	if (request->length != sizeof(*asked) || (asked->flags & ~(BLOCK_FUA | BLOCK_NO_HOLE)) ||
	    request->data_length != (asked->command == BLOCK_WRITE ? asked->length : 0))
		return false;
	switch (asked->command) {
	case BLOCK_READ:
		return asked->length <= BLOCK_MAX_IO && asked->length <= request->reply_room;
	case BLOCK_WRITE:
		return asked->length <= BLOCK_MAX_IO;
	case BLOCK_EXTENTS:
		return asked->length > 0 && request->reply_room >= sizeof(struct block_extent);
	default:
		return asked->command >= BLOCK_FLUSH && asked->command <= BLOCK_ZERO;
	}
}

static int32_t objection(const struct station *station, const struct block_export *export,
                         const struct weft_request *request, const struct block_request *asked)
{
	const bool changes = asked->command == BLOCK_WRITE || asked->command == BLOCK_TRIM ||
	                     asked->command == BLOCK_ZERO;

	if (!admits(export->spec, station->worker, request->peer))
		return BLOCK_FORBIDDEN;
	if (changes && export->spec->read_only)
		return BLOCK_IS_READ_ONLY;
	if (asked->command != BLOCK_FLUSH &&
	    (asked->offset > export->size || asked->length > export->size - asked->offset))
		return BLOCK_OUT_OF_RANGE;
	/* Reads too: the kernel may have dropped the pages that it could not write. */
	return atomic_load_explicit(&export->failed, memory_order_relaxed) ? BLOCK_LOST : 0;
}

static bool has_nothing_to_do(const struct block_export *export, const struct block_request *asked)
{
	/* A file that is read-only now may still have writes of an earlier start in the cache. */
	if (asked->command == BLOCK_FLUSH)
		return export_is_ram(export);
	return asked->length == 0;
}

static void serve(struct station *station, struct weft_request *request,
                  const struct block_request *asked)
{
	const uint64_t index = asked->handle - station->target->first_handle;

	if (index >= station->target->export_count) {
		request_end(request, BLOCK_STALE);
		return;
	}
	struct block_export *const export = &station->target->exports[index];
	const int32_t result = objection(station, export, request, asked);

	if (result != 0 || has_nothing_to_do(export, asked))
		request_end(request, result);
	else if (export_is_ram(export))
		ram_serve(station, export, request, asked);
	else
		disk_serve(station, export, request, asked);
}

void block_service_handle(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const struct block_request *const wire = request->bytes;

	(void)worker;
	if (request->length < sizeof(*wire)) {
		request_end(request, BLOCK_INVALID);
		return;
	}
	const struct block_request asked = {.command = le16toh(wire->command),
	                                    .flags = le16toh(wire->flags),
	                                    .length = le32toh(wire->length),
	                                    .offset = le64toh(wire->offset),
	                                    .handle = le64toh(wire->handle)};

	if (asked.command == BLOCK_OPEN)
		open_export(arg, request, asked.length);
	else if (is_well_formed(request, &asked))
		serve(arg, request, &asked);
	else
		request_end(request, BLOCK_INVALID);
}
