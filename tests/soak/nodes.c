/* Starts and stops the soak test's nodes and their services, and injects faults into them. */
#include "tests/soak/transfers.h"

static const struct soak_service *const services[] = {&rpcrdma_service, &block_service};

#define EACH_SERVICE(call)                                                                         \
	for (size_t each = 0; each < ARRAY_SIZE(services); each++)                                 \
	services[each]->call

static void start(uint32_t number)
{
	/*
	 * Fail at most 1% of the engine's many start-up allocations, and none of the services',
	 * which do not retry.
	 */
	const uint32_t failing = allocations_fail(should_inject(INJECT_NO_MEMORY, 30));
	struct node *node = node_start(number, layout_config(number));

	allocations_fail(0);
	assert_int_equal(weft_portal_set_lazy(node->engine, LAZY_PORTAL, true), 0);
	EACH_SERVICE(started(node));
	allocations_fail(failing);
}

static uint32_t interfaces_of(const struct node *node)
{
	return MAX_OF(node->nid_count, 1U);
}

static struct weft_nid interface_of(const struct node *node, uint32_t index)
{
	return index ? node->nids[index] : node->self.nid;
}

static struct weft_nid any_interface(const struct node *node)
{
	return interface_of(node, below(interfaces_of(node)));
}

static void release_wires(const struct node *node)
{
	for (uint32_t i = 0; i < interfaces_of(node); i++)
		wire_hold(interface_of(node, i), 0);
}

static void stop(struct node *node, bool killed)
{
	release_wires(node);
	node->stopping = true;
	EACH_SERVICE(stopping(node, killed));
	if (killed)
		node_kill(node);
	else
		node_stop(node, below(5));
	EACH_SERVICE(stopped(node));
}

static void heal_node(uint32_t number)
{
	struct node *node = &world.nodes[number];

	if (!node->engine)
		start(number);
	for (uint32_t i = 0; i < interfaces_of(node); i++)
		assert_int_equal(weft_net_resume(node->engine, interface_of(node, i)), 0);
	node->frozen = false;
	memset(node->links, 0, sizeof(node->links));
	node_set_link(node, node->self.nid, LINK_IS_UP);
	release_wires(node);
}

/* Freeze the node's software, its NIC, or both. */
static void freeze(struct node *node)
{
	const uint32_t holds = below(16);

	node->frozen = holds == 0 || chance(40);
	if (chance(30))
		node_set_link(node, any_interface(node), LINK_HAS_NO_CARRIER);
	else
		wire_hold(any_interface(node), holds);
}

static void disturb_ni(const struct node *node)
{
	const struct weft_nid nid = any_interface(node);

	assert_int_equal((chance(50) ? weft_net_reset : weft_net_quiesce)(node->engine, nid), 0);
}

void nodes_cause_a_fault(void)
{
	struct node *node = &world.nodes[1 + below(soak.nodes)];

	if (chance(2 * soak.nodes))
		heal_node(1 + below(soak.nodes));
	if (!node_runs(node))
		return;
	if (should_inject(INJECT_BREAKS, 3))
		wire_break(any_interface(node), 40);
	else if (should_inject(INJECT_FREEZES, 2))
		freeze(node);
	else if (should_inject(INJECT_RESETS, 2))
		disturb_ni(node);
	else if (should_inject(INJECT_CHANGES, 6))
		layout_change(node);
	else if (should_inject(INJECT_RESTARTS, 1))
		stop(node, chance(50));
}

void nodes_open(void)
{
	EACH_SERVICE(open());
	/*
	 * Start the routers first, so that in a run without faults the first connection attempt
	 * succeeds.
	 */
	for (uint32_t number = soak.nodes; number > 0; number--)
		start(number);
}

void nodes_act(void)
{
	EACH_SERVICE(act());
}

void nodes_heal(void)
{
	for (uint32_t number = 1; number <= soak.nodes; number++)
		heal_node(number);
}

void nodes_finish(void)
{
	EACH_SERVICE(finish());
}

void nodes_set_lazy(bool lazy)
{
	for (uint32_t number = 1; number <= soak.nodes; number++)
		assert_int_equal(
			weft_portal_set_lazy(world.nodes[number].engine, LAZY_PORTAL, lazy), 0);
}

void nodes_close(void)
{
	for (uint32_t number = 1; number <= soak.nodes; number++)
		stop(&world.nodes[number], false);
	EACH_SERVICE(close());
}
