#include "block/access.h"

#include "common/text.h"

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

int32_t access_check(const struct export_spec *spec, struct weft_worker *worker,
                     const struct weft_request *request)
{
	/* The engine has checked the user of a peer on shared memory. */
	const bool is_local = request->flags & WEFT_EVENT_LOCAL;

	if (!spec->allow_any && !(is_local && spec->allowed_count == 0) &&
	    !is_listed(spec, request->peer.nid) && !has_listed_rail(spec, worker, request->peer))
		return BLOCK_FORBIDDEN;
	return is_local || spec->insecure || (request->flags & WEFT_EVENT_PRIVILEGED)
	               ? 0
	               : BLOCK_UNPRIVILEGED;
}

void access_explain(const struct export_spec *spec, const struct weft_request *request,
                    int32_t refusal)
{
	char nid[WEFT_NID_TEXT];

	weft_nid_format(request->peer.nid, nid);
	if (refusal == BLOCK_FORBIDDEN)
		say("refused export %s to %s, which it does not name; to serve it, add allow=%s to --export, or the NID to the export's 'allow:' in the file",
		    spec->name, nid, nid);
	else
		say("refused export %s to %s, which did not connect from a privileged port; run it as root or with CAP_NET_BIND_SERVICE, or add insecure to --export, or 'insecure: true' in the file",
		    spec->name, nid);
}
