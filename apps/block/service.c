/* The RPC handler: checks each request's format and access rights, and passes it to a store. */
#include "block/worker.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

/*
 * Look for an allowed NID among all of the peer's NIDs. Returns zero, BLOCK_FORBIDDEN, or
 * BLOCK_STALE while the engine is still verifying that the peer owns such a NID.
 */
static int32_t check_peer_nids(const struct weft_export *spec, struct weft_worker *worker,
                               struct weft_process peer, bool needs_proof)
{
	struct weft_node node = {.size = sizeof(node)};
	int32_t refusal = BLOCK_FORBIDDEN;

	if (weft_peer_info(worker, peer, &node) < 0)
		return refusal;
	for (uint32_t i = 0; i < node.rail_count; i++) {
		if (!export_lists(spec, node.rails[i].nid))
			continue;
		const int status =
			needs_proof ? weft_peer_check_rail(worker, peer, node.rails[i].nid) : 0;

		if (status == 0)
			return 0;
		if (status == -EINPROGRESS)
			refusal = BLOCK_STALE;
	}
	return refusal;
}

/* Returns zero, BLOCK_FORBIDDEN, BLOCK_UNPRIVILEGED, or BLOCK_STALE to make the client retry. */
static int32_t check_access(const struct weft_export *spec, struct weft_worker *worker,
                            const struct weft_request *request)
{
	/* A shared-memory peer needs no privileged port: the engine has checked its user id. */
	const bool is_local = request->flags & WEFT_EVENT_LOCAL;
	const bool needs_privilege = !is_local && !(spec->flags & WEFT_EXPORT_INSECURE);
	const bool is_privileged = request->flags & WEFT_EVENT_PRIVILEGED;
	const bool is_allowed = (spec->flags & WEFT_EXPORT_ALLOW_ANY) ||
	                        (is_local && spec->allowed_count == 0) ||
	                        export_lists(spec, request->peer.nid);
	const int32_t refusal = is_allowed ? 0
	                                   : check_peer_nids(spec, worker, request->peer,
	                                                     needs_privilege && is_privileged);

	return refusal == 0 && needs_privilege && !is_privileged ? BLOCK_UNPRIVILEGED : refusal;
}

static void log_refusal(struct log_limit *limit, const struct weft_export *spec,
                        const struct weft_request *request, int32_t refusal)
{
	char nid[WEFT_NID_TEXT];

	weft_nid_format(request->peer.nid, nid);
	/* A shared-memory client without --nid gets a new NID at each start. */
	if ((request->flags & WEFT_EVENT_LOCAL) && (request->peer.pid & WEFT_PID_INITIATOR))
		say_limited(
			limit,
			"refused export %s to a process on this host that has no NID; give it one, such as --nid 9@shm, and add allow=9@shm to --export, or the NID to the export's 'allow:' in the file",
			spec->name);
	else if (refusal == BLOCK_FORBIDDEN)
		say_limited(
			limit,
			"refused export %s to %s, which is not on its allow list; to serve it, add allow=%s to --export, or the NID to the export's 'allow:' in the file",
			spec->name, nid, nid);
	else
		say_limited(
			limit,
			"refused export %s to %s, which did not connect from a privileged port; run it as root or with CAP_NET_BIND_SERVICE, or add insecure to --export, or 'insecure: true' in the file",
			spec->name, nid);
}

static struct block_export *find_export(struct block_target *target, const char *name,
                                        size_t length)
{
	for (uint32_t i = 0; i < EXPORT_SLOTS; i++) {
		struct block_export *const export = atomic_load(&target->served[i]);

		if (export != NULL && strlen(export->spec->name) == length &&
		    memcmp(export->spec->name, name, length) == 0)
			return export;
	}
	return NULL;
}

static void open_export(struct block_worker *worker, struct weft_request *request,
                        const struct block_request *cmd)
{
	if (cmd->length != request->length - sizeof(*cmd) || cmd->length > BLOCK_MAX_NAME ||
	    request->data_length != 0 || request->reply_room < sizeof(struct block_opened)) {
		reply_with_result(request, BLOCK_INVALID);
		return;
	}
	struct block_export *const export = find_export(
		worker->target, (const char *)request->bytes + sizeof(*cmd), cmd->length);

	if (export == NULL) {
		reply_with_result(request, BLOCK_NO_EXPORT);
		return;
	}
	const int32_t refusal = check_access(export->spec, worker->weft_worker, request);

	if (refusal != 0) {
		if (refusal != BLOCK_STALE)
			log_refusal(&worker->refusals, export->spec, request, refusal);
		reply_with_result(request, refusal);
		return;
	}
	struct job *const job = job_create(worker, export, request, cmd);

	if (job != NULL)
		barrier_wait(job, export_is_ram(export) ? ram_reply_info : disk_reply_info);
}

