/* Generates and checks the random traffic of the stress test. */
#include "stress.h"

#include <stdatomic.h>

#include "buffers.h"

/* The last node only initiates, so other nodes' workers must relay operations to it. */
#define NODES 3U
#define SLOTS 12U
/*
 * Slots below SINKS hold PUT entries, slot SINKS holds the GET entry, and the rest hold operations.
 */
#define SINKS        4U
#define SINK_BYTES   (300 * KIB)
#define SOURCE_BYTES (5 * MIB + 3)
#define SOURCE_SEED  77U
#define PUT_PORTAL   0U
#define GET_PORTAL   1U

/* One operation or entry. Its cookie is a serial number times SLOTS, plus the slot's index. */
struct slot {
	uint64_t cookie; /* zero if the slot is free */
	uint64_t id;
	uint8_t *memory;
	uint32_t length;
	bool pooled;
};

struct actor {
	struct stress *stress;
	struct node *node;
	struct weft_worker *worker;
	pthread_t thread;
	struct slot slots[SLOTS];
	uint8_t *source;
	uint64_t serial;
	uint32_t successes;
	uint32_t failures;
	unsigned short random[3];
};

struct stress {
	const struct stress_plan *plan;
	struct node *nodes[NODES];
	struct actor actors[NODES * NODE_WORKERS];
	uint32_t actor_count;
	_Atomic uint32_t unsatisfied;
	const char *_Atomic violation;
	uint64_t limit_ns;
};

static uint32_t pick(struct actor *actor, uint32_t limit)
{
	return (uint32_t)(erand48(actor->random) * limit);
}

static void check(const struct actor *actor, bool holds, const char *otherwise)
{
	if (!holds)
		actor->stress->violation = otherwise;
}

static void take_memory(struct actor *actor, struct slot *slot, uint32_t length)
{
	void *memory;

	slot->pooled = pick(actor, 2) && weft_buf_alloc(actor->worker, length, &memory) == 0;
	slot->memory = slot->pooled ? memory : malloc(length + 1);
	slot->length = length;
}

static void release(const struct actor *actor, struct slot *slot)
{
	if (slot->pooled) {
		memset(slot->memory, CANARY, slot->length);
		check(actor, weft_buf_free(actor->worker, slot->memory) == 0, "a buffer was lost");
	} else if (slot->memory) {
		/* The compiler would remove a memset() before free(). */
		explicit_bzero(slot->memory, slot->length);
		free(slot->memory);
	}
	*slot = (struct slot){0};
}

static void check_op(struct actor *actor, const struct slot *slot, const struct weft_event *event)
{
	check(actor, event->flags & WEFT_EVENT_FINAL, "an operation's event was not final");
	if (event->status) {
		check(actor, event->delivery != WEFT_DELIVERED, "a failure was called delivered");
		actor->failures++;
		return;
	}
	check(actor, event->delivery != WEFT_NEVER_SENT, "a success was called never sent");
	if (event->type == WEFT_EVENT_GET_DONE)
		check(actor,
		      event->length == slot->length &&
		              pattern_holds(slot->memory, slot->length, SOURCE_SEED),
		      "a GET succeeded with the wrong bytes");
	if (++actor->successes == actor->stress->plan->successes)
		actor->stress->unsatisfied--;
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct actor *actor = arg;
	struct slot *slot = &actor->slots[event->cookie % SLOTS];

	if (event->type > WEFT_EVENT_UNLINKED)
		return;
	if (worker != actor->worker || !slot->cookie || slot->cookie != event->cookie) {
		check(actor, false, "an event followed a final event or a refusal");
		return;
	}
	if (event->type <= WEFT_EVENT_GET_DONE)
		check_op(actor, slot, event);
	if (event->type == WEFT_EVENT_PUT_RECEIVED && !event->status)
		check(actor,
		      event->length == event->requested &&
		              pattern_holds(slot->memory, event->length,
		                            (uint32_t)event->user_data),
		      "a PUT arrived with the wrong bytes");
	if (event->flags & WEFT_EVENT_FINAL)
		release(actor, slot);
}

static uint32_t any_length(struct actor *actor, bool is_put)
{
	static const uint32_t limits[] = {32, 32, 5000, 5000, 70 * KIB, SINK_BYTES};

	if (!is_put && pick(actor, 40) == 0)
		return SOURCE_BYTES - pick(actor, 4 * MIB);
	return pick(actor, limits[pick(actor, COUNT_OF(limits))]);
}

static void start_operation(struct actor *actor, struct slot *slot)
{
	const struct actor *to = &actor->stress->actors[pick(actor, actor->stress->actor_count)];
	const bool is_put = pick(actor, 2);
	struct weft_op op = {.size = sizeof(op),
	                     .flags = pick(actor, 2) ? WEFT_OP_ACK : 0,
	                     .target = to->node->self,
	                     .portal = is_put ? PUT_PORTAL : GET_PORTAL,
	                     .match_bits = weft_worker_index(to->worker),
	                     .user_data = pick(actor, UINT32_MAX),
	                     .cookie = slot->cookie,
	                     .length = any_length(actor, is_put),
	                     .timeout_ms = pick(actor, 4) ? 300 : 1};
	struct weft_op_id id;
	int status;

	take_memory(actor, slot, (uint32_t)op.length);
	op.addr = is_put ? pattern_fill(slot->memory, op.length, (uint32_t)op.user_data)
	                 : slot->memory;
	status = (is_put ? weft_put : weft_get)(actor->worker, &op, &id);
	check(actor, status == 0 || status == -EAGAIN, "an operation was refused");
	if (status)
		release(actor, slot);
	else
		slot->id = id.value;
}

