/* Runs engines on the simulated fabric, and checks their events and accounting at every step. */
#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/control/control.h"
#include "pmd/inet/inet.h"
#include "tests/fabric/stream.h"
#include "tests/sim/audit.h"

#define STEP_NS      (10 * NS_PER_US)
#define SETTLE_STEPS 400U
#define START_TRIES  1000U
#define FINE_STEPS   2000U /* after this many steps, a wait takes steps of 1 ms */

struct world world;

static void fail_on_violation(const char *what, void *arg)
{
	(void)arg;
	fail_msg("%s", what);
}

void world_open(const struct qp_driver *driver, uint64_t seed)
{
	world = (struct world){.driver = driver,
	                       .fabric = sim_create(seed, fail_on_violation, NULL),
	                       .random = {seed},
	                       .verbose = getenv("WEFT_SIM_VERBOSE") != NULL};
	nid_use_fixed_key();
	list_init(&world.jobs);
	streams_open(world.fabric);
	sim_tuning(world.fabric)->no_window_percent = 10;
}

void world_close(void)
{
	for (struct node *node = world.nodes; node < world.nodes + WORLD_NODES; node++)
		if (node->engine)
			node_stop(node, 0);
	list_for_each (link, &world.jobs) {
		struct job *job = CONTAINER_OF(link, struct job, link);

		assert_int_equal(job->ended, job->accepted);
		assert_true(!job->memory.block || memory_guards_intact(&job->memory));
		memory_free(&job->memory, NULL);
		free(job);
	}
	streams_close();
	sim_destroy(world.fabric);
	world.fabric = NULL;
}

/*
 * Skip madvise() (ld --wrap): populating every pool's pages would take half of a simulation's time.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_madvise(void *at, size_t bytes, int advice);
int __wrap_madvise(void *at, size_t bytes, int advice);
int __wrap_madvise(void *at, size_t bytes, int advice)
{
	return world.fabric ? 0 : __real_madvise(at, bytes, advice);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

uint64_t world_now(void)
{
	return *sim_clock(world.fabric);
}

/* ---- Faults ---- */

static bool is_stream(struct weft_nid nid)
{
	return nid_type(nid) == NET_TCP;
}

void wire_hold(struct weft_nid nid, uint32_t holds)
{
	if (is_stream(nid))
		streams_hold(ip_v4(nid_ip(nid)), holds & SIM_HOLD_WIRE);
	else
		sim_hold(world.fabric, nid, holds);
}

void wire_break(struct weft_nid nid, uint32_t percent)
{
	if (is_stream(nid))
		streams_break(ip_v4(nid_ip(nid)), percent);
	else
		(void)sim_break(world.fabric, nid, percent);
}

static void wire_kill(struct weft_nid nid)
{
	if (is_stream(nid))
		streams_kill(ip_v4(nid_ip(nid)));
	else
		sim_kill(world.fabric, nid);
}

void node_set_link(struct node *node, struct weft_nid nid, enum world_link link)
{
	for (uint32_t i = 0; i < node->nid_count; i++)
		if (node->nids[i].value == nid.value)
			node->links[i] = link;
	wire_hold(nid, link == LINK_IS_UP ? 0 : SIM_HOLD_WIRE);
	reactor_signal(&node->engine->control, CONTROL_SIGNAL_STATUS);
}

static int find_interface(struct in6_addr address, struct inet_interface *found)
{
	for (const struct node *node = world.nodes; node < world.nodes + WORLD_NODES; node++) {
		for (uint32_t i = 0; node->engine && i < node->nid_count; i++) {
			if (!ip_equal(nid_ip(node->nids[i]), address))
				continue;
			found->running = node->links[i] == LINK_IS_UP;
			return node->links[i] == LINK_HAS_NO_ADDRESS ? -EADDRNOTAVAIL : 0;
		}
	}
	found->running = true;
	return 0;
}

/* ---- Time ---- */

static void poll_node(const struct node *node)
{
	const uint32_t workers = node->config.opts.workers;
	const uint32_t first = sim_below(&world.random, workers);

	streams_serve(&node->engine->control);
	control_poll(node->engine);
	for (uint32_t i = 0; i < workers && !node->unpolled; i++) {
		const uint32_t budget = 1U << sim_below(&world.random, 7);
		struct weft_worker *worker = node_worker(node, (first + i) % workers);

		if (workers > 1 && sim_chance(&world.random, 20))
			continue;
		assert_in_range(weft_poll(worker, budget), 0, budget);
		if (node->after_poll)
			node->after_poll(worker);
		audit_worker(worker, &(struct audit){0});
	}
}

