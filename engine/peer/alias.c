/* The engine's list of connections that have an alias. Only connection set-up takes its lock. */
#include "engine/peer/alias.h"

static bool is_listed(const struct conn *conn)
{
	return conn_is_aliased(conn) && !(conn->rail.pid & WEFT_PID_INITIATOR);
}

void alias_add(struct conn *conn)
{
	struct weft_engine *engine = conn->worker->engine;

	if (!is_listed(conn))
		return;
	pthread_mutex_lock(&engine->alias_lock);
	list_append(&engine->aliased_conns, &conn->of_aliased);
	pthread_mutex_unlock(&engine->alias_lock);
}

void alias_remove(struct conn *conn)
{
	struct weft_engine *engine = conn->worker->engine;

	if (!is_listed(conn))
		return;
	pthread_mutex_lock(&engine->alias_lock);
	list_remove(&conn->of_aliased);
	pthread_mutex_unlock(&engine->alias_lock);
}

struct weft_nid alias_for(struct weft_engine *engine, struct weft_process peer,
                          struct weft_nid usual)
{
	struct weft_nid name = usual;

	pthread_mutex_lock(&engine->alias_lock);
	list_for_each (node, &engine->aliased_conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_aliased);

		if (process_equal(conn->rail, peer))
			name = conn->link.ours.source.nid;
	}
	pthread_mutex_unlock(&engine->alias_lock);
	return name;
}
