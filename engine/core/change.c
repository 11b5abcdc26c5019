#include "engine/core/change.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/admin/admin.h"
#include "engine/config/check.h"
#include "engine/core/identity.h"
#include "engine/core/options.h"
#include "engine/core/sized.h"

static void begin_stage(struct weft_engine *engine, enum change_stage stage)
{
	engine->change.stage = stage;
	engine->change.awaited = (UINT64_C(1) << engine->worker_count) - 1;
	for (uint32_t i = 0; i < engine->worker_count; i++)
		reactor_send(&engine->control, i, &engine->workers[i]->follower.msg, follow_change);
}

void change_on_followed(struct thread_msg *msg, struct reactor *here)
{
	const struct weft_worker *worker = CONTAINER_OF(msg, struct weft_worker, follower.msg);
	struct weft_engine *engine = worker->engine;
	struct change *change = &engine->change;

	(void)here;
	change->awaited &= ~(UINT64_C(1) << worker->index);
	if (change->awaited)
		return;
	if (change->stage != CHANGE_ANNOUNCE) {
		begin_stage(engine, change->stage + 1);
		return;
	}
	nets_close_unused(engine);
	free(change->news);
	change->news = NULL;
	change->news_count = 0;
	change->stage = CHANGE_NONE;
	engine->tickets--;
	admin_changed(engine);
}

int change_check_ready(const struct weft_engine *engine, struct weft_error *error)
{
	if (engine->phase != ENGINE_RUNNING)
		return FAIL(error, -ESHUTDOWN, "the engine is stopping; change its configuration");
	if (engine->change.stage != CHANGE_NONE)
		return FAIL(error, -EBUSY,
		            "worker %d has yet to follow the last change; see that it is polled, "
		            "and try again",
		            __builtin_ctzll(engine->change.awaited));
	return 0;
}

static void retire(struct iface *iface)
{
	net_stop_listening(iface);
	/* What is in flight on it could not finish otherwise. */
	iface->changes += atomic_exchange(&iface->paused, false);
}

void change_begin(struct weft_engine *engine, const struct topology *topology)
{
	const struct topology before = engine->topology;

	pthread_mutex_lock(&engine->topology_lock);
	engine->topology = *topology;
	pthread_mutex_unlock(&engine->topology_lock);
	for (uint32_t i = 0; i < before.iface_count; i++)
		if (!topology_has(topology, before.ifaces[i]))
			retire(before.ifaces[i]);
	ni_monitor_refresh(engine);
	engine->change.topology = *topology;
	engine->tickets++;
	begin_stage(engine, CHANGE_ADOPT);
}

/* What has become of each peer that the change names. */
static struct news *write_news(const struct roster *before, const struct roster *after,
                               const struct weft_change *change, uint32_t *count)
{
	struct news *all = calloc(change->peer_count + 1, sizeof(*all));

	*count = 0;
	for (uint32_t i = 0; all && i < change->peer_count; i++) {
		const struct weft_peer *was = roster_find(before, change->peers[i].nids[0]);
		const struct weft_peer *is = roster_find(after, change->peers[i].nids[0]);

		if (is && (!was || memcmp(was, is, sizeof(*is)) != 0))
			all[(*count)++] = identity_news_of(is, NEWS_CONFIGURED);
		else if (was && !is)
			all[(*count)++] = identity_news_of(was, NEWS_UNCONFIGURED);
	}
	return all;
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
			status = net_add(engine, topology, nid, error);
		else if (!(change->flags & WEFT_CHANGE_IF_NEEDED))
			status =
				FAIL(error, -EEXIST, "%s is a NID of this engine already; leave it",
			             NID_TEXT(nid));
	}
	return status;
}

static int check_result(const struct weft_engine *engine, const struct topology *topology,
                        const struct roster *roster, struct weft_error *error)
{
	struct weft_nid nids[MAX_IFACES];
	struct weft_engine_opts result = {.flags = engine->opts.flags,
	                                  .nids = nids,
	                                  .routes = topology->routes,
	                                  .route_count = topology->route_count,
	                                  .peers = roster->peers,
	                                  .peer_count = roster->count};

	for (uint32_t i = 0; i < topology->iface_count; i++)
		if (topology->ifaces[i]->listens)
			nids[result.nid_count++] = topology->ifaces[i]->self.nid;
	return config_check_fit(&result, error);
}

static int edit(struct weft_engine *engine, const struct weft_change *change,
                struct topology *topology, struct roster *roster, struct weft_error *error)
{
	int status = roster_edit(&engine->roster, change, roster, error);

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
	return status ? status : check_result(engine, topology, roster, error);
}

int change_apply(struct weft_engine *engine, const struct weft_change *change,
                 struct weft_error *error)
{
	struct topology topology = engine->topology;
	struct roster roster = {0};
	int status = change_check_ready(engine, error);

	if (status)
		return status;
	status = edit(engine, change, &topology, &roster, error);
	if (!status)
		engine->change.news =
			write_news(&engine->roster, &roster, change, &engine->change.news_count);
	if (!status && !engine->change.news)
		status = FAIL(error, -ENOMEM, "out of memory; free some");
	if (status) {
		/* This thread has not slept since they were opened, so they have told nobody. */
		nets_close_unused(engine);
		free(roster.peers);
		return status;
	}
	free(engine->roster.peers);
	engine->roster = roster;
	topology.sequence += topology.iface_count != engine->topology.iface_count;
	change_begin(engine, &topology);
	return 0;
}

int change_set_up(struct weft_engine *engine, struct weft_error *error)
{
	const struct weft_change peers = {.flags = WEFT_CHANGE_IF_NEEDED,
	                                  .peers = engine->opts.peers,
	                                  .peer_count = engine->opts.peer_count};
	int status = roster_edit(&(struct roster){0}, &peers, &engine->roster, error);

	for (uint32_t i = 0; i < engine->worker_count && !status; i++) {
		struct weft_worker *worker = engine->workers[i];

		follow_first_topology(worker);
		for (uint32_t j = 0; j < engine->roster.count && !status; j++) {
			const struct news news =
				identity_news_of(&engine->roster.peers[j], NEWS_CONFIGURED);

			if (!identity_install(worker, &news))
				status = FAIL(error, -ENOMEM, "out of memory; free some");
		}
	}
	return status;
}

struct order {
	struct weft_change change;
	struct weft_error *error;
};

static int carry_out(struct weft_engine *engine, void *arg)
{
	const struct order *order = arg;

	return change_apply(engine, &order->change, order->error);
}

int weft_engine_change(struct weft_engine *engine, const struct weft_change *given,
                       struct weft_error *error)
{
	struct order order = {.error = error};
	const struct weft_change *change = &order.change;
	int status = SIZED_READ(&order.change, given);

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
	return status ? status : control_call(engine, carry_out, &order);
}