void world_step(uint64_t ns)
{
	sim_advance(world.fabric, ns);
	streams_advance();
	for (const struct node *node = world.nodes; node < world.nodes + WORLD_NODES; node++)
		if (node_runs(node))
			poll_node(node);
	if (world.step_mocks)
		world.step_mocks();
}

void world_settle(void)
{
	for (uint32_t i = 0; i < SETTLE_STEPS; i++)
		world_step(STEP_NS);
}

void world_pass_ms(uint32_t ms)
{
	for (uint32_t i = 0; i < ms; i++)
		world_step(NS_PER_MS);
}

void world_wait_step(uint32_t steps, const char *condition)
{
	if (steps == WORLD_MAX_STEPS)
		fail_msg("never happened: %s", condition);
	world_step(steps < FINE_STEPS ? STEP_NS : NS_PER_MS);
}

static void pass_time(void *fabric)
{
	(void)fabric;
	world_step(10 * STEP_NS);
}

static bool accounting_balances(void)
{
	struct audit sums = {0};

	for (const struct node *node = world.nodes; node < world.nodes + WORLD_NODES; node++)
		for (uint32_t i = 0; node->engine && i < node->config.opts.workers; i++)
			audit_worker(node_worker(node, i), &sums);
	/* Mocks do not track credits, so the totals can match only without them. */
	return sums.held == 0 && (world.step_mocks || sums.send_credits == sums.peer_credits);
}

bool node_is_idle(const struct node *node)
{
	const struct weft_stats stats = node_stats(node);
	uint32_t windows = node->config.initiator ? node_counters(node)->windows : 0;

	for (uint32_t i = 0; i < node->nid_count; i++)
		if (!is_stream(node->nids[i]))
			windows += sim_counters(world.fabric, node->nids[i])->windows;
	return !stats.ops && stats.entries <= node->standing_entries && !stats.waiting_puts &&
	       !stats.buffers && !windows;
}

void world_assert_idle(void)
{
	world_settle();
	/* Wait, because a keepalive that carries credits may be in flight. */
	UNTIL(accounting_balances());
	for (const struct node *node = world.nodes; node < world.nodes + WORLD_NODES; node++) {
		struct weft_stats stats;

		if (!node->engine)
			continue;
		stats = node_stats(node);
		if (!node_is_idle(node))
			fail_msg("node %td has %u operations, %u entries, %u waiting PUTs and %d "
			         "buffers, or a window",
			         node - world.nodes, stats.ops, stats.entries, stats.waiting_puts,
			         stats.buffers);
		assert_int_equal(stats.protocol_errors, 0);
		for (uint32_t i = 0; i < WORLD_WORKERS; i++)
			assert_false(node->owed_can_send[i]);
	}
}

/* ---- Events ---- */

static void take_job_event(const struct weft_worker *worker, const struct weft_event *event)
{
	struct job *job = (struct job *)(uintptr_t)event->cookie;

	assert_true(job->accepted && !job->ended);
	assert_ptr_equal(worker, job->worker);
	job->last = *event;
	if (event->type != WEFT_EVENT_UNLINKED) {
		job->successes += event->status == 0;
		job->failures += event->status != 0;
		job->bytes += event->status == 0 ? event->length : 0;
	}
	if (event->flags & WEFT_EVENT_FINAL) {
		job->ended = true;
		job->ended_ns = world_now();
		memory_reclaim_iov(&job->memory);
	} else {
		assert_in_range(event->type, WEFT_EVENT_PUT_RECEIVED, WEFT_EVENT_GET_SERVED);
	}
	if (job->on_event)
		job->on_event(job, event);
}

static size_t place_of(const struct node *node, struct weft_nid peer)
{
	size_t place = 0;

	while (place < ARRAY_SIZE(node->peers_up) && node->peers_up[place].value != peer.value)
		place++;
	return place;
}

bool node_sees_up(const struct node *node, struct weft_nid peer)
{
	return place_of(node, peer) < ARRAY_SIZE(node->peers_up);
}

/*
 * Check that UP and DOWN alternate for each listener, and that RESTARTED comes only while it is
 * down.
 */
static void take_peer_event(struct node *node, const struct weft_event *event)
{
	const struct weft_nid nobody = {0};

	if (event->peer.pid & WEFT_PID_INITIATOR)
		return;
	assert_int_equal(node_sees_up(node, event->peer.nid), event->type == WEFT_EVENT_PEER_DOWN);
	if (event->type == WEFT_EVENT_PEER_UP)
		node->peers_up[place_of(node, nobody)] = event->peer.nid;
	else if (event->type == WEFT_EVENT_PEER_DOWN)
		node->peers_up[place_of(node, event->peer.nid)] = nobody;
}

