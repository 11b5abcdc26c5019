/* Carrying out requests. Those that need the workers take turns at one survey. */
#include "engine/admin/admin.h"

#include <ctype.h>
#include <stdlib.h>

#include "engine/admin/report.h"
#include "engine/admin/socket.h"
#include "engine/admin/task.h"
#include "engine/admin/telemetry.h"
#include "engine/control/control.h"

#define CHANGE_PATIENCE_MS (CHANGE_GRACE_MS + SURVEY_PATIENCE_MS)

struct admin {
	struct engine_service service;
	struct survey survey;
	struct list surveying; /* tasks; the first has the survey */
	struct list changing;  /* tasks; those that are not applied wait for their turn */
	struct admin_socket *socket;
	bool closed;
};

static const struct engine_service_ops admin_ops;

static struct admin *admin_of(const struct weft_engine *engine)
{
	return CONTAINER_OF(engine_service_find(engine, &admin_ops), struct admin, service);
}

static const struct weft_error stopping = {"the engine is stopping; start it again"};

typedef int apply_fn(struct task *task, struct weft_error *error);

static int apply_change(struct task *task, struct weft_error *error)
{
	const struct admin_request *request = &task->request;
	const struct weft_change change = {
		.flags = (request->ask == ASK_DELETE ? WEFT_CHANGE_DELETE : 0) |
	                 (request->if_needed ? WEFT_CHANGE_IF_NEEDED : 0),
		.nids = request->nids,
		.routes = request->routes,
		.peers = request->peers,
		.nid_count = request->nid_count,
		.route_count = request->route_count,
		.peer_count = request->peer_count};

	return change_apply(task->engine, &change, error);
}

static int add_fault(struct task *task, struct weft_error *error)
{
	const int id = fault_add(task->engine, &task->request.rule, error);

	task->fault_id = (uint32_t)MAX_OF(id, 0);
	return MIN_OF(id, 0);
}

static int delete_fault(struct task *task, struct weft_error *error)
{
	return fault_delete(task->engine, task->request.fault_id, error);
}

static int reset(struct task *task, struct weft_error *error)
{
	struct weft_engine *engine = task->engine;

	if (weft_net_reset(engine, task->request.nids[0]) != 0)
		return FAIL(error, -ENODEV, "%s is not a NID of this engine; see weftctl net show",
		            NID_TEXT(task->request.nids[0]));
	nis_reset(engine);
	/* A change that changes nothing tells when the workers have followed. */
	return change_apply(engine, &(struct weft_change){0}, error);
}

/* A change surveys too, with no topic: it must not begin unless every worker can follow. */
static const struct handler {
	uint32_t topics;
	report_fn *report;
	apply_fn *apply;
} handlers[] = {
	[ASK_ENGINE] = {.report = report_engine},
	[ASK_NETS] = {.report = report_nets},
	[ASK_ROUTES] = {.topics = TOPIC_ROUTES, .report = report_routes},
	[ASK_PEERS] = {.topics = TOPIC_PEERS, .report = report_peers},
	[ASK_STATS] = {.topics = TOPIC_STATS, .report = report_stats},
	[ASK_METRICS] = {.topics = TOPIC_STATS | TOPIC_PEERS, .report = report_metrics},
	[ASK_OPS] = {.topics = TOPIC_OPS, .report = report_ops},
	[ASK_EXPORT] = {.report = report_export},
	[ASK_FAULTS] = {.report = report_faults},
	[ASK_ADD] = {.apply = apply_change},
	[ASK_DELETE] = {.apply = apply_change},
	[ASK_ADD_FAULT] = {.apply = add_fault},
	[ASK_DELETE_FAULT] = {.apply = delete_fault},
	[ASK_RESET] = {.apply = reset},
};

/* It may quote a request, cut in the middle of a character. */
json_t *outcome_of_error(const struct weft_error *error)
{
	struct weft_error plain = *error;

	for (char *c = plain.text; *c; c++)
		if (!isascii(*c) || iscntrl(*c))
			*c = '?';
	return json_pack("{ss}", "error", plain.text);
}

static void finish(struct task *task, json_t *outcome)
{
	list_remove(&task->link);
	timer_stop(&task->deadline);
	task->done(task, outcome);
}

static void succeed(struct task *task, json_t *answer, uint64_t silent)
{
	json_t *workers = json_array();

	for (; silent; silent &= silent - 1)
		workers = with_item(workers, json_integer(__builtin_ctzll(silent)));
	finish(task, json_pack("{so so}", "answer", answer, "silent", workers));
}

static void report(struct task *task, uint64_t silent)
{
	json_t *answer = handlers[task->request.ask].report(&admin_of(task->engine)->survey,
	                                                    task->request.verbose);

	if (json_object_get(answer, "error"))
		finish(task, answer);
	else
		succeed(task, answer, silent);
}

