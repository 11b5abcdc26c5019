#include "engine/admin/telemetry.h"

#include <stdio.h>
#include <stdlib.h>

#include <rte_telemetry.h>

#include "engine/admin/task.h"
#include "engine/control/control.h"

#define MAX_ENGINES 64U

/* DPDK cannot take a command back, so these outlive every engine. An engine's id is its place. */
static pthread_mutex_t engines_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_engine *engines[MAX_ENGINES];

struct question {
	struct task task;
	json_t *outcome;
	sem_t answered;
};

static void on_answer(struct task *task, json_t *outcome)
{
	struct question *question = CONTAINER_OF(task, struct question, task);

	question->outcome = outcome;
	sem_post(&question->answered);
}

static int submit(struct weft_engine *engine, void *task)
{
	task_submit(engine, task);
	return 0;
}

/* UINT32_MAX if it is none. It ends at a comma. */
static uint32_t number_at(const char *text)
{
	const size_t digits = strspn(text, "0123456789");

	return digits && digits < 10 && strchr(",", text[digits])
	               ? (uint32_t)strtoul(text, NULL, 10)
	               : UINT32_MAX;
}

/* Without @p id, of the first engine. The caller frees the answer, which may be NULL. */
static json_t *ask(const char *id, enum ask what)
{
	struct question question = {
		.task = {.request = {.ask = what, .verbose = true}, .done = on_answer}};
	uint32_t index = id ? number_at(id) : 0;
	json_t *answer;

	(void)sem_init(&question.answered, 0, 0);
	pthread_mutex_lock(&engines_lock);
	while (!id && index < MAX_ENGINES && !engines[index])
		index++;
	if (index < MAX_ENGINES && engines[index]) {
		(void)control_call(engines[index], submit, &question.task);
		while (sem_wait(&question.answered) != 0)
			continue;
	}
	pthread_mutex_unlock(&engines_lock);
	sem_destroy(&question.answered);
	answer = json_incref(json_object_get(question.outcome, "answer"));
	json_decref(question.outcome);
	return answer;
}

static const char *after_comma(const char *params)
{
	const char *comma = strchr(params, ',');

	return comma ? comma + 1 : NULL;
}

/* DPDK answers null for what is negative. */
static int give_counters(json_t *object, struct rte_tel_data *data)
{
	const char *name;
	const json_t *value;

	if (!object)
		return -1;
	rte_tel_data_start_dict(data);
	json_object_foreach(object, name, value)
	{
		const json_int_t number = json_is_true(value) ? 1 : json_integer_value(value);

		if (number < 0)
			rte_tel_data_add_dict_int(data, name, (int)number);
		else if (!json_is_array(value))
			rte_tel_data_add_dict_u64(data, name, (uint64_t)number);
	}
	return 0;
}

static int give_engines(const char *command, const char *params, struct rte_tel_data *data)
{
	(void)command;
	(void)params;
	rte_tel_data_start_array(data, RTE_TEL_INT_VAL);
	pthread_mutex_lock(&engines_lock);
	for (uint32_t i = 0; i < MAX_ENGINES; i++)
		if (engines[i])
			rte_tel_data_add_array_int(data, (int)i);
	pthread_mutex_unlock(&engines_lock);
	return 0;
}

static int give_stats(const char *command, const char *params, struct rte_tel_data *data)
{
	json_t *stats = ask(params, ASK_STATS);
	const int status = give_counters(stats, data);

	(void)command;
	if (!status)
		rte_tel_data_add_dict_u64(data, "workers",
		                          json_array_size(json_object_get(stats, "workers")));
	json_decref(stats);
	return status;
}

static int give_worker(const char *command, const char *params, struct rte_tel_data *data)
{
	json_t *stats = params ? ask(after_comma(params), ASK_STATS) : NULL;
	const int status = stats ? give_counters(json_array_get(json_object_get(stats, "workers"),
	                                                        number_at(params)),
	                                         data)
	                         : -1;

	(void)command;
	json_decref(stats);
	return status;
}

static const char *name_of(const json_t *peer)
{
	return json_string_value(json_object_get(peer, "primary nid"));
}

static int give_peers(const char *command, const char *params, struct rte_tel_data *data)
{
	json_t *peers = ask(params, ASK_PEERS);

	(void)command;
	if (!peers)
		return -1;
	rte_tel_data_start_array(data, RTE_TEL_STRING_VAL);
	for (size_t i = 0; i < json_array_size(peers); i++)
		rte_tel_data_add_array_string(data, name_of(json_array_get(peers, i)));
	json_decref(peers);
	return 0;
}

static int give_peer(const char *command, const char *params, struct rte_tel_data *data)
{
	json_t *peers = params ? ask(after_comma(params), ASK_PEERS) : NULL;
	int status = -1;

	(void)command;
	for (size_t i = 0; peers && i < json_array_size(peers) && status; i++) {
		const json_t *peer = json_array_get(peers, i);
		const size_t length = strcspn(params, ",");

		if (strlen(name_of(peer)) == length && strncmp(name_of(peer), params, length) == 0)
			status = give_counters(json_object_get(peer, "statistics"), data);
	}
	json_decref(peers);
	return status;
}

static int give_nis(const char *command, const char *params, struct rte_tel_data *data)
{
	json_t *nets = ask(params, ASK_NETS);

	(void)command;
	if (!nets)
		return -1;
	rte_tel_data_start_array(data, RTE_TEL_STRING_VAL);
	for (size_t i = 0; i < json_array_size(nets); i++) {
		const json_t *nis = json_object_get(json_array_get(nets, i), "local NI(s)");

		for (size_t j = 0; j < json_array_size(nis); j++) {
			const json_t *ni = json_array_get(nis, j);
			char text[RTE_TEL_MAX_STRING_LEN];

			/* DPDK allows no '@' or '.' in the keys of a dictionary. */
			(void)snprintf(text, sizeof(text), "%s %s",
			               json_string_value(json_object_get(ni, "nid")),
			               json_string_value(json_object_get(ni, "status")));
			rte_tel_data_add_array_string(data, text);
		}
	}
	json_decref(nets);
	return 0;
}

static void register_commands(void)
{
	rte_telemetry_register_cmd("/weft/engines", give_engines,
	                           "Returns the ids of the engines. Takes no parameters");
	rte_telemetry_register_cmd("/weft/stats", give_stats,
	                           "Returns the sums of the counters. Parameters: [engine]");
	rte_telemetry_register_cmd("/weft/worker", give_worker,
	                           "Returns a worker's counters. Parameters: index[,engine]");
	rte_telemetry_register_cmd("/weft/nis", give_nis,
	                           "Returns each local NID and its status. Parameters: [engine]");
	rte_telemetry_register_cmd("/weft/peers", give_peers,
	                           "Returns the names of the peers. Parameters: [engine]");
	rte_telemetry_register_cmd("/weft/peer", give_peer,
	                           "Returns a peer's counters. Parameters: name[,engine]");
}

static void replace(const struct weft_engine *former, struct weft_engine *engine)
{
	uint32_t index = 0;

	pthread_mutex_lock(&engines_lock);
	while (index < MAX_ENGINES && engines[index] != former)
		index++;
	if (index < MAX_ENGINES)
		engines[index] = engine;
	pthread_mutex_unlock(&engines_lock);
}

void telemetry_add(struct weft_engine *engine)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_commands);
	replace(NULL, engine);
}

void telemetry_remove(struct weft_engine *engine)
{
	replace(engine, NULL);
}