static void take_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct node *node = arg;

	if (world.verbose)
		print_message("%" PRIu64 " node %td.%u: event %u status %d bits %" PRIx64
		              " length %u flags %u delivery %u\n",
		              world_now(), node - world.nodes, weft_worker_index(worker),
		              event->type, event->status, event->match_bits, event->length,
		              event->flags, event->delivery);
	world.digest = sim_mix(world.digest + world_now() + event->match_bits) ^ event->type ^
	               (uint64_t)event->length << 8 ^ (uint64_t)event->status << 48;
	assert_in_range(event->type, 1, EVENT_TYPES - 1);
	node->events[event->type]++;
	node->last[event->type] = *event;
	if (event->type == WEFT_EVENT_CAN_SEND)
		node->owed_can_send[weft_worker_index(worker)] = false;
	if (event->type <= WEFT_EVENT_UNLINKED)
		take_job_event(worker, event);
	else if (event->type <= WEFT_EVENT_PEER_RESTARTED)
		take_peer_event(node, event);
}

static void take_log_line(enum weft_log_level level, const char *line, void *arg)
{
	struct node *node = arg;
	const size_t used = strlen(node->log);

	(void)level;
	if (world.verbose)
		print_message("%" PRIu64 " node %td: %s\n", world_now(), node - world.nodes, line);
	(void)snprintf(node->log + used, sizeof(node->log) - used, "%s\n", line);
}

/* ---- Nodes ---- */

static const char *network_name(void)
{
	const char *name = world.network ? world.network : getenv("WEFT_SIM_NETWORK");

	return name ? name : "shm";
}

bool world_on_shm(void)
{
	return strcmp(network_name(), "shm") == 0;
}

struct weft_nid world_nid(uint32_t number)
{
	char text[WEFT_NID_TEXT];
	struct weft_nid nid;

	(void)snprintf(text, sizeof(text), "%s@%s", world_on_shm() ? "0" : "192.0.2.0",
	               network_name());
	assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
	if (!world.on_ipv6)
		return (struct weft_nid){nid.value + number};
	(void)snprintf(text, sizeof(text), "2001:db8::192.0.2.%u@%s", number, network_name());
	assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
	return nid;
}

static void read_addresses(struct node *node, struct weft_route *routes, uint32_t *route_count)
{
	char text[256];

	(void)snprintf(text, sizeof(text), "%s %s", node->config.nids ? node->config.nids : "",
	               node->config.routes ? node->config.routes : "");
	for (char *rest = text, *word; (word = strsep(&rest, " ")) != NULL;) {
		if (strchr(word, '='))
			assert_int_equal(weft_route_parse(word, &routes[(*route_count)++], NULL),
			                 0);
		else if (*word)
			assert_int_equal(weft_nid_parse(word, &node->nids[node->nid_count++], NULL),
			                 0);
	}
}

struct node *node_start(uint32_t number, struct node_config config)
{
	struct node *node = &world.nodes[number];
	struct weft_route routes[WORLD_NODES];
	const struct environment environment = {.simulated_ns = sim_clock(world.fabric),
	                                        .driver = world.driver,
	                                        .fabric = world.fabric,
	                                        .pass_time = pass_time,
	                                        .find_interface = find_interface,
	                                        .seed = sim_next(&world.random),
	                                        .oldest_version = config.oldest_version,
	                                        .newest_version = config.newest_version};
	struct weft_info info = {.size = sizeof(info)};
	struct weft_error error = {{0}};
	struct weft_engine_opts opts;

	config.opts.workers = MAX_OF(config.opts.workers, 1);
	/*
	 * Initiators run on shm only: on other networks the engine would look up a real IP route.
	 */
	config.initiator &= world_on_shm();
	*node = (struct node){.config = config};
	opts = config.opts;
	opts.size = sizeof(opts);
	read_addresses(node, routes, &opts.route_count);
	if (!config.initiator && !config.nids)
		node->nids[node->nid_count++] = world_nid(number);
	opts.nids = node->nids;
	opts.nid_count = node->nid_count;
	opts.routes = routes;
	opts.on_event = take_event;
	opts.on_log = take_log_line;
	opts.event_arg = opts.log_arg = node;
	opts.hugepages = WEFT_HUGEPAGES_NEVER;
	opts.max_entries = 4096;
	opts.flags |= config.discovers ? 0 : WEFT_ENGINE_NO_DISCOVERY;
	if (!opts.peer_timeout_ms)
		opts.peer_timeout_ms = WORLD_TIMEOUT_MS;
	for (uint32_t tries = 1;; tries++) {
		const int status =
			engine_create_simulated(&opts, &environment, &node->engine, &error);

		if (status == 0)
			break;
		/* Retry on -ENOMEM, because the soak test makes allocations fail. */
		if (status != -ENOMEM || tries == START_TRIES)
			fail_msg("%s", error.text);
	}
	assert_int_equal(weft_engine_info(node->engine, &info), 0);
	node->self = info.self;
	return node;
}

