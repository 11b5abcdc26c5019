#include "block/service.h"

#include "block/access.h"
#include "block/opening.h"
#include "block/ram.h"
#include "block/station.h"
#include "common/alarm.h"

#include <endian.h>
#include <string.h>

#define REFUSAL_PERIOD_MS 10000U

/* A refused gateway asks again and again, and strangers must not be able to flood the log. */
static bool is_new_refusal(struct refusals *refusals, struct weft_nid nid)
{
	if (clock_ms() >= refusals->until_ms)
		*refusals = (struct refusals){.until_ms = clock_ms() + REFUSAL_PERIOD_MS};
	for (uint32_t i = 0; i < refusals->count; i++) {
		if (refusals->nids[i].value == nid.value)
			return false;
	}
	if (refusals->count == MAX_LOGGED_REFUSALS)
		return false;
	refusals->nids[refusals->count++] = nid;
	return true;
}

static void refuse_open(struct station *station, const struct export_spec *spec,
                        struct weft_request *request, int32_t refusal)
{
	if (refusal != BLOCK_STALE && is_new_refusal(&station->refusals, request->peer.nid))
		access_explain(spec, request, refusal);
	request_end(request, refusal);
}

static struct block_export *find_export(struct block_target *target, const char *name,
                                        size_t length)
{
	for (uint32_t i = 0; i < target->export_count; i++) {
		const char *const own = target->exports[i].spec->name;

		if (strlen(own) == length && memcmp(own, name, length) == 0)
			return &target->exports[i];
	}
	return NULL;
}

static void open_export(struct station *station, struct weft_request *request,
                        const struct block_request *asked)
{
	if (asked->length != request->length - sizeof(*asked) || asked->length > BLOCK_MAX_NAME ||
	    request->data_length != 0 || request->reply_room < sizeof(struct block_opened)) {
		request_end(request, BLOCK_INVALID);
		return;
	}
	struct block_export *const export = find_export(
		station->target, (const char *)request->bytes + sizeof(*asked), asked->length);

	if (export == NULL) {
		request_end(request, BLOCK_NO_EXPORT);
		return;
	}
	const int32_t refusal = access_check(export->spec, station->worker, request);

	if (refusal != 0) {
		refuse_open(station, export->spec, request, refusal);
		return;
	}
	struct job *const job = job_create(station, export, request, asked);

	if (job == NULL)
		return;
	job->next = export_is_ram(export) ? ram_describe : disk_describe;
	opening_begin(job);
}

static bool is_well_formed(const struct weft_request *request, const struct block_request *asked)
{
	if (request->length != sizeof(*asked) ||
	    (asked->flags & ~(BLOCK_FUA | BLOCK_NO_HOLE | BLOCK_BACKGROUND | BLOCK_LOSS_SEEN)) ||
	    request->data_length != (asked->command == BLOCK_WRITE ? asked->length : 0))
		return false;
	switch (asked->command) {
	case BLOCK_READ:
		return asked->length <= BLOCK_MAX_IO && asked->length <= request->reply_room;
	case BLOCK_WRITE:
		return asked->length <= BLOCK_MAX_IO;
	case BLOCK_EXTENTS:
		return asked->length > 0 && request->reply_room >= sizeof(struct block_extent);
	case BLOCK_GET_SIZE:
		return request->reply_room >= sizeof(uint64_t);
	case BLOCK_GET_NEWER:
		return request->reply_room == BLOCK_MAX_IO;
	default:
		return asked->command >= BLOCK_FLUSH && asked->command <= BLOCK_ZERO;
	}
}

static int32_t objection(const struct station *station, const struct block_export *export,
                         const struct weft_request *request, const struct block_request *asked)
{
	const uint64_t size = atomic_load_explicit(&export->size, memory_order_relaxed);
	const int32_t refusal = access_check(export->spec, station->worker, request);

	if (refusal != 0)
		return refusal;
	if (block_is_change(asked->command) && export->spec->read_only)
		return BLOCK_IS_READ_ONLY;
	if (block_is_change(asked->command) && asked->handle != atomic_load(&export->write_handle))
		return BLOCK_STALE;
	if (asked->command == BLOCK_GET_NEWER)
		return export_is_ram(export) ? BLOCK_NOT_KNOWN : 0;
	if (asked->command != BLOCK_FLUSH &&
	    (asked->offset > size || asked->length > size - asked->offset))
		return BLOCK_OUT_OF_RANGE;
	return 0;
}

static bool has_nothing_to_do(const struct block_export *export, const struct block_request *asked)
{
	/* A file that is read-only now may still have writes of an earlier start in the cache. */
	if (asked->command == BLOCK_FLUSH)
		return export_is_ram(export);
	return asked->length == 0 && asked->command < BLOCK_GET_SIZE;
}

static void serve(struct station *station, struct weft_request *request,
                  const struct block_request *asked)
{
	const uint64_t index = asked->handle & HANDLE_INDEX_MASK;

	if (index >= station->target->export_count ||
	    !export_has_handle(&station->target->exports[index], asked->handle)) {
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
		open_export(arg, request, &asked);
	else if (is_well_formed(request, &asked))
		serve(arg, request, &asked);
	else
		request_end(request, BLOCK_INVALID);
}
