/* The report for `weftctl ops`: a summary by peer and reason, then each operation, oldest first. */
#include "engine/admin/report.h"
#include "engine/admin/request.h"
#include "engine/peer/peer.h"

#define MAX_LISTED 20000U

static const struct {
	const char *word;
	const char *meaning;
} waits[] = {
#define X(name, word, meaning) {word, meaning},
	WAITS(X)
#undef X
};

static const char *const origin_names[] = {
	[ORIGIN_APPLICATION] = "program", [ORIGIN_CALL] = "program",
	[ORIGIN_PEER] = "peer",           [ORIGIN_DISCOVERY] = "discovery",
	[ORIGIN_ROUTER] = "router",       [ORIGIN_WORKER] = "another worker"};

static int oldest_first(const void *a, const void *b)
{
	return COMPARE(((const struct row *)b)->op.age_ns, ((const struct row *)a)->op.age_ns);
}

static int compare_groups(const struct row *a, const struct row *b)
{
	const int order = process_order(a->peer, b->peer);

	return order ? order : COMPARE(a->op.wait, b->op.wait);
}

static int by_group(const void *a, const void *b)
{
	const int order = compare_groups(a, b);

	return order ? order : oldest_first(a, b);
}

static json_int_t in_ms(uint64_t ns)
{
	return (json_int_t)(ns / NS_PER_MS);
}

static json_t *hexadecimal(uint64_t value)
{
	return json_sprintf("0x%llx", (unsigned long long)value);
}

static json_t *summarise(const struct row *rows, size_t count)
{
	json_t *groups = json_array();

	for (size_t first = 0, end = 0; first < count; first = end) {
		const struct row *row = &rows[first];

		while (end < count && compare_groups(row, &rows[end]) == 0)
			end++;
		groups = with_item(groups,
		                   json_pack("{so ss sI sI ss}", "peer", peer_name(row->peer),
		                             "waits for", waits[row->op.wait].word, "count",
		                             (json_int_t)(end - first), "oldest_ms",
		                             in_ms(row->op.age_ns), "because",
		                             waits[row->op.wait].meaning));
	}
	return groups;
}

static json_t *describe_op(const struct row *row)
{
	const struct op_row *op = &row->op;
	const bool call = op->origin == ORIGIN_CALL;
	json_t *item =
		json_pack("{ss so sI ss ss si si}", "type", call ? "call" : message_names[op->type],
	                  "peer", peer_name(row->peer), "age_ms", in_ms(op->age_ns), "waits for",
	                  waits[op->wait].word, "started by", origin_names[op->origin], "worker",
	                  row->worker, "length", op->length);

	if (op->via.value && op->via.value != row->peer.nid.value)
		item = with_field(item, "via", json_string(NID_TEXT(op->via)));
	if (op->left_ns != NEVER)
		item = with_field(item, "left_ms", json_integer(in_ms(op->left_ns)));
	if (call)
		return with_field(item, "service", hexadecimal(op->match_bits));
	if (op->type == LNET_PUT || op->type == LNET_GET) {
		item = with_field(item, "portal", json_integer(op->portal));
		item = with_field(item, "match_bits", hexadecimal(op->match_bits));
	}
	return op->origin == ORIGIN_APPLICATION
	               ? with_field(item, "cookie", hexadecimal(op->cookie))
	               : item;
}

json_t *report_ops(struct snapshot *snapshot)
{
	const size_t listed = MIN_OF(snapshot->count, MAX_LISTED);
	json_t *list = json_array();
	json_t *summary;

	snapshot_sort(snapshot, by_group);
	summary = summarise(snapshot->rows, snapshot->count);
	snapshot_sort(snapshot, oldest_first);
	for (size_t i = 0; i < listed; i++)
		list = with_item(list, describe_op(&snapshot->rows[i]));
	return json_pack("{sI so so}", "count",
	                 (json_int_t)snapshot->count + (json_int_t)snapshot->omitted, "summary",
	                 summary, "pending", list);
}
