/*
 * The report for `weftctl peer show`, which merges all workers' rows for each peer and peer NI. It
 * uses lnetctl's keys where lnetctl has one.
 */
#include "engine/admin/report.h"
#include "engine/control/control.h"

/* The consecutive rows of one peer or of one peer NI, and their totals. */
struct group {
	const struct row *first;
	const struct row *end;
	struct rail_row sum;
	bool shm_is_up;
};

const char *const rail_state_names[] = {[RAIL_UNUSED] = "not connected",  [RAIL_ROUTED] = "routed",
                                        [RAIL_CONNECTING] = "connecting", [RAIL_DOWN] = "down",
                                        [RAIL_QUIESCED] = "quiesced",     [RAIL_UP] = "up"};

static int by_peer(const void *a, const void *b)
{
	return process_order(((const struct row *)a)->peer, ((const struct row *)b)->peer);
}

/* Order rows by peer, and then by peer NI with the peer's primary NID first. */
static int by_rail(const void *a, const void *b)
{
	const struct row *one = a;
	const struct row *other = b;
	int order = by_peer(a, b);

	if (!order)
		order = process_equal(other->rail_id, other->peer) -
		        process_equal(one->rail_id, one->peer);
	return order ? order : process_order(one->rail_id, other->rail_id);
}

static void add_rail(struct rail_row *sum, const struct rail_row *rail)
{
	sum->state = MAX_OF(sum->state, rail->state);
	sum->node_flags |= rail->node_flags;
	sum->configured |= rail->configured;
	sum->ops += rail->ops;
	sum->failures = MAX_OF(sum->failures, rail->failures);
	sum->failure = rail->failure ? rail->failure : sum->failure;
	link_counts_add(&sum->counts, &rail->counts);
}

/* Collect the rows from @p first on that @p order finds equal to it. */
static struct group group_from(const struct row *first, const struct row *end, row_order_fn *order)
{
	struct group group = {.first = first, .end = first};

	for (; group.end != end && order(first, group.end) == 0; group.end++) {
		const struct row *row = group.end;

		if (row->kind != ROW_RAIL)
			continue;
		add_rail(&group.sum, &row->rail);
		group.shm_is_up |=
			row->rail.state == RAIL_UP && nid_type(row->rail_id.nid) == NET_SHM;
	}
	return group;
}

static json_t *describe_link(const struct row *row)
{
	const struct link_row *link = &row->link;
	json_t *item = json_pack("{si ss si si si si}", "worker", row->worker, "local nid",
	                         NID_TEXT(link->local), "version", link->terms.version,
	                         "timeout_ms", link->timeout_ms, "tx_q_num_of_buf",
	                         link->status.queued, "awaiting_answer", link->awaiting);

	if (!link->has_credits)
		return item;
	item = with_field(item, "max_ni_tx_credits", json_integer(link->terms.depth));
	item = with_field(item, "available_tx_credits", json_integer(link->status.credits));
	item = with_field(item, "min_tx_credits", json_integer(link->status.lowest_credits));
	item = with_field(item, "max_message", json_integer(link->max_message));
	return with_field(item, "max_fragments", json_integer(link->terms.fragments));
}

static json_t *describe_rail(const struct group *peer, const struct group *rail, bool verbose)
{
	const struct rail_row *sum = &rail->sum;
	json_t *item = json_pack("{ss ss}", "nid", NID_TEXT(rail->first->rail_id.nid), "state",
	                         rail_state_names[sum->state]);
	json_t *links;

	if (!verbose)
		return item;
	links = json_array();
	for (const struct row *row = rail->first; row != rail->end; row++)
		if (row->kind == ROW_LINK)
			links = with_item(links, describe_link(row));
	/* While a peer has a shm rail that is up, its other rails carry no traffic. */
	item = with_field(
		item, "in use",
		json_boolean(sum->state == RAIL_UP && rail->shm_is_up == peer->shm_is_up));
	item = with_field(item, "health stats",
	                  json_pack("{si ss?}", "failures", sum->failures, "last failure",
	                            sum->failure ? strerrordesc_np(-sum->failure) : NULL));
	item = with_field(item, "statistics",
	                  with_counters(json_object(), link_counters, &sum->counts));
	return with_field(item, "connections", links);
}

static json_t *describe_peer(const struct group *peer, bool verbose)
{
	const struct rail_row *sum = &peer->sum;
	json_t *item =
		json_pack("{so sb sb ss}", "primary nid", peer_name(peer->first->peer),
	                  "Multi-Rail", (sum->node_flags & WEFT_NODE_MULTI_RAIL) != 0, "configured",
	                  sum->configured, "state", rail_state_names[sum->state]);
	json_t *rails = json_array();

	if (verbose)
		item = with_field(item, "statistics",
		                  with_counters(json_pack("{si}", "ops", sum->ops), link_counters,
		                                &sum->counts));
	for (const struct row *next = peer->first; next != peer->end;) {
		const struct group rail = group_from(next, peer->end, by_rail);

		rails = with_item(rails, describe_rail(peer, &rail, verbose));
		next = rail.end;
	}
	return with_field(item, "peer ni", rails);
}

/* Add rows for the configured peers, since a worker reports only the peers that it has used. */
static void add_configured(struct snapshot *snapshot)
{
	const struct configured_peers *configured = &control_of(snapshot->engine)->configured;

	for (uint32_t i = 0; i < configured->count; i++) {
		const struct weft_peer *peer = &configured->peers[i];

		for (uint32_t j = 0; j < peer_nid_count(peer); j++)
			snapshot_add_row(
				snapshot,
				&(struct row){.kind = ROW_RAIL,
			                      .peer = {peer->nids[0], WEFT_PID_LISTENER, 0},
			                      .rail_id = {peer->nids[j], WEFT_PID_LISTENER, 0},
			                      .rail = {.node_flags = WEFT_NODE_MULTI_RAIL,
			                               .configured = true}});
	}
}

json_t *report_peers(struct snapshot *snapshot)
{
	json_t *peers = json_array();

	add_configured(snapshot);
	snapshot_sort(snapshot, by_rail);
	for (size_t next = 0; next < snapshot->count;) {
		const struct group peer = group_from(snapshot->rows + next,
		                                     snapshot->rows + snapshot->count, by_peer);

		peers = with_item(peers, describe_peer(&peer, snapshot->verbose));
		next = (size_t)(peer.end - snapshot->rows);
	}
	return unless_failed(peers, snapshot->out_of_memory);
}
