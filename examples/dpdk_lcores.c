/*
 * weft inside a DPDK application. The engine adopts the running EAL and has one worker for each
 * lcore. Each lcore polls its own worker and has its own RPC client, so starting a call never
 * crosses cores. The service runs in the same engine, which every lcore reaches as 0@lo.
 *
 * Usage: dpdk_lcores EAL-ARGUMENTS
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include <rte_debug.h>
#include <rte_eal.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <weft/rpc.h>

enum {
	SQUARE_SERVICE = 2
};

static struct weft_engine *engine;
static atomic_uint answered;
static int32_t results[WEFT_MAX_WORKERS];

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const uint8_t *number = request->bytes;
	const int32_t result = request->length == sizeof(*number) ? *number * *number : -1;

	(void)worker, (void)arg;
	weft_request_reply(request, result, NULL, 0, NULL, NULL);
}

static void on_reply(const struct weft_outcome *outcome, void *arg)
{
	int32_t *result = arg;

	*result = outcome->status ? outcome->status : outcome->result;
	answered++;
}

static int run_lcore(void *arg)
{
	const uint32_t index = (uint32_t)rte_lcore_index(-1);
	const uint8_t number = (uint8_t)(index + 2);
	struct weft_worker *worker = weft_engine_worker(engine, index);
	const struct weft_service_opts service = {
		.size = sizeof(service),
		.service = SQUARE_SERVICE,
		.on_request = on_request,
	};
	const struct weft_call call = {
		.size = sizeof(call),
		.request = &number,
		.request_length = sizeof(number),
		.done = on_reply,
		.arg = &results[index],
	};
	struct weft_client_opts client_opts = {.size = sizeof(client_opts),
	                                       .service = SQUARE_SERVICE};
	struct weft_client *client;

	(void)arg;
	if (weft_nid_parse("0@lo", &client_opts.server.nid, NULL) < 0 ||
	    weft_service_open(worker, &service) < 0 ||
	    weft_client_open(worker, &client_opts, &client) < 0 ||
	    weft_call_start(client, &call, NULL) < 0)
		rte_panic("worker %u cannot start its call\n", index);

	/* Every worker must be polled for as long as any worker has work. */
	while (answered < rte_lcore_count())
		weft_poll(worker, 64); /* next to rte_eth_rx_burst() and the lcore's other work */
	return 0;
}

int main(int argc, char **argv)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_error error;

	if (rte_eal_init(argc, argv) < 0)
		rte_exit(EXIT_FAILURE, "EAL did not start\n");
	if (rte_lcore_count() > WEFT_MAX_WORKERS)
		rte_exit(EXIT_FAILURE, "give at most %u lcores\n", WEFT_MAX_WORKERS);
	if (weft_engine_create(&opts, &engine, &error) < 0)
		rte_exit(EXIT_FAILURE, "%s\n", error.text);

	rte_eal_mp_remote_launch(run_lcore, NULL, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	for (unsigned i = 0; i < rte_lcore_count(); i++)
		printf("worker %u: %u squared is %d\n", i, i + 2, results[i]);
	weft_engine_destroy(engine, 1000);
	return rte_eal_cleanup();
}
