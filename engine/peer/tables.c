#include "engine/peer/tables.h"

void peer_tables_init(struct peer_tables *tables, const struct peer_hooks *hooks)
{
	tables->hooks = hooks;
	list_init(&tables->conns);
	list_init(&tables->discovered);
	list_init(&tables->configured);
	list_init(&tables->idle_home_nis);
	list_init(&tables->down_states);
	process_table_init(&tables->peer_nis);
	process_table_init(&tables->nids);
	process_table_init(&tables->home_nis);
	process_table_init(&tables->states);
	process_table_init(&tables->reservations);
}
