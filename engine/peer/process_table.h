/* A hash table of objects by NID and PID, which also lists them in order of insertion. */
#ifndef WEFT_PEER_PROCESS_TABLE_H
#define WEFT_PEER_PROCESS_TABLE_H

#include "base/list.h"
#include "engine/net/nid.h"

#define PROCESS_BUCKETS 4096U

struct process_node {
	struct weft_process id;
	struct process_node *next;
	struct list all;
};

struct process_table {
	struct list all;
	struct process_node *buckets[PROCESS_BUCKETS];
};

void process_table_init(struct process_table *table);
struct process_node *process_find(struct process_table *table, struct weft_process id);
void process_insert(struct process_table *table, struct process_node *node);
void process_remove(struct process_table *table, struct process_node *node);

#endif
