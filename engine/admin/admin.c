/*
 * The table of admin commands, and their execution on the control thread. Requests that need the
 * workers are queued, and use the one snapshot in turn.
 */
#include "engine/admin/admin.h"

#include <ctype.h>
#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/admin/request.h"
#include "engine/control/control.h"

#define CHANGE_TIMEOUT_MS (CHANGE_GRACE_MS + SNAPSHOT_TIMEOUT_MS)
/* Fewer than the socket has clients, so that a stuck application blocks no other command. */
#define MAX_AT_HOST 8U

struct admin {
	struct engine_service service;
	struct snapshot snapshot;
	struct list queued;   /* requests that need a snapshot; the first is using it */
	struct list changing; /* requests whose change is in progress or waits for another */
	struct list at_host;  /* requests that the application has yet to answer */
	uint64_t last_host_id;
	struct admin_socket *socket;
	bool closed;
};

static const struct engine_service_ops admin_ops;

static struct admin *admin_of(const struct weft_engine *engine)
{
	return CONTAINER_OF(engine_service_find(engine, &admin_ops), struct admin, service);
}

static const struct weft_error stopping = {"the engine is stopping; start it again"};

static int add_or_delete(struct admin_request *request, struct weft_error *error)
{
	const struct weft_change change = {.flags =
	                                           request->command->change_flags |
	                                           (request->if_needed ? WEFT_CHANGE_IF_NEEDED : 0),
	                                   .nids = request->nids,
	                                   .routes = request->routes,
	                                   .peers = request->peers,
	                                   .nid_count = request->nid_count,
	                                   .route_count = request->route_count,
	                                   .peer_count = request->peer_count};

	return change_apply(request->engine, &change, error);
}

static int add_fault(struct admin_request *request, struct weft_error *error)
{
	const int id = fault_add(request->engine, &request->rule, error);

	request->added_fault_id = (uint32_t)MAX_OF(id, 0);
	return MIN_OF(id, 0);
}

static int delete_fault(struct admin_request *request, struct weft_error *error)
{
	return fault_delete(request->engine, request->fault_id, error);
}

static int reset(struct admin_request *request, struct weft_error *error)
{
	struct weft_engine *engine = request->engine;

	if (weft_net_reset(engine, request->nids[0]) != 0)
		return FAIL(error, -ENODEV, "%s is not a NID of this engine; see weftctl net show",
		            NID_TEXT(request->nids[0]));
	nis_reset(engine);
	/* Apply an empty change, so that the response waits for the workers to do the reset. */
	return change_apply(engine, &(struct weft_change){0}, error);
}

const struct admin_command admin_commands[] = {
	{"engine", .report = report_engine},
	{"nets", .report = report_nets},
	{"routes", .topics = TOPIC_ROUTES, .report = report_routes},
	{"peers", .topics = TOPIC_PEERS, .report = report_peers},
	{"stats", .topics = TOPIC_STATS, .report = report_stats},
	{"metrics", .topics = TOPIC_STATS | TOPIC_PEERS, .report = report_metrics},
	{"ops", .topics = TOPIC_OPS, .report = report_ops},
	{"export", .report = report_export},
	{"faults", .report = report_faults},
	{"add", .apply = add_or_delete},
	{"delete", .apply = add_or_delete, .change_flags = WEFT_CHANGE_DELETE},
	{"add fault", .apply = add_fault},
	{"delete fault", .apply = delete_fault},
	{"reset", .apply = reset},
	{"host", .is_for_host = true},
	{0},
};

/* An error may quote part of a request and cut a UTF-8 character, so keep printable ASCII only. */
json_t *admin_error_response(const struct weft_error *error)
{
	struct weft_error plain = *error;

	for (char *c = plain.text; *c; c++)
		if (!isascii(*c) || iscntrl(*c))
			*c = '?';
	return json_pack("{ss}", "error", plain.text);
}

static void finish(struct admin_request *request, json_t *response)
{
	list_remove(&request->link);
	timer_stop(&request->deadline);
	request->done(request, response);
}

