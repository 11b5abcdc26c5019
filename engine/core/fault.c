#include "engine/core/fault.h"

#include <errno.h>

#include "engine/core/arrival.h"
#include "engine/core/identity.h"

static bool is_listed(const struct topology *topology, const struct fault *fault)
{
	for (uint32_t i = 0; i < topology->fault_count; i++)
		if (topology->faults[i] == fault)
			return true;
	return false;
}

int fault_add(struct weft_engine *engine, const struct fault_rule *rule, struct weft_error *error)
{
	const int status = change_check_ready(engine, error);
	struct topology topology = engine->topology;
	struct fault *fault = engine->faults;

	if (status)
		return status;
	if (topology.fault_count == MAX_FAULTS)
		return FAIL(error, -ENOSPC, "an engine has at most %u fault rules; delete one",
		            MAX_FAULTS);
	if (rule->destination.value && !topology_find(&topology, rule->destination))
		return FAIL(
			error, -ENOENT,
			"%s is not a NID of this engine, and rules act on what arrives; set the "
			"rule in the receiving process",
			NID_TEXT(rule->destination));
	while (is_listed(&topology, fault))
		fault++;
	fault->rule = *rule;
	fault->id = ++engine->last_fault_id;
	fault->matched = 0;
	topology.faults[topology.fault_count++] = fault;
	change_begin(engine, &topology);
	return (int)fault->id;
}

int fault_delete(struct weft_engine *engine, uint32_t id, struct weft_error *error)
{
	const int status = change_check_ready(engine, error);
	struct topology topology = engine->topology;

	if (status)
		return status;
	topology.fault_count = 0;
	for (uint32_t i = 0; i < engine->topology.fault_count && id != FAULT_ANY; i++)
		if (engine->topology.faults[i]->id != id)
			topology.faults[topology.fault_count++] = engine->topology.faults[i];
	if (id != FAULT_ANY && topology.fault_count == engine->topology.fault_count)
		return FAIL(error, -ENOENT, "there is no fault rule %u; see weftctl fault show",
		            id);
	change_begin(engine, &topology);
	return 0;
}

static uint64_t hits_among(const struct fault_rule *rule, uint64_t matched)
{
	return rule->most ? MIN_OF(matched / rule->rate, rule->most) : matched / rule->rate;
}

uint64_t fault_hits(const struct fault *fault)
{
	return hits_among(&fault->rule, fault->matched);
}

static bool comes_from(const struct arrival *arrival, struct weft_nid nid)
{
	const struct weft_process source = arrival_source(arrival);

	return source.nid.value == nid.value ||
	       identity_primary(arrival->conn->worker, source, 0).nid.value == nid.value;
}

static bool matches(const struct fault_rule *rule, const struct arrival *arrival)
{
	const struct lnet_header *header = &arrival->xfer.header;

	return (rule->type == FAULT_ANY || rule->type == header->type) &&
	       (rule->portal == FAULT_ANY ||
	        (!lnet_is_answer(header) && rule->portal == header->portal)) &&
	       (!rule->destination.value ||
	        rule->destination.value == arrival->conn->port->iface->self.nid.value) &&
	       (!rule->source.value || comes_from(arrival, rule->source));
}

static void end_delay(struct timer *timer)
{
	struct arrival *arrival = CONTAINER_OF(timer, struct arrival, timer);

	timer_stop(timer);
	list_remove(&arrival->link);
	arrival->conn->worker->delayed_count--;
	dispatch_admitted(arrival_init(&arrival->xfer));
}

void faults_release(const struct conn *conn)
{
	list_for_each (node, &conn->worker->delayed) {
		struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);

		if (arrival->conn == conn)
			end_delay(&arrival->timer);
	}
}

void faults_follow(struct weft_worker *worker)
{
	const bool has_faults = worker->topology.fault_count;

	/* It stands for an event that no message may overtake, which closes the short ways. */
	worker->queued_events += (uint32_t)has_faults - (uint32_t)worker->has_faults;
	worker->has_faults = has_faults;
	list_for_each (node, &worker->delayed) {
		struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);

		if (!is_listed(&worker->topology, arrival->delayed_by))
			end_delay(&arrival->timer);
	}
}

static void hit(const struct fault *fault, struct arrival *arrival)
{
	const struct fault_rule *rule = &fault->rule;
	struct weft_worker *worker = arrival->conn->worker;

	if (rule->action == FAULT_DELAY) {
		list_append(&worker->delayed, &arrival->link);
		worker->delayed_count++;
		arrival->delayed_by = fault;
		timer_init(&arrival->timer, end_delay);
		reactor_start_timer(&worker->reactor, &arrival->timer, rule->delay_ms);
		return;
	}
	if (rule->action == FAULT_DISCONNECT)
		link_close(&arrival->conn->link, -ECONNRESET);
	worker->stats.dropped++;
	arrival_dismiss(worker, arrival);
}

COLD bool faults_take(struct arrival *arrival)
{
	const struct topology *topology = &arrival->conn->worker->topology;

	for (uint32_t i = 0; i < topology->fault_count; i++) {
		struct fault *fault = topology->faults[i];
		uint64_t earlier;

		if (!matches(&fault->rule, arrival))
			continue;
		earlier = atomic_fetch_add_explicit(&fault->matched, 1, memory_order_relaxed);
		if (hits_among(&fault->rule, earlier + 1) > hits_among(&fault->rule, earlier)) {
			hit(fault, arrival);
			return true;
		}
	}
	return false;
}
