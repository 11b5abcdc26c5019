/*
 * Changing a running engine's NIDs, routes and peers, one change at a time. Everything that can
 * fail happens in one call on the control thread, before any worker sees the change. The workers
 * then apply it in stages; see worker_change.c.
 */
#include <errno.h>
#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/config/check.h"
#include "engine/config/options.h"
#include "engine/control/control.h"

static void begin_stage(struct weft_engine *engine, enum change_stage stage)
{
	control_of(engine)->change.stage = stage;
	control_of(engine)->change.awaited = (UINT64_C(1) << engine->worker_count) - 1;
	for (uint32_t i = 0; i < engine->worker_count; i++)
		reactor_send(&engine->control, i, &follower_of(engine->workers[i])->msg,
		             follow_change);
}

void change_on_followed(struct thread_msg *msg, struct reactor *here)
{
	const struct weft_worker *worker =
		&CONTAINER_OF(msg, struct worker_layers, follower.msg)->worker;
	struct weft_engine *engine = worker->engine;
	struct change *change = &control_of(engine)->change;

	(void)here;
	change->awaited &= ~(UINT64_C(1) << worker->index);
	if (change->awaited)
		return;
	if (change->stage != CHANGE_PUSH) {
		begin_stage(engine, change->stage + 1);
		return;
	}
	nis_close_unused(engine);
	free(change->updates);
	change->updates = NULL;
	change->update_count = 0;
	change->stage = CHANGE_NONE;
	engine->cross_thread_work--;
	FOR_EACH_SERVICE (service, engine, change_done)
		service->ops->change_done(service);
}

int change_check_ready(const struct weft_engine *engine, struct weft_error *error)
{
	if (engine->phase != ENGINE_RUNNING)
		return FAIL(error, -ESHUTDOWN, "the engine is stopping; change its configuration");
	if (control_of(engine)->change.stage != CHANGE_NONE)
		return FAIL(error, -EBUSY,
		            "worker %d has yet to follow the last change; see that it is polled, "
		            "and try again",
		            __builtin_ctzll(control_of(engine)->change.awaited));
	return 0;
}

static void stop_deleted_ni(struct ni *ni)
{
	ni_stop_listening(ni);
	/* Resume the NI if it is quiesced, so that its traffic in flight can finish. */
	ni->changes += atomic_exchange(&ni->paused, false);
}

void change_begin(struct weft_engine *engine, const struct topology *topology)
{
	const struct topology before = engine->topology;

	pthread_mutex_lock(&engine->topology_lock);
	engine->topology = *topology;
	pthread_mutex_unlock(&engine->topology_lock);
	for (uint32_t i = 0; i < before.ni_count; i++)
		if (!topology_has(topology, before.nis[i]))
			stop_deleted_ni(before.nis[i]);
	ni_monitor_refresh(engine);
	control_of(engine)->change.topology = *topology;
	engine->cross_thread_work++;
	begin_stage(engine, CHANGE_ADOPT);
}

/* Make an update for each configured peer that the change adds, alters or deletes. */
static int make_peer_updates(struct control_plane *control, const struct configured_peers *after,
                             const struct weft_change *change, struct weft_error *error)
{
	struct peer_update *all = calloc(change->peer_count + 1, sizeof(*all));
	uint32_t count = 0;

	if (!all)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	for (uint32_t i = 0; i < change->peer_count; i++) {
		const struct weft_nid primary = change->peers[i].nids[0];
		const struct weft_peer *was = configured_peers_find(&control->configured, primary);
		const struct weft_peer *is = configured_peers_find(after, primary);

		if (is && (!was || memcmp(was, is, sizeof(*is)) != 0))
			all[count++] = peer_update_from_config(is, PEER_CONFIGURED);
		else if (was && !is)
			all[count++] = peer_update_from_config(was, PEER_UNCONFIGURED);
	}
	control->change.updates = all;
	control->change.update_count = count;
	return 0;
}

static int add_nets(struct weft_engine *engine, struct topology *topology,
                    const struct weft_change *change, struct weft_error *error)
{
	int status = 0;

	for (uint32_t i = 0; i < change->nid_count && !status; i++) {
		const struct weft_nid nid = change->nids[i];

		if (!nid.value || nid_type(nid) == NET_LO)
			status = FAIL(error, -EINVAL, "%s takes no listener; use a NID like 7@shm",
			              NID_TEXT(nid));
		else if (!topology_find(topology, nid))
			status = ni_add(engine, topology, nid, error);
		else if (!(change->flags & WEFT_CHANGE_IF_NEEDED))
			status =
				FAIL(error, -EEXIST, "%s is a NID of this engine already; leave it",
			             NID_TEXT(nid));
	}
	return status;
}