static bool is_well_formed(const struct weft_request *request, const struct block_request *cmd)
{
	if (request->length != sizeof(*cmd) ||
	    (cmd->flags & ~(BLOCK_FUA | BLOCK_NO_HOLE | BLOCK_BACKGROUND | BLOCK_LOSS_SEEN)) ||
	    request->data_length != (cmd->command == BLOCK_WRITE ? cmd->length : 0))
		return false;
	switch (cmd->command) {
	case BLOCK_READ:
		return cmd->length <= BLOCK_MAX_IO && cmd->length <= request->reply_room;
	case BLOCK_WRITE:
		return cmd->length <= BLOCK_MAX_IO;
	case BLOCK_EXTENTS:
		return cmd->length > 0 && request->reply_room >= sizeof(struct block_extent);
	case BLOCK_GET_SIZE:
		return request->reply_room >= sizeof(uint64_t);
	case BLOCK_GET_WRITE_LOG:
		return request->reply_room == BLOCK_MAX_IO;
	default:
		return cmd->command >= BLOCK_FLUSH && cmd->command <= BLOCK_ZERO;
	}
}

static int32_t check_request(const struct block_worker *worker, const struct block_export *export,
                             const struct weft_request *request, const struct block_request *cmd)
{
	const uint64_t size = atomic_load_explicit(&export->size, memory_order_relaxed);
	const int32_t refusal = check_access(export->spec, worker->weft_worker, request);

	if (refusal != 0)
		return refusal;
	if (block_is_change(cmd->command) && export_is_read_only(export->spec))
		return BLOCK_IS_READ_ONLY;
	if (block_is_change(cmd->command) && cmd->handle != atomic_load(&export->write_handle))
		return BLOCK_STALE;
	if (cmd->command == BLOCK_GET_WRITE_LOG)
		return export_is_ram(export) ? BLOCK_NO_WRITE_LOG : 0;
	if (cmd->command != BLOCK_FLUSH && (cmd->offset > size || cmd->length > size - cmd->offset))
		return BLOCK_OUT_OF_RANGE;
	return 0;
}

static bool has_nothing_to_do(const struct block_export *export, const struct block_request *cmd)
{
	/* Even a read-only file is synced: an earlier run may have left dirty pages. */
	if (cmd->command == BLOCK_FLUSH)
		return export_is_ram(export);
	return cmd->length == 0 && cmd->command < BLOCK_GET_SIZE;
}

static void serve(struct block_worker *worker, struct weft_request *request,
                  const struct block_request *cmd)
{
	const uint64_t index = cmd->handle & HANDLE_INDEX_MASK;
	struct block_export *const export =
		index < EXPORT_SLOTS ? atomic_load(&worker->target->served[index]) : NULL;

	if (export == NULL || !export_has_handle(export, cmd->handle)) {
		reply_with_result(request, BLOCK_STALE);
		return;
	}
	const int32_t result = check_request(worker, export, request, cmd);

	if (result != 0 || has_nothing_to_do(export, cmd))
		reply_with_result(request, result);
	else if (export_is_ram(export))
		ram_serve(worker, export, request, cmd);
	else
		disk_serve(worker, export, request, cmd);
}

void block_service_handle(struct weft_worker *weft_worker, struct weft_request *request, void *arg)
{
	const struct block_request *const wire = request->bytes;

	(void)weft_worker;
	if (request->length < sizeof(*wire)) {
		reply_with_result(request, BLOCK_INVALID);
		return;
	}
	const struct block_request cmd = {.command = le16toh(wire->command),
	                                  .flags = le16toh(wire->flags),
	                                  .length = le32toh(wire->length),
	                                  .offset = le64toh(wire->offset),
	                                  .handle = le64toh(wire->handle)};

	if (cmd.command == BLOCK_OPEN)
		open_export(arg, request, &cmd);
	else if (is_well_formed(request, &cmd))
		serve(arg, request, &cmd);
	else
		reply_with_result(request, BLOCK_INVALID);
}
