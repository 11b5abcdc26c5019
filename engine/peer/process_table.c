#include "engine/peer/process_table.h"

#include <string.h>

static struct process_node **bucket_of(struct process_table *table, struct weft_process id)
{
	const uint64_t hash = (id.nid.value ^ (uint64_t)id.pid << 20) * HASH_MULTIPLIER;

	return &table->buckets[hash >> (64 - __builtin_ctz(PROCESS_BUCKETS))];
}

void process_table_init(struct process_table *table)
{
	memset(table, 0, sizeof(*table));
	list_init(&table->all);
}

struct process_node *process_find(struct process_table *table, struct weft_process id)
{
	struct process_node *node = *bucket_of(table, id);

	while (node && !process_equal(node->id, id))
		node = node->next;
	return node;
}

void process_insert(struct process_table *table, struct process_node *node)
{
	struct process_node **bucket = bucket_of(table, node->id);

	node->next = *bucket;
	*bucket = node;
	list_append(&table->all, &node->all);
}

void process_remove(struct process_table *table, struct process_node *node)
{
	struct process_node **place = bucket_of(table, node->id);

	while (*place != node)
		place = &(*place)->next;
	*place = node->next;
	list_remove(&node->all);
}