/* ---- Changes ---- */

static void apply_if_free(struct task *task)
{
	struct weft_error error;

	if (control_of(task->engine)->change.stage != CHANGE_NONE)
		return;
	if (handlers[task->request.ask].apply(task, &error) == 0)
		task->applied = true;
	else
		finish(task, outcome_of_error(&error));
}

static void admin_changed(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	list_for_each (node, &admin->changing) {
		struct task *task = CONTAINER_OF(node, struct task, link);

		if (task->applied)
			succeed(task, task->fault_id ? json_integer(task->fault_id) : json_null(),
			        0);
		else
			apply_if_free(task);
	}
}

static void lose_patience(struct timer *timer)
{
	struct task *task = CONTAINER_OF(timer, struct task, deadline);
	struct weft_error error;

	if (task->applied)
		error_set(
			&error,
			"the change is made, but worker %d has yet to follow it; see that the program polls it",
			__builtin_ctzll(control_of(task->engine)->change.awaited));
	else
		(void)change_check_ready(task->engine, &error);
	finish(task, outcome_of_error(&error));
}

static void begin_change(struct task *task, uint64_t silent)
{
	struct weft_engine *engine = task->engine;
	struct weft_error error;

	if (silent) {
		error_set(
			&error,
			"worker %d has not been polled for %u s, so nothing was changed; see that the program polls it",
			__builtin_ctzll(silent), SURVEY_PATIENCE_MS / 1000);
		finish(task, outcome_of_error(&error));
		return;
	}
	list_remove(&task->link);
	list_append(&admin_of(engine)->changing, &task->link);
	reactor_start_timer(&engine->control, &task->deadline, CHANGE_PATIENCE_MS);
	apply_if_free(task);
}

/* ---- Surveys ---- */

static struct task *first_surveying(struct admin *admin)
{
	return LIST_FIRST_OF(&admin->surveying, struct task, link);
}

static void on_surveyed(struct survey *survey)
{
	struct admin *admin = CONTAINER_OF(survey, struct admin, survey);
	struct task *task = first_surveying(admin);

	if (survey->out_of_memory)
		finish(task, NULL);
	else if (handlers[task->request.ask].apply)
		begin_change(task, survey->missing);
	else
		report(task, survey->missing);
	survey_end(survey);
	if (!list_empty(&admin->surveying))
		survey_begin(survey, handlers[first_surveying(admin)->request.ask].topics);
}

void task_submit(struct weft_engine *engine, struct task *task)
{
	const struct handler *handler = &handlers[task->request.ask];
	struct admin *admin = admin_of(engine);

	task->engine = engine;
	task->applied = false;
	task->fault_id = 0;
	list_init(&task->link);
	timer_init(&task->deadline, lose_patience);
	if (admin->closed) {
		finish(task, outcome_of_error(&stopping));
		return;
	}
	if (!handler->topics && !handler->apply) {
		report(task, 0);
		return;
	}
	list_append(&admin->surveying, &task->link);
	if (first_surveying(admin) == task)
		survey_begin(&admin->survey, handler->topics);
}

/* ---- Life ---- */

int admin_open(struct weft_engine *engine, struct weft_error *error)
{
	struct admin *admin = calloc(1, sizeof(*admin));

	if (!admin)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	engine_service_add(engine, &admin->service, &admin_ops);
	list_init(&admin->surveying);
	list_init(&admin->changing);
	survey_init(&admin->survey, engine, on_surveyed);
	return engine->environment.simulated_ns ? 0 : socket_open(engine, &admin->socket, error);
}

void admin_publish(struct weft_engine *engine)
{
	telemetry_add(engine);
}

static void refuse_all(struct list *tasks)
{
	list_for_each (node, tasks)
		finish(CONTAINER_OF(node, struct task, link), outcome_of_error(&stopping));
}

static int close_down(struct weft_engine *engine, void *arg)
{
	struct admin *admin = admin_of(engine);

	(void)arg;
	admin->closed = true;
	survey_end(&admin->survey);
	refuse_all(&admin->surveying);
	refuse_all(&admin->changing);
	socket_close(admin->socket);
	admin->socket = NULL;
	return 0;
}

static void admin_close(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	/* First, since telemetry may be waiting for workers that nobody polls any more. */
	(void)control_call(admin->survey.engine, close_down, NULL);
	telemetry_remove(admin->survey.engine);
}

static void admin_free(struct engine_service *service)
{
	struct admin *admin = CONTAINER_OF(service, struct admin, service);

	(void)close_down(admin->survey.engine, NULL);
	survey_fini(&admin->survey);
	free(admin);
}

static const struct engine_service_ops admin_ops = {
	.change_done = admin_changed,
	.close = admin_close,
	.free = admin_free,
};