static void succeed(struct admin_request *request, json_t *answer, uint64_t silent)
{
	json_t *workers = json_array();

	for (; silent; silent &= silent - 1)
		workers = with_item(workers, json_integer(__builtin_ctzll(silent)));
	finish(request, json_pack("{so so}", "answer", answer, "silent", workers));
}

static void report(struct admin_request *request, uint64_t silent)
{
	struct snapshot *snapshot = &admin_of(request->engine)->snapshot;
	json_t *answer;

	snapshot->verbose = request->verbose;
	answer = request->command->report(snapshot);
	if (json_object_get(answer, "error"))
		finish(request, answer);
	else
		succeed(request, answer, silent);
}

/* ---- Changes ---- */

static void apply_if_idle(struct admin_request *request)
{
	struct weft_error error;

	if (control_of(request->engine)->change.stage != CHANGE_NONE)
		return;
	if (request->command->apply(request, &error) == 0)
		request->applied = true;
	else
		finish(request, admin_error_response(&error));
}

static void on_change_done(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	list_for_each (node, &admin->changing) {
		struct admin_request *request = CONTAINER_OF(node, struct admin_request, link);

		if (request->applied)
			succeed(request,
			        request->added_fault_id ? json_integer(request->added_fault_id)
			                                : json_null(),
			        0);
		else
			apply_if_idle(request);
	}
}

static void on_change_timeout(struct timer *timer)
{
	struct admin_request *request = CONTAINER_OF(timer, struct admin_request, deadline);
	struct weft_error error;

	if (request->applied)
		error_set(
			&error,
			"the change is made, but worker %d has not applied it yet; check that the program polls that worker",
			__builtin_ctzll(control_of(request->engine)->change.awaited));
	else
		(void)change_check_ready(request->engine, &error);
	finish(request, admin_error_response(&error));
}

static void begin_change(struct admin_request *request, uint64_t silent)
{
	struct weft_engine *engine = request->engine;
	struct weft_error error;

	if (silent) {
		error_set(
			&error,
			"worker %d has not been polled for %u s, so nothing was changed; check that the program polls that worker",
			__builtin_ctzll(silent), SNAPSHOT_TIMEOUT_MS / 1000);
		finish(request, admin_error_response(&error));
		return;
	}
	list_remove(&request->link);
	list_append(&admin_of(engine)->changing, &request->link);
	reactor_start_timer(&engine->control, &request->deadline, CHANGE_TIMEOUT_MS);
	apply_if_idle(request);
}

/* ---- Commands for the application ---- */

static void pass_to_host(struct admin *admin, struct admin_request *request)
{
	const struct weft_host_opts *given = request->engine->given.host;
	struct weft_host_opts host;
	uint32_t waiting = 0;

	list_for_each (node, &admin->at_host)
		waiting++;
	if (waiting == MAX_AT_HOST) {
		finish(request,
		       admin_error_response(&(struct weft_error){
			       "too many earlier commands wait for this engine's program; check its storage, and try again"}));
		return;
	}
	if (!given || SIZED_READ(&host, given) != 0 || !host.on_command) {
		finish(request,
		       admin_error_response(&(struct weft_error){
			       "this engine's program does not take that command; choose a weftd with --engine"}));
		return;
	}
	request->host_id = ++admin->last_host_id;
	list_append(&admin->at_host, &request->link);
	host.on_command(request->host_id, request->text ? request->text : "", host.command_arg);
}

struct host_answer {
	uint64_t id;
	int status;
	const char *text;
};

static int answer_for_host(struct weft_engine *engine, void *arg)
{
	const struct host_answer *answer = arg;
	struct weft_error error;

	if (!engine_service_find(engine, &admin_ops))
		return -ENOENT;
	list_for_each (node, &admin_of(engine)->at_host) {
		struct admin_request *request = CONTAINER_OF(node, struct admin_request, link);

		if (request->host_id != answer->id)
			continue;
		error_set(&error, "%s", answer->text);
		if (answer->status)
			finish(request, admin_error_response(&error));
		else
			succeed(request, json_string(answer->text), 0);
		return 0;
	}
	return -ENOENT;
}

