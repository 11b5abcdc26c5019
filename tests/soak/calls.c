/* A soak service: RPC-over-RDMA calls in both directions, on the drivers that support RDMA READ. */
#include "tests/rpcrdma/service.h"
#include "tests/soak/soak.h"

#define SERVER     0U
#define TIMEOUT_MS 200U

static struct party *parties[BED_ENGINES];
static const struct test_call *latest[BED_ENGINES];
static bool is_on;

/* ---- The test bed of tests/rpcrdma, implemented on the world's first nodes ---- */

static struct node *node_of(uint32_t number)
{
	return &world.nodes[1 + number];
}

void bed_open(void)
{
	memset(parties, 0, sizeof(parties));
	memset(latest, 0, sizeof(latest));
}

void bed_close(void)
{
	is_on = false;
}

struct weft_engine *bed_start(uint32_t number, struct weft_engine_opts opts)
{
	(void)opts;
	return node_of(number)->engine;
}

void bed_stop(uint32_t number, uint32_t grace_ms)
{
	if (node_of(number)->engine)
		node_stop(node_of(number), grace_ms);
}

struct weft_nid bed_nid(uint32_t number)
{
	return (struct weft_nid){nid_of("100@shm").value + number};
}

void bed_step(uint32_t steps, const char *condition)
{
	world_wait_step(steps, condition);
}

/* ---- Calls ---- */

static const struct test_call *call(struct party *party)
{
	struct order order = order_random(&world.random, 100 * KIB);

	if (party->listens)
		order = (struct order){.call.item = below(900)};
	order.retry = chance(50);
	order.timeout_ms = should_inject(INJECT_DEADLINES, 3) ? 1 : TIMEOUT_MS;
	return test_call_start(party, order);
}

static void cancel_latest(const struct party *party)
{
	const struct test_call *test_call = latest[party->number];

	if (test_call && !test_call->ended && !test_call->refusal && party->conn)
		(void)weft_rpcrdma_cancel(party->conn, test_call->order.xid);
}

static void hang_up(struct party *party)
{
	party_hang_up(party);
	if (!party->listens)
		(void)weft_rpcrdma_connect(party->worker, &party->opts, &party->conn, NULL);
}

/* Take a random action from inside an RPC callback. */
static void meddle(struct party *party)
{
	if (party->conn && chance(5))
		call(party);
	else if (should_inject(INJECT_CANCELS, 1))
		cancel_latest(party);
	else if (chance(4))
		party_answer(party);
	else if (should_inject(INJECT_BREAKS, 1))
		hang_up(party);
}

static void inject_fault(struct party *party)
{
	if (node_of(SERVER)->engine && should_inject(INJECT_BREAKS, 1))
		wire_break(bed_nid(SERVER), 50);
	else if (node_of(SERVER)->engine && should_inject(INJECT_FREEZES, 3))
		wire_hold(bed_nid(SERVER), chance(80) ? 0 : below(16));
	else if (should_inject(INJECT_CANCELS, 2))
		cancel_latest(party);
	else if (chance(2))
		party->holds = true;
	else if (chance(10))
		party_answer(party);
	else if (party->held_count && should_inject(INJECT_NO_ENTRY, 2))
		(chance(50) ? weft_rpcrdma_drop : weft_rpcrdma_refuse)(party_take(party));
	else if (should_inject(INJECT_BREAKS, 1))
		hang_up(party);
}

static void open_service(void)
{
	is_on = world.driver->caps.reads && chance(40);
	service_open(NULL);
}

static void start_party(struct node *node)
{
	const uint32_t number = (uint32_t)(node - node_of(0));

	if (!is_on || number >= BED_ENGINES)
		return;
	struct party_config config = {.rpc.request_max_bytes = chance(30)};

	config.rpc.credits = 1 + below(8);
	config.rpc.back_credits = 1 + below(3);
	config.rpc.inline_bytes = KIB * (1 + below(4));
	parties[number] = number == SERVER ? party_listen(SERVER, config)
	                                   : party_connect(number, SERVER, config);
	latest[number] = NULL;
}

static void prepare_stop(struct node *node, bool killed)
{
	if (!is_on || node != node_of(SERVER))
		return;
	/*
	 * The wire may stay blocked, but release the other holds: a device always delivers its
	 * completions.
	 */
	wire_hold(bed_nid(SERVER), chance(50) ? SIM_HOLD_WIRE : 0);
	if (killed)
		sim_kill(world.fabric, bed_nid(SERVER));
}

static void forget_party(struct node *node)
{
	const uint32_t number = (uint32_t)(node - node_of(0));

	if (is_on && number < BED_ENGINES)
		party_stop(parties[number], 0);
}

static void act(void)
{
	const uint32_t number = below(BED_ENGINES);
	struct party *party = parties[number];

	if (!is_on || !node_runs(node_of(number)))
		return;
	if (latest[number] && latest[number]->ended) {
		count_outcome(&soak.calls, latest[number]->outcome.status);
		latest[number] = NULL;
	}
	if (party->conn && party->calls_open < party->opts.credits)
		latest[number] = call(party);
	party->pooled = chance(50);
	party->meddle = meddle;
	inject_fault(party);
}

static bool all_ended(void)
{
	for (uint32_t number = 0; number < BED_ENGINES; number++)
		if (parties[number]->calls_open || parties[number]->replies_lent)
			return false;
	return true;
}

static void finish(void)
{
	if (!is_on)
		return;
	wire_hold(bed_nid(SERVER), 0);
	for (uint32_t number = 0; number < BED_ENGINES; number++) {
		parties[number]->meddle = NULL;
		party_answer(parties[number]);
	}
	UNTIL(all_ended());
	/* A dropped call never returns its credit, so force new connections. */
	wire_break(bed_nid(SERVER), 100);
	for (uint32_t number = SERVER + 1; number < BED_ENGINES; number++) {
		if (!parties[number]->conn)
			hang_up(parties[number]);
		test_call_succeeds(CALL(parties[number], .call.item = 9001, .reply.item = 9001,
		                        .retry = true, .timeout_ms = 10000));
	}
	UNTIL(all_ended());
}

static void close_service(void)
{
	service_close(NULL);
}

const struct soak_service rpcrdma_service = {.open = open_service,
                                             .started = start_party,
                                             .stopping = prepare_stop,
                                             .stopped = forget_party,
                                             .act = act,
                                             .finish = finish,
                                             .close = close_service};
