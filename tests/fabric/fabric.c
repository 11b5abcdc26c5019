/* The simulated fabric's clock, random numbers, and the faults that a test can inject. */
#include "tests/fabric/fabric.h"

#include <stdio.h>
#include <stdlib.h>

#define START_NS (1000 * NS_PER_SECOND) /* not zero, which code may take for "never" */

void *sim_allocate_raw(size_t bytes)
{
	for (uint32_t i = 0; i < ALLOCATION_TRIES; i++) {
		void *memory = malloc(bytes + !bytes);

		if (memory)
			return memory;
	}
	abort();
}

void *sim_allocate(size_t bytes)
{
	return memset(sim_allocate_raw(bytes), 0, bytes);
}

struct sim_fabric *sim_create(uint64_t seed, sim_violation_fn *on_violation, void *arg)
{
	struct sim_fabric *fabric = sim_allocate(sizeof(*fabric));

	fabric->now_ns = START_NS;
	fabric->random.state = sim_mix(seed);
	fabric->tuning = (struct sim_tuning){.delay_ns = 20 * NS_PER_US,
	                                     .no_room_percent = 10,
	                                     .prefix_percent = 30,
	                                     .bounce_percent = 50,
	                                     .pending_percent = 50};
	list_init(&fabric->devices);
	list_init(&fabric->connections);
	fabric->on_violation = on_violation;
	fabric->violation_arg = arg;
	return fabric;
}

void sim_destroy(struct sim_fabric *fabric)
{
	if (!list_empty(&fabric->devices))
		fabric->on_violation("a device was never closed", fabric->violation_arg);
	list_for_each (node, &fabric->connections)
		sim_free_connection(CONTAINER_OF(node, struct sim_connection, link));
	free(fabric);
}

const uint64_t *sim_clock(const struct sim_fabric *fabric)
{
	return &fabric->now_ns;
}

struct sim_tuning *sim_tuning(struct sim_fabric *fabric)
{
	return &fabric->tuning;
}

uint64_t sim_soon(struct sim_fabric *fabric)
{
	const uint64_t scale = sim_chance(&fabric->random, 10) ? 8 : 1;

	return fabric->now_ns + scale * sim_below(&fabric->random, fabric->tuning.delay_ns);
}

void sim_record(struct sim_fabric *fabric, uint64_t value)
{
	fabric->trace = sim_mix(fabric->trace + fabric->now_ns) ^ value;
}

uint64_t sim_trace(const struct sim_fabric *fabric)
{
	return fabric->trace;
}

bool sim_require(const struct sim_device *device, bool kept, const char *rule)
{
	char text[160];

	if (kept)
		return true;
	(void)snprintf(text, sizeof(text), "node %u: %s", (uint8_t)device->nid.value, rule);
	device->fabric->on_violation(text, device->fabric->violation_arg);
	return false;
}

static void wake_sleepers(struct sim_device *device)
{
	list_for_each (node, &device->cqs) {
		struct sim_cq *cq = CONTAINER_OF(node, struct sim_cq, link);

		if (cq->armed && sim_has_events(cq))
			reactor_signal(cq->reactor, 0);
	}
}

void sim_advance(struct sim_fabric *fabric, uint64_t ns)
{
	fabric->now_ns += ns;
	list_for_each (node, &fabric->connections)
		sim_run_connection(CONTAINER_OF(node, struct sim_connection, link));
	list_for_each (node, &fabric->devices)
		wake_sleepers(CONTAINER_OF(node, struct sim_device, link));
}

/* Prefer a live node to a killed one, and a listener to an initiator. */
struct sim_device *sim_find_device(struct sim_fabric *fabric, struct weft_nid nid)
{
	struct sim_device *found = NULL;

	list_for_each (node, &fabric->devices) {
		struct sim_device *device = CONTAINER_OF(node, struct sim_device, link);

		if (device->nid.value == nid.value && (!found || found->killed || device->listens))
			found = device;
	}
	return found;
}

void sim_shorten_writes(struct sim_fabric *fabric, struct weft_nid nid, uint32_t bytes)
{
	sim_find_device(fabric, nid)->write_limit = bytes;
}

void sim_hold(struct sim_fabric *fabric, struct weft_nid nid, uint32_t holds)
{
	sim_find_device(fabric, nid)->holds = holds;
}

uint32_t sim_break(struct sim_fabric *fabric, struct weft_nid nid, uint32_t percent)
{
	uint32_t broken = 0;

	list_for_each (cq, &sim_find_device(fabric, nid)->cqs) {
		list_for_each (node, &CONTAINER_OF(cq, struct sim_cq, link)->qps) {
			struct sim_qp *qp = CONTAINER_OF(node, struct sim_qp, link);

			if (!qp->connection->cut && sim_chance(&fabric->random, percent)) {
				sim_cut(qp->connection);
				broken++;
			}
		}
	}
	return broken;
}

void sim_kill(struct sim_fabric *fabric, struct weft_nid nid)
{
	struct sim_device *device = sim_find_device(fabric, nid);

	(void)sim_break(fabric, nid, 100);
	device->killed = true;
	device->listens = false;
	device->holds = 0;
}

void sim_excuse(struct sim_fabric *fabric, struct weft_nid nid)
{
	sim_find_device(fabric, nid)->excused = true;
}

const struct sim_counters *sim_counters(struct sim_fabric *fabric, struct weft_nid nid)
{
	return &sim_find_device(fabric, nid)->counters;
}
