/* Peers whose NIDs are given, and not left to discovery. */
#include <stdlib.h>

#include "engine/config/lustre.h"
#include "engine/config/reader.h"
#include "engine/peer/peer.h"

struct draft {
	struct weft_peer *peer;
	struct place *places;
	uint32_t count;
	bool is_self;
};

static int add_rail(struct reader *reader, struct draft *draft, const struct value *value)
{
	struct weft_nid nid;

	if (lustre_skip_address(reader->report, value))
		return 0;
	if (config_read_nid(reader->report, value, &nid))
		return -EINVAL;
	draft->is_self |= nid_type(nid) == NET_LO;
	for (uint32_t i = 0; i < reader->config->settings.opts.nid_count; i++)
		draft->is_self |= reader->config->nids[i].value == nid.value;
	/* The list may repeat the primary, as Lustre's does. */
	if (draft->count && draft->peer->nids[0].value == nid.value)
		return 0;
	if (draft->count == WEFT_MAX_RAILS)
		return REFUSE(reader->report, value->at,
		              "%s is one too many; give a peer at most %u NIDs with its primary",
		              NID_TEXT(nid), WEFT_MAX_RAILS);
	draft->places[draft->count] = value->at;
	draft->peer->nids[draft->count++] = nid;
	return 0;
}

static int read_peer(struct reader *reader, const struct doc_peer *entry)
{
	const struct doc_peer_ni *nis = entry->nis.items;
	uint32_t *count = &reader->config->settings.opts.peer_count;
	struct weft_peer peer = {0};
	struct draft draft = {.peer = &peer, .places = reader->origins.peers[*count]};
	uint64_t multi_rail = 1;
	int status = add_rail(reader, &draft, &entry->primary);

	for (uint32_t i = 0; i < entry->nis.count && !status; i++)
		status = add_rail(reader, &draft, &nis[i].nid);
	if (!status)
		status = scalar_read(reader->report, &entry->multi_rail,
		                     (struct scalar_rule){.kind = SCALAR_SWITCH}, &multi_rail);
	if (status || !draft.count)
		return status;
	if (!multi_rail && draft.count > 1)
		report_note(reader->report, entry->multi_rail.at,
		            "ignored: every NID of a peer is used as a rail");
	/* So that all nodes can share one list. */
	if (draft.is_self)
		report_note(reader->report, entry->at, "ignored: this entry is the node itself");
	else
		reader->config->peers[(*count)++] = peer;
	return 0;
}

int config_read_peers(struct reader *reader)
{
	const struct doc_list *list = &reader->config->document->peers;
	int status = 0;

	if (!list->count)
		return 0;
	reader->config->peers = calloc(list->count, sizeof(*reader->config->peers));
	reader->origins.peers = calloc(list->count, sizeof(*reader->origins.peers));
	if (!reader->config->peers || !reader->origins.peers)
		return report_no_memory(reader->report);
	for (uint32_t i = 0; i < list->count && !status; i++)
		status = read_peer(reader, (const struct doc_peer *)list->items + i);
	return status;
}
