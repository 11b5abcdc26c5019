#include "nfs/gateway.h"

#include "nfs/dial.h"
#include "nfs/door.h"
#include "nfs/session.h"

#include <inttypes.h>

/* Of an RDMA client's calls that have been fetched, and that the server has not yet taken. */
#define REQUEST_MAX_BYTES (4U << 20)
/* The pool grows by doubling, so this is well above what is used. */
#define POOL_MAX_BYTES (UINT64_C(8) << 30)

struct weft_rpcrdma_opts gateway_rdma_opts(const struct gateway *gateway, const struct url *url)
{
	return (struct weft_rpcrdma_opts){
		.size = sizeof(struct weft_rpcrdma_opts),
		.nid = url->nid,
		.port = url->scheme == SCHEME_RDMA ? url->address.port : 0,
		.credits = gateway->options->credits,
		.request_max_bytes = REQUEST_MAX_BYTES,
		.on_state = session_on_state,
		.on_request = requests_add,
	};
}

static void for_each_session(struct gateway *gateway, void (*action)(struct session *))
{
	struct session *next;

	for (struct session *session = TAILQ_FIRST(&gateway->sessions); session != NULL;
	     session = next) {
		next = TAILQ_NEXT(session, link);
		action(session);
	}
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	if (event->type == WEFT_EVENT_CAN_ALLOC)
		for_each_session(arg, session_wake);
}

static void say_counts(const struct loop *loop)
{
	const struct gateway *const gateway = (const struct gateway *)loop;
	const struct counts *const counts = &gateway->counts;
	struct weft_stats stats = {.size = sizeof(stats)};
	uint32_t open = 0;

	for (const struct session *session = TAILQ_FIRST(&gateway->sessions); session != NULL;
	     session = TAILQ_NEXT(session, link))
		open += session->calls.count + session->requests.count;
	weft_worker_stats(gateway->store.worker, &stats);
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " open=%" PRIu32 " calls=%" PRIu64
	    " callbacks=%" PRIu64 " failed=%" PRIu64 " refused=%" PRIu64,
	    gateway->clients, stats.buffers, open, counts->calls, counts->callbacks, counts->failed,
	    counts->refused);
}

static bool needs_ticks(const struct loop *loop)
{
	return ((const struct gateway *)loop)->timed > 0;
}

static void tick(struct loop *loop, uint64_t now_ms)
{
	(void)now_ms;
	for_each_session((struct gateway *)loop, session_tick);
}

static const struct loop_hooks hooks = {
	.accept = door_accept_tcp,
	.notice = session_notice,
	.serve = session_serve,
	.needs_ticks = needs_ticks,
	.tick = tick,
	.say_counts = say_counts,
};

static int serve(struct weft_worker *worker, void *arg)
{
	struct gateway *const gateway = arg;
	struct loop *const loop = &gateway->loop;

	(void)worker;
	while (loop->drain_until_ms == 0 || (gateway->clients > 0 && loop_has_time(loop)))
		loop_turn(loop, &hooks);
	/* Replies to a stalled RDMA client linger, so the engine's end is left to cancel them. */
	for_each_session(gateway, session_end);
	loop_serve_ready(loop, &hooks);
	return 0;
}

int gateway_run(struct gateway *gateway, struct weft_error *error)
{
	return loop_run(&gateway->loop, serve, error);
}

int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	*gateway = (struct gateway){.options = options};
	TAILQ_INIT(&gateway->sessions);
	loop_init(&gateway->loop);
	opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = on_event;
	opts.event_arg = gateway;
	int rc = loop_start_engine(&gateway->loop, options->eal, opts, error);

	if (rc < 0)
		return rc;
	gateway->store.worker = gateway->loop.worker;
	if (options->server.scheme == SCHEME_TCP)
		gateway->first_port = dial_first_port(&options->server);
	rc = door_open(gateway, error);
	if (rc == 0)
		rc = nlm_start(options, &gateway->nlm, error);
	return rc < 0 ? rc : loop_open_epoll(&gateway->loop, error);
}

void gateway_close(struct gateway *gateway)
{
	nlm_stop(gateway->nlm);
	loop_close(&gateway->loop);
	for_each_session(gateway, session_free);
}
