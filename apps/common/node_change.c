/* Applies to a running engine what has changed between two loads of its configuration file. */
#include "common/node.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RETRY_US 1000U

/* The NIDs, routes and peers that one node's settings have and another's lack. */
struct surplus {
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer peers[WEFT_MAX_PEERS];
	uint32_t nid_count;
	uint32_t route_count;
	uint32_t peer_count;
};

static bool contains(const void *items, uint32_t count, const void *item, size_t size)
{
	for (uint32_t i = 0; i < count; i++) {
		if (memcmp((const uint8_t *)items + i * size, item, size) == 0)
			return true;
	}
	return false;
}

static bool has_route(const struct fabric *fabric, const struct weft_route *route,
                      bool any_priority)
{
	for (uint32_t i = 0; i < fabric->opts.route_count; i++) {
		const struct weft_route *const own = &fabric->routes[i];

		if (own->net == route->net && own->gateway.value == route->gateway.value &&
		    (any_priority || own->priority == route->priority))
			return true;
	}
	return false;
}

/* A route with a new priority is only added again. A changed peer is deleted, by its primary NID.
 */
static void find_surplus(struct surplus *surplus, const struct fabric *of,
                         const struct fabric *over, bool to_delete)
{
	surplus->nid_count = surplus->route_count = surplus->peer_count = 0;
	for (uint32_t i = 0; i < of->opts.nid_count; i++) {
		if (!contains(over->nids, over->opts.nid_count, &of->nids[i], sizeof(of->nids[i])))
			surplus->nids[surplus->nid_count++] = of->nids[i];
	}
	for (uint32_t i = 0; i < of->opts.route_count; i++) {
		if (!has_route(over, &of->routes[i], to_delete))
			surplus->routes[surplus->route_count++] = of->routes[i];
	}
	for (uint32_t i = 0; i < of->opts.peer_count; i++) {
		const struct weft_peer *const peer = &of->opts.peers[i];

		if (!contains(over->opts.peers, over->opts.peer_count, peer, sizeof(*peer)))
			surplus->peers[surplus->peer_count++] =
				to_delete ? (struct weft_peer){.nids = {peer->nids[0]}} : *peer;
	}
}

/* The steps of a change. NIDs come first, since a route needs a NID on its gateway's network. */
static const struct step {
	bool deletes;
	bool of_nids; /* otherwise of routes and peers */
} steps[] = {{false, true}, {true, false}, {false, false}, {true, true}};

static int take_step(struct weft_engine *engine, struct step step, const struct surplus *surplus,
                     struct weft_error *error)
{
	const struct weft_change change = {.size = sizeof(change),
	                                   .flags = WEFT_CHANGE_IF_NEEDED |
	                                            (step.deletes ? WEFT_CHANGE_DELETE : 0),
	                                   .nids = surplus->nids,
	                                   .routes = surplus->routes,
	                                   .peers = surplus->peers,
	                                   .nid_count = step.of_nids ? surplus->nid_count : 0,
	                                   .route_count = step.of_nids ? 0 : surplus->route_count,
	                                   .peer_count = step.of_nids ? 0 : surplus->peer_count};
	struct weft_info info = {.size = sizeof(info)};
	int rc;

	if (change.nid_count + change.route_count + change.peer_count == 0)
		return 0;
	while ((rc = weft_engine_change(engine, &change, error)) == -EBUSY)
		usleep(RETRY_US);
	while (weft_engine_info(engine, &info) == 0 && info.changing != 0)
		usleep(RETRY_US);
	return rc;
}

int node_change(struct weft_engine *engine, const struct node *from, const struct node *to,
                struct weft_error *error)
{
	struct surplus *const surplus = malloc(sizeof(*surplus));
	size_t done = 0;
	int rc = 0;

	if (surplus == NULL)
		return explain(error, -ENOMEM, "out of memory; free some");
	while (rc == 0 && done < ARRAY_SIZE(steps)) {
		const struct step step = steps[done];

		find_surplus(surplus, step.deletes ? &from->fabric : &to->fabric,
		             step.deletes ? &to->fabric : &from->fabric, step.deletes);
		rc = take_step(engine, step, surplus, error);
		done += rc == 0;
	}
	/* Undo the steps before the one that failed, in reverse order. */
	while (rc < 0 && done-- > 0) {
		const struct step undo = {!steps[done].deletes, steps[done].of_nids};
		struct weft_error cause;

		find_surplus(surplus, undo.deletes ? &to->fabric : &from->fabric,
		             undo.deletes ? &from->fabric : &to->fabric, undo.deletes);
		if (take_step(engine, undo, surplus, &cause) < 0)
			say("cannot undo a part of the reload: %s", cause.text);
	}
	free(surplus);
	return rc;
}

/* Returns the settings as the text of a file without lists, or NULL. The caller frees it. */
static char *format_fixed_settings(const struct node *node)
{
	const struct weft_host_config *const file = weft_config_host(node->file);
	const struct weft_host_opts host = {.size = sizeof(host),
	                                    .selftest = file->selftest,
	                                    .selftest_timeout_s = file->selftest_timeout_s,
	                                    .eal_args = node->eal.words,
	                                    .eal_arg_count = node->eal.count};
	struct weft_engine_opts opts = node->fabric.opts;
	char *text = NULL;

	opts.nid_count = opts.route_count = opts.peer_count = 0;
	opts.host = &host;
	return weft_config_format(&opts, &text, NULL) == 0 ? text : NULL;
}

void node_note_fixed_settings(const struct node *started, const struct node *loaded)
{
	char *const before = format_fixed_settings(started);
	char *const after = format_fixed_settings(loaded);

	if (before != NULL && after != NULL && strcmp(before, after) != 0)
		say("the file changes settings in global, cpt, eal, pool, shm, rdma, routing or selftest, which keep their values until a restart");
	free(before);
	free(after);
}