static int check_result(const struct weft_engine *engine, const struct topology *topology,
                        const struct configured_peers *configured, struct weft_error *error)
{
	struct weft_nid nids[MAX_NIS];
	struct weft_engine_opts result = {.flags = engine->opts.flags,
	                                  .nids = nids,
	                                  .routes = topology->routes,
	                                  .route_count = topology->route_count,
	                                  .peers = configured->peers,
	                                  .peer_count = configured->count};

	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (topology->nis[i]->listens)
			nids[result.nid_count++] = topology->nis[i]->self.nid;
	return config_check_fit(&result, error);
}

static int edit(struct weft_engine *engine, const struct weft_change *change,
                struct topology *topology, struct configured_peers *configured,
                struct weft_error *error)
{
	int status =
		configured_peers_edit(&control_of(engine)->configured, change, configured, error);

	if (!status && change->nid_count && !engine->listens)
		status = FAIL(error, -EINVAL,
		              "this process only initiates, so it has no NIDs to change; start it "
		              "with one");
	if (!status)
		status = topology_edit_routes(topology, change, error);
	if (!status)
		status = change->flags & WEFT_CHANGE_DELETE
		                 ? topology_remove_nets(topology, change, error)
		                 : add_nets(engine, topology, change, error);
	return status ? status : check_result(engine, topology, configured, error);
}

int change_apply(struct weft_engine *engine, const struct weft_change *change,
                 struct weft_error *error)
{
	struct topology topology = engine->topology;
	struct configured_peers configured = {0};
	int status = change_check_ready(engine, error);

	if (status)
		return status;
	status = edit(engine, change, &topology, &configured, error);
	if (!status)
		status = make_peer_updates(control_of(engine), &configured, change, error);
	if (status) {
		/*
		 * Close any NIs that were just opened. They have accepted nothing, as this thread
		 * has not polled.
		 */
		nis_close_unused(engine);
		free(configured.peers);
		return status;
	}
	free(control_of(engine)->configured.peers);
	control_of(engine)->configured = configured;
	topology.sequence += topology.ni_count != engine->topology.ni_count;
	change_begin(engine, &topology);
	return 0;
}

int change_set_up(struct weft_engine *engine, struct weft_error *error)
{
	const struct weft_change peers = {.flags = WEFT_CHANGE_IF_NEEDED,
	                                  .peers = engine->opts.peers,
	                                  .peer_count = engine->opts.peer_count};
	struct configured_peers *configured = &control_of(engine)->configured;
	int status =
		configured_peers_edit(&(struct configured_peers){0}, &peers, configured, error);

	for (uint32_t i = 0; i < engine->worker_count && !status; i++) {
		follow_first_topology(engine->workers[i]);
		for (uint32_t j = 0; j < configured->count && !status; j++) {
			const struct peer_update update =
				peer_update_from_config(&configured->peers[j], PEER_CONFIGURED);

			if (!peer_apply_update(engine->workers[i], &update))
				status = FAIL(error, -ENOMEM, "out of memory; free some");
		}
	}
	return status;
}

struct change_request {
	struct weft_change change;
	struct weft_error *error;
};

static int apply_request(struct weft_engine *engine, void *arg)
{
	const struct change_request *change_request = arg;

	return change_apply(engine, &change_request->change, change_request->error);
}

int weft_engine_change(struct weft_engine *engine, const struct weft_change *given,
                       struct weft_error *error)
{
	struct change_request change_request = {.error = error};
	const struct weft_change *change = &change_request.change;
	int status = SIZED_READ(&change_request.change, given);

	if (status || change->reserved)
		return FAIL(
			error, status ? status : -E2BIG,
			"the change has a wrong size, or fields of a newer release; set its size, "
			"or upgrade libweft");
	if ((change->flags & ~(WEFT_CHANGE_DELETE | WEFT_CHANGE_IF_NEEDED)) ||
	    (change->nid_count && !change->nids) || (change->route_count && !change->routes) ||
	    (change->peer_count && !change->peers))
		return FAIL(
			error, -EINVAL,
			"the change has an unknown flag, or a count without its list; correct it");
	if (change->nid_count > WEFT_MAX_NIDS || change->route_count > WEFT_MAX_ROUTES ||
	    change->peer_count > WEFT_MAX_PEERS)
		return FAIL(error, -ENOSPC,
		            "the change is too long; give at most %u NIDs, %u routes "
		            "and %u peers",
		            WEFT_MAX_NIDS, WEFT_MAX_ROUTES, WEFT_MAX_PEERS);
	status = options_check_reserved(change->routes, change->route_count, change->peers,
	                                change->peer_count, error);
	return status ? status : control_call(engine, apply_request, &change_request);
}
