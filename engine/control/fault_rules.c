/* Adding and deleting fault rules. Each is a change of the topology, which workers then adopt. */
#include <errno.h>

#include "engine/control/control.h"

int fault_add(struct weft_engine *engine, const struct fault_rule *rule, struct weft_error *error)
{
	const int status = change_check_ready(engine, error);
	struct topology topology = engine->topology;
	struct fault *fault = control_of(engine)->faults;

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
	while (topology_has_fault(&topology, fault))
		fault++;
	fault->rule = *rule;
	fault->id = ++control_of(engine)->last_fault_id;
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