static void post_entry(struct actor *actor, struct slot *slot, bool is_sink)
{
	struct weft_entry entry = {.size = sizeof(entry),
	                           .flags = WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET,
	                           .portal = GET_PORTAL,
	                           .match_bits = weft_worker_index(actor->worker),
	                           .cookie = slot->cookie,
	                           .addr = actor->source,
	                           .length = SOURCE_BYTES};
	struct weft_entry_id id = {0};

	if (is_sink) {
		take_memory(actor, slot, SINK_BYTES);
		entry.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK;
		entry.portal = PUT_PORTAL;
		entry.threshold = 1;
		entry.addr = slot->memory;
		entry.length = SINK_BYTES;
		entry.timeout_ms = pick(actor, 8) == 0;
	}
	check(actor, weft_post(actor->worker, &entry, &id) == 0, "an entry was refused");
	slot->id = id.value;
}

static void disturb_ni(struct actor *actor)
{
	const struct node *node = actor->node;

	if (pick(actor, 600) == 0)
		weft_net_reset(node->engine, node->self.nid);
	else if (pick(actor, 200) == 0)
		weft_net_quiesce(node->engine, node->self.nid);
	else if (pick(actor, 10) == 0)
		weft_net_resume(node->engine, node->self.nid);
}

static void act(struct actor *actor)
{
	const uint32_t to_end = pick(actor, 6 * SLOTS);
	int status = 0;

	for (uint32_t i = 0; i < SLOTS; i++) {
		struct slot *slot = &actor->slots[i];

		if (slot->cookie)
			continue;
		slot->cookie = ++actor->serial * SLOTS + i;
		if (i > SINKS)
			start_operation(actor, slot);
		else
			post_entry(actor, slot, i < SINKS);
	}
	if (to_end <= SINKS)
		status =
			weft_unlink(actor->worker, (struct weft_entry_id){actor->slots[to_end].id});
	else if (to_end < SLOTS && actor->slots[to_end].cookie)
		status = weft_cancel(actor->worker, (struct weft_op_id){actor->slots[to_end].id});
	check(actor, status == 0, "work was unknown before its final event");
	if (actor->stress->plan->resets)
		disturb_ni(actor);
}

static bool is_running(const struct stress *stress)
{
	return stress->unsatisfied && !stress->violation && now_ns() < stress->limit_ns;
}

static void *actor_thread(void *arg)
{
	struct actor *actor = arg;

	while (is_running(actor->stress)) {
		act(actor);
		weft_wait(actor->worker, 1 + pick(actor, 16), MS);
	}
	return NULL;
}

static void add_actor(struct stress *stress, struct node *node, struct weft_worker *worker)
{
	const enum memory_kind kind = stress->actor_count % 2 ? PLAIN : REGION;
	struct actor *actor = &stress->actors[stress->actor_count++];

	*actor = (struct actor){.stress = stress, .node = node, .worker = worker};
	actor->source =
		pattern_fill(memory_of(node, kind, SOURCE_BYTES), SOURCE_BYTES, SOURCE_SEED);
	for (uint32_t i = 0; i < COUNT_OF(actor->random); i++)
		actor->random[i] = (unsigned short)random_below(UINT16_MAX);
	weft_worker_set_handler(worker, on_event, actor);
	stress->unsatisfied++;
}

static void run_actors(struct stress *stress)
{
	struct actor *const end = stress->actors + stress->actor_count;

	stress->limit_ns = now_ns() + 3 * WAIT_LIMIT_MS * MS;
	if (stress->plan->threaded) {
		for (struct actor *actor = stress->actors; actor < end; actor++)
			assert_int_equal(pthread_create(&actor->thread, NULL, actor_thread, actor),
			                 0);
		for (const struct actor *actor = stress->actors; actor < end; actor++)
			pthread_join(actor->thread, NULL);
	}
	while (is_running(stress)) {
		struct actor *actor = &stress->actors[random_below(stress->actor_count)];
		const uint32_t budget = 1 + random_below(16);

		act(actor);
		check(actor, weft_poll(actor->worker, budget) <= (int)budget, "a poll overspent");
	}
}

void stress_run(const struct stress_plan *plan)
{
	struct stress *stress = rig_keep(calloc(1, sizeof(*stress)), free);
	uint32_t failures = 0;

	stress->plan = plan;
	for (uint32_t i = 0; i < NODES; i++) {
		struct node *node = stress->nodes[i] = node_start((i + 1) % NODES, &plan->opts);

		assert_int_equal(weft_portal_set_lazy(node->engine, PUT_PORTAL, 1), 0);
		for (uint32_t j = 0; j < node->worker_count; j++)
			add_actor(stress, node, node->workers[j]);
	}
	run_actors(stress);
	for (uint32_t i = 0; i < NODES; i++)
		node_stop(stress->nodes[i], i % 2);
	for (const struct actor *actor = stress->actors;
	     actor < stress->actors + stress->actor_count; actor++) {
		for (uint32_t i = 0; i < SLOTS; i++)
			check(actor, !actor->slots[i].cookie, "accepted work had no final event");
		failures += actor->failures;
	}
	if (stress->violation)
		fail_msg("%s", stress->violation);
	assert_int_equal(stress->unsatisfied, 0);
	assert_true(failures > 0);
}
