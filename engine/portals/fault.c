#include "engine/portals/fault.h"

#include <errno.h>

#include "engine/peer/peer.h"

static uint64_t hits_among(const struct fault_rule *rule, uint64_t matched)
{
	return rule->most ? MIN_OF(matched / rule->rate, rule->most) : matched / rule->rate;
}

uint64_t fault_hits(const struct fault *fault)
{
	return hits_among(&fault->rule, fault->matched);
}

static bool comes_from(const struct rx *rx, struct weft_nid nid)
{
	const struct weft_process source = rx_source(rx);

	return source.nid.value == nid.value ||
	       peer_primary(rx->conn->worker, source, 0).nid.value == nid.value;
}

static bool matches(const struct fault_rule *rule, const struct rx *rx)
{
	const struct lnet_header *header = &rx->xfer.header;

	return (rule->type == FAULT_ANY || rule->type == header->type) &&
	       (rule->portal == FAULT_ANY ||
	        (!lnet_is_answer(header) && rule->portal == header->portal)) &&
	       (!rule->destination.value ||
	        rule->destination.value == rx->conn->worker_ni->ni->self.nid.value) &&
	       (!rule->source.value || comes_from(rx, rule->source));
}

static void end_delay(struct timer *timer)
{
	struct rx *rx = CONTAINER_OF(timer, struct rx, timer);

	timer_stop(timer);
	list_remove(&rx->link);
	rx->conn->worker->portals->delayed_count--;
	dispatch_admitted(rx_init(&rx->xfer));
}

void faults_release(const struct conn *conn)
{
	list_for_each (node, &conn->worker->portals->delayed) {
		struct rx *rx = CONTAINER_OF(node, struct rx, link);

		if (rx->conn == conn)
			end_delay(&rx->timer);
	}
}

void faults_follow(struct weft_worker *worker)
{
	worker->has_faults = worker->topology.fault_count;
	list_for_each (node, &worker->portals->delayed) {
		struct rx *rx = CONTAINER_OF(node, struct rx, link);

		if (!topology_has_fault(&worker->topology, rx->delayed_by))
			end_delay(&rx->timer);
	}
}

static void apply_rule(const struct fault *fault, struct rx *rx)
{
	const struct fault_rule *rule = &fault->rule;
	struct weft_worker *worker = rx->conn->worker;

	if (rule->action == FAULT_DELAY) {
		list_append(&worker->portals->delayed, &rx->link);
		worker->portals->delayed_count++;
		rx->delayed_by = fault;
		timer_init(&rx->timer, end_delay);
		reactor_start_timer(&worker->reactor, &rx->timer, rule->delay_ms);
		return;
	}
	if (rule->action == FAULT_DISCONNECT)
		link_close(&rx->conn->link, -ECONNRESET);
	worker->stats.dropped++;
	rx_discard(worker, rx);
}

COLD bool faults_take(struct rx *rx)
{
	const struct topology *topology = &rx->conn->worker->topology;

	for (uint32_t i = 0; i < topology->fault_count; i++) {
		struct fault *fault = topology->faults[i];
		uint64_t earlier;

		if (!matches(&fault->rule, rx))
			continue;
		earlier = atomic_fetch_add_explicit(&fault->matched, 1, memory_order_relaxed);
		if (hits_among(&fault->rule, earlier + 1) > hits_among(&fault->rule, earlier)) {
			apply_rule(fault, rx);
			return true;
		}
	}
	return false;
}