bool node_runs(const struct node *node)
{
	return node->engine && !node->frozen && !node->stopping;
}

void node_stop(struct node *node, uint32_t grace_ms)
{
	node->stopping = true;
	weft_engine_destroy(node->engine, grace_ms);
	node->engine = NULL;
	assert_int_equal(node->events[WEFT_EVENT_PEER_UP], node->events[WEFT_EVENT_PEER_DOWN]);
	list_for_each (link, &world.jobs) {
		struct job *job = CONTAINER_OF(link, struct job, link);

		if (job->node != node)
			continue;
		assert_int_equal(job->ended, job->accepted);
		if (job->memory.pooled)
			memory_free(&job->memory, NULL);
	}
}

void node_kill(struct node *node)
{
	wire_kill(node->self.nid);
	for (uint32_t i = 1; i < node->nid_count; i++)
		wire_kill(node->nids[i]);
	node_stop(node, 0);
}

struct node *node_restart(struct node *node)
{
	if (node->engine)
		node_kill(node);
	return node_start((uint32_t)(node - world.nodes), node->config);
}

struct weft_worker *node_worker(const struct node *node, uint32_t index)
{
	return weft_engine_worker(node->engine, index);
}

struct weft_stats worker_stats(const struct node *node, uint32_t index)
{
	struct weft_stats stats = {.size = sizeof(stats)};

	assert_int_equal(weft_worker_stats(node_worker(node, index), &stats), 0);
	return stats;
}

struct weft_stats node_stats(const struct node *node)
{
	struct weft_stats sum = {0};

	for (uint32_t i = 0; i < node->config.opts.workers; i++) {
		const struct weft_stats one = worker_stats(node, i);

		sum.ops += one.ops;
		sum.entries += one.entries;
		sum.connections += one.connections;
		sum.waiting_puts += one.waiting_puts;
		sum.buffers += one.buffers;
		sum.dropped += one.dropped;
		sum.handed_over += one.handed_over;
		sum.credit_stalls += one.credit_stalls;
		sum.buffer_stalls += one.buffer_stalls;
		sum.noops_sent += one.noops_sent;
		sum.resent += one.resent;
		sum.forwarded += one.forwarded;
		sum.timeouts += one.timeouts;
		sum.connect_attempts += one.connect_attempts;
		sum.rejects_sent += one.rejects_sent;
		sum.protocol_errors += one.protocol_errors;
	}
	return sum;
}

const struct sim_counters *node_counters(const struct node *node)
{
	return sim_counters(world.fabric, node->self.nid);
}

/* ---- Jobs ---- */

static struct job *keep(struct memory memory)
{
	struct job *job = sim_allocate_raw(sizeof(*job));

	*job = (struct job){.memory = memory};
	list_append(&world.jobs, &job->link);
	return job;
}

struct span world_keep(struct memory memory)
{
	return keep(memory)->memory.span;
}

struct job *job_new(struct node *node, uint32_t worker, struct memory memory)
{
	struct job *job = keep(memory);

	job->node = node;
	job->worker = node_worker(node, worker);
	return job;
}

static int start_op(struct job *job, struct weft_op op, bool is_get)
{
	struct weft_op_id id = {0};
	int status;

	op.size = sizeof(op);
	op.cookie = (uintptr_t)job;
	MEMORY_LEND(&job->memory, &op);
	status = (is_get ? weft_get : weft_put)(job->worker, &op, &id);
	job->accepted = status == 0;
	job->id = id.value;
	if (status == -EAGAIN)
		job->node->owed_can_send[weft_worker_index(job->worker)] = true;
	return status;
}

int job_put(struct job *job, struct weft_op op)
{
	return start_op(job, op, false);
}

int job_get(struct job *job, struct weft_op op)
{
	return start_op(job, op, true);
}

int job_post(struct job *job, struct weft_entry entry)
{
	struct weft_entry_id id = {0};
	int status;

	entry.size = sizeof(entry);
	entry.cookie = (uintptr_t)job;
	MEMORY_LEND(&job->memory, &entry);
	status = weft_post(job->worker, &entry, &id);
	job->accepted = status == 0;
	job->id = id.value;
	return status;
}

void job_cancel(const struct job *job)
{
	assert_int_equal(weft_cancel(job->worker, (struct weft_op_id){job->id}),
	                 job->ended ? -ENOENT : 0);
}

void job_unlink(const struct job *job)
{
	assert_int_equal(weft_unlink(job->worker, (struct weft_entry_id){job->id}),
	                 job->ended ? -ENOENT : 0);
}
