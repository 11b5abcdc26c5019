#include "engine/core/path.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"

/* How long an unused path remembers its back-off. */
#define LINGER_MS 1000U
/* A router's peers can name any number of destinations. */
#define MOST_LINGERING 8192U

static void free_path(struct path *path)
{
	if (path->worker->last_path == path)
		path->worker->last_path = NULL;
	timer_stop(&path->timer);
	list_remove(&path->blocked_link);
	list_remove(&path->of_stranded);
	list_remove(&path->of_borrowers);
	worker_move_bookmark(path->worker, &path->node.all);
	process_remove(&path->worker->paths, &path->node);
	path->worker->path_count--;
	free(path);
}

static bool unused(const struct path *path)
{
	return !path->ops && !path->blocked && list_empty(&path->conns) && !path->holds &&
	       !path->load && !path->wanted && !path->gateway;
}

static void time_out(struct timer *timer)
{
	struct path *path = CONTAINER_OF(timer, struct path, timer);

	if (unused(path))
		free_path(path);
	else
		path_connect_if_needed(path);
}

void path_retire(struct path *path)
{
	struct reactor *reactor = &path->worker->reactor;
	uint64_t until_ns;

	if (!unused(path))
		return;
	until_ns = reactor_tick(reactor);
	/* A failed rail is remembered past its next probe, and a far peer past its next meeting. */
	if (path->worker->path_count <= MOST_LINGERING)
		until_ns = MAX_OF(MAX_OF(until_ns, path->next_meeting_ns),
		                  path->identity ? path->next_probe_ns : 0) +
		           LINGER_MS * NS_PER_MS;
	timer_start(&reactor->wheel, &path->timer, until_ns);
}

void path_release(struct path *path)
{
	path->holds--;
	path_retire(path);
}

struct path *path_find(struct weft_worker *worker, struct weft_process id)
{
	struct process_node *node = process_find(&worker->paths, id);

	return node ? CONTAINER_OF(node, struct path, node) : NULL;
}

/* Rails on one network start from different interfaces of this engine's. */
static uint32_t place_among_rails(const struct path *path)
{
	for (uint32_t i = 0; path->identity && i < path->identity->count; i++)
		if (process_equal(path->identity->rails[i].node.id, path->node.id))
			return i;
	return 0;
}

/* The path of the peer's rail at @p index, if that is another on the same network. */
static const struct path *find_sibling(const struct path *path, uint32_t index)
{
	const struct weft_process id = path->identity->rails[index].node.id;

	return nid_net(id.nid) == nid_net(path->node.id.nid) && !process_equal(id, path->node.id)
	               ? path_find(path->worker, id)
	               : NULL;
}

static bool is_used_by_sibling(const struct path *path, const struct port *port)
{
	for (uint32_t i = 0; i < path->identity->count; i++) {
		const struct path *sibling = find_sibling(path, i);

		if (sibling && sibling->open && conn_of_link(sibling->open)->port == port)
			return true;
	}
	return false;
}

/*
 * A rail that has failed keeps to an interface that no working rail uses, so that the interface is
 * used again once it is repaired. Only when all have failed do they move on, and then together.
 */
struct port *path_spread(const struct path *path)
{
	struct weft_worker *worker = path->worker;
	uint32_t rounds = path->failures;
	bool has_siblings = false;

	for (uint32_t i = 0; path->identity && i < path->identity->count; i++) {
		const struct path *sibling = find_sibling(path, i);

		has_siblings |= sibling != NULL;
		if (sibling && !sibling->open)
			rounds = MIN_OF(rounds, sibling->failures);
	}
	for (uint32_t i = 0; has_siblings && i < worker->topology.iface_count; i++) {
		const int slot = net_iface_for(&worker->topology, path->node.id,
		                               place_among_rails(path) + rounds + i);

		if (slot >= 0 && !is_used_by_sibling(path, &worker->ports[slot]))
			return &worker->ports[slot];
	}
	return path->port;
}

int path_get(struct weft_worker *worker, struct weft_process id, struct path **found)
{
	struct path *path = path_find(worker, id);
	struct identity *identity;
	int iface;

	if (path) {
		*found = path;
		return 0;
	}
	identity = identity_find(worker, id);
	iface = net_iface_for(&worker->topology, id, 0);
	if (iface < 0 &&
	    (iface != -ENETUNREACH || (!identity && !routes_reach(&worker->topology, id.nid))))
		return iface;
	path = malloc(sizeof(*path));
	if (!path)
		return -ENOMEM;
	*path = (struct path){.node.id = id,
	                      .worker = worker,
	                      .identity = identity,
	                      .gateway = routes_use(&worker->topology, id)};
	list_init(&path->blocked_link);
	list_init(&path->stranded);
	list_init(&path->of_stranded);
	list_init(&path->of_borrowers);
	list_init(&path->conns);
	list_init(&path->waiting);
	list_init(&path->borrowers);
	timer_init(&path->timer, time_out);
	path->port_turn = place_among_rails(path);
	path_aim(path);
	process_insert(&worker->paths, &path->node);
	worker->path_count++;
	path_retire(path);
	*found = path;
	return 0;
}

void path_borrow_link(struct path *path, struct path *hop)
{
	list_remove(&path->of_borrowers);
	list_append(&hop->borrowers, &path->of_borrowers);
	path->link = hop->open;
}

void path_reset_link(struct path *path)
{
	list_remove(&path->of_borrowers);
	path->link = path_has_ways(path) ? NULL : path->open;
	path_retire(path);
}

void path_recall_link(struct path *hop)
{
	while (!list_empty(&hop->borrowers))
		path_reset_link(LIST_FIRST_OF(&hop->borrowers, struct path, of_borrowers));
}

void path_follow_identity(struct weft_worker *worker, struct weft_process id)
{
	struct path *path = path_find(worker, id);

	if (!path)
		return;
	path->identity = identity_find(worker, id);
	path_reset_link(path);
	path_recall_link(path);
	list_for_each (node, &path->conns)
		conn_follow_identity(CONTAINER_OF(node, struct conn, of_path));
	ways_changed(worker);
}

void path_send(struct path *path, struct op *op)
{
	if (LIKELY(path->link))
		op_send(op, path->link);
	else if (path_has_ways(path))
		ways_send(path, op);
	else
		path_send_here(path, op);
}

void paths_free(struct weft_worker *worker)
{
	list_for_each (node, &worker->paths.all)
		free_path(CONTAINER_OF(node, struct path, node.all));
}
