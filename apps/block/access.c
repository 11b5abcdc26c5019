#include "block/access.h"

#include "common/text.h"

#include <errno.h>

static bool is_listed(const struct export_spec *spec, struct weft_nid nid)
{
	for (uint32_t i = 0; i < spec->allowed_count; i++) {
		if (spec->allowed[i].value == nid.value)
			return true;
	}
	return false;
}

/* Returns zero, BLOCK_FORBIDDEN, or BLOCK_STALE while a listed rail has yet to prove itself. */
static int32_t check_rails(const struct export_spec *spec, struct weft_worker *worker,
                           struct weft_process peer, bool needs_proof)
{
	struct weft_node node = {.size = sizeof(node)};
	int32_t refusal = BLOCK_FORBIDDEN;

	if (weft_peer_info(worker, peer, &node) < 0)
		return refusal;
	for (uint32_t i = 0; i < node.rail_count; i++) {
		if (!is_listed(spec, node.rails[i].nid))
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

int32_t access_check(const struct export_spec *spec, struct weft_worker *worker,
                     const struct weft_request *request)
{
	/* The engine has checked the user of a peer on shared memory. */
	const bool is_local = request->flags & WEFT_EVENT_LOCAL;
	const bool needs_privilege = !is_local && !spec->insecure;
	const bool is_privileged = request->flags & WEFT_EVENT_PRIVILEGED;
	const bool is_named = spec->allow_any || (is_local && spec->allowed_count == 0) ||
	                      is_listed(spec, request->peer.nid);
	const int32_t refusal = is_named ? 0
	                                 : check_rails(spec, worker, request->peer,
	                                               needs_privilege && is_privileged);

	return refusal == 0 && needs_privilege && !is_privileged ? BLOCK_UNPRIVILEGED : refusal;
}

void access_explain(const struct export_spec *spec, const struct weft_request *request,
                    int32_t refusal)
{
	char nid[WEFT_NID_TEXT];

	weft_nid_format(request->peer.nid, nid);
	/* Without a NID of its own, a process on shared memory has another at each start. */
	if ((request->flags & WEFT_EVENT_LOCAL) && (request->peer.pid & WEFT_PID_INITIATOR))
		say("refused export %s to a process on this host that has no NID; give it one, such as --nid 9@shm, and add allow=9@shm to --export, or the NID to the export's 'allow:' in the file",
		    spec->name);
	else if (refusal == BLOCK_FORBIDDEN)
		say("refused export %s to %s, which it does not name; to serve it, add allow=%s to --export, or the NID to the export's 'allow:' in the file",
		    spec->name, nid, nid);
	else
		say("refused export %s to %s, which did not connect from a privileged port; run it as root or with CAP_NET_BIND_SERVICE, or add insecure to --export, or 'insecure: true' in the file",
		    spec->name, nid);
}