int weft_host_answer(struct weft_engine *engine, uint64_t id, int status, const char *text)
{
	return control_call(engine, answer_for_host,
	                    &(struct host_answer){id, status, text ? text : ""});
}

static int replace_host(struct weft_engine *engine, void *arg)
{
	engine->opts.host = engine->given.host = *(const struct weft_host_opts **)arg;
	return 0;
}

void weft_host_replace(struct weft_engine *engine, const struct weft_host_opts *host)
{
	(void)control_call(engine, replace_host, &host);
}

/* ---- Snapshots ---- */

static struct admin_request *first_queued(struct admin *admin)
{
	return LIST_FIRST_OF(&admin->queued, struct admin_request, link);
}

static void on_snapshot_done(struct snapshot *snapshot)
{
	struct admin *admin = CONTAINER_OF(snapshot, struct admin, snapshot);
	struct admin_request *request = first_queued(admin);

	if (snapshot->out_of_memory)
		finish(request, NULL);
	else if (request->command->apply)
		begin_change(request, snapshot->missing);
	else
		report(request, snapshot->missing);
	snapshot_end(snapshot);
	if (!list_empty(&admin->queued))
		snapshot_begin(snapshot, first_queued(admin)->command->topics);
}

void admin_submit(struct weft_engine *engine, struct admin_request *request, admin_done_fn *done)
{
	struct admin *admin = admin_of(engine);

	request->engine = engine;
	request->done = done;
	list_init(&request->link);
	timer_init(&request->deadline, on_change_timeout);
	if (admin->closed) {
		finish(request, admin_error_response(&stopping));
		return;
	}
	if (request->command->is_for_host) {
		pass_to_host(admin, request);
		return;
	}
	if (!request->command->topics && !request->command->apply) {
		report(request, 0);
		return;
	}
	/* A change takes an empty snapshot first, to check that every worker is being polled. */
	list_append(&admin->queued, &request->link);
	if (first_queued(admin) == request)
		snapshot_begin(&admin->snapshot, request->command->topics);
}

/* ---- Start and shutdown ---- */

int admin_open(struct weft_engine *engine, struct weft_error *error)
{
	struct admin *admin = calloc(1, sizeof(*admin));

	if (!admin)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	engine_service_add(engine, &admin->service, &admin_ops);
	list_init(&admin->queued);
	list_init(&admin->changing);
	list_init(&admin->at_host);
	snapshot_init(&admin->snapshot, engine, on_snapshot_done);
	return engine->environment.simulated_ns ? 0 : socket_open(engine, &admin->socket, error);
}

static void refuse_all(struct list *requests)
{
	list_for_each (node, requests)
		finish(CONTAINER_OF(node, struct admin_request, link),
		       admin_error_response(&stopping));
}

static int stop_serving(struct weft_engine *engine, void *arg)
{
	struct admin *admin = admin_of(engine);

	(void)arg;
	admin->closed = true;
	snapshot_end(&admin->snapshot);
	refuse_all(&admin->queued);
	refuse_all(&admin->changing);
	refuse_all(&admin->at_host);
	socket_close(admin->socket);
	admin->socket = NULL;
	return 0;
}

static void admin_close(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	/*
	 * Fail the open requests first: telemetry_remove() waits for one that may need a worker
	 * which is no longer polled.
	 */
	(void)control_call(admin->snapshot.engine, stop_serving, NULL);
	telemetry_remove(admin->snapshot.engine);
}

static void admin_free(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	(void)stop_serving(admin->snapshot.engine, NULL);
	snapshot_fini(&admin->snapshot);
	free(admin);
}

static const struct engine_service_ops admin_ops = {
	.change_done = on_change_done,
	.close = admin_close,
	.free = admin_free,
};
