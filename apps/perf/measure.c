/* One measurement, from opening the session to the figures of its result. */
#include "perf/measure.h"

#include "perf/area.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <string.h>

#define WARM_UP_MESSAGES 10000U
#define WARM_UP_NS       50000000U

static uint64_t deadline_after(uint64_t ns)
{
	const uint64_t ticks = (uint64_t)((double)ns * ticks_per_ns());

	return ns == 0 ? NO_DEADLINE : ticks_now() + ticks;
}

static struct totals run(struct batch batch, struct content *content, uint8_t *mirror)
{
	const struct options *const options = batch.options;

	if (!options->verify) {
		struct batch warm_up = batch;

		warm_up.limit = MIN_OF(options->iters, WARM_UP_MESSAGES);
		warm_up.deadline = deadline_after(WARM_UP_NS);
		warm_up.samples = NULL;
		batch_run(&warm_up);
	}
	batch.limit = options->iters;
	if (options->rate != 0)
		batch.interval = 1e9 * ticks_per_ns() / (double)options->rate;
	batch.deadline = deadline_after(options->duration_ns);
	return options->pattern == PATTERN_CHECKED ? verify_run(&batch, content, mirror)
	                                           : batch_run(&batch);
}

static void record_figures(struct result *result, struct totals totals, struct samples *samples)
{
	const double ns_per_tick = 1 / ticks_per_ns();

	result->iters = totals.messages;
	result->bytes = totals.bytes;
	result->seconds = (double)totals.ticks * ns_per_tick / 1e9;
	if (totals.ticks > 0) {
		result->msgs_per_s = (double)totals.messages / result->seconds;
		result->bytes_per_s = (double)totals.bytes / result->seconds;
	}
	result->response_ns = samples_summarize(samples, ns_per_tick);
	result->half_rtt_ns = samples_summarize(samples, ns_per_tick / 2);
}

static void record_settings(struct result *result, struct client *client)
{
	struct weft_info info = {.size = sizeof(info)};

	weft_engine_info(client->engine, &info);
	client_refresh_rails(client);
	result->target = client->server.nid;
	result->gateway = client->gateway;
	result->rails = client->node;
	result->client.page_size = info.page_size;
	result->client.wait_mode = info.wait_mode;
	bench_current_cores(result->client.cores);
	result->server.page_size = client->welcome.page_size;
	result->server.wait_mode = (uint32_t)client->welcome.wait_mode;
	memcpy(result->server.cores, client->welcome.cores, sizeof(result->server.cores));
}

static uint32_t buf_count(const struct options *options, uint32_t size)
{
	if (options->pattern == PATTERN_CHECKED)
		return verify_batch_length(options, size);
	return options->pattern == PATTERN_NEW ? options_depth(options, size) : 1;
}

static enum bench_echo echo_kind(const struct options *options)
{
	if (!wants_echo(options))
		return BENCH_NO_ECHO;
	return options->verify ? BENCH_ECHO_RECEIVED : BENCH_ECHO;
}

static bool open_area(struct client *client, struct msg_bufs *bufs, struct buffer *mirror,
                      uint32_t size)
{
	const struct options *const options = client->options;
	const uint32_t count = buf_count(options, size);
	const uint64_t area_bytes = (uint64_t)count * size;

	if (options->verify || wants_echo(options))
		client_alloc(client, mirror, options->memory, area_bytes);
	return !client->failed &&
	       area_open(client, area_bytes, options->memory, echo_kind(options), mirror->bytes) &&
	       msg_bufs_create(bufs, client, options, count, size);
}

bool measure(struct client *client, struct content *content, uint32_t size, struct result *result)
{
	const struct options *const options = client->options;
	struct samples *const samples = samples_create();
	/* local memory as large as the server's area, for echoes and --verify */
	struct buffer mirror = {0};
	struct msg_bufs bufs = {0};
	struct calls calls = {0};

	if (samples == NULL) {
		client_fail(client, "out of memory; free some");
		return false;
	}
	client->maybe_delivered = 0;
	const bool started = options->selftest ? calls_create(&calls, client, size)
	                                       : open_area(client, &bufs, &mirror, size);

	if (started) {
		const struct batch batch = {.client = client,
		                            .options = options,
		                            .bufs = &bufs,
		                            .calls = options->selftest ? &calls : NULL,
		                            .depth = options_depth(options, size),
		                            .samples = wants_samples(options) ? samples : NULL};

		*result = (struct result){.size = size,
		                          .memory = options->selftest ? calls.memory.kind
		                                                      : bufs.memory.kind};
		record_figures(result, run(batch, content, mirror.bytes), samples);
		record_settings(result, client);
		result->maybe_delivered = client->maybe_delivered;
	}
	if (samples->incomplete)
		client_fail(client, "out of memory for the samples; shorten the run");
	area_close(client);
	/* A failure that no operation reported, such as the server's death, still counts. */
	result->errors = client->errors > 0 ? client->errors : client->failed;
	calls_destroy(&calls);
	msg_bufs_destroy(&bufs, client);
	buffer_free(&mirror, client->engine, client->worker);
	samples_destroy(samples);
	return started;
}

uint64_t result_page_size(const struct result *result)
{
	return result->server.page_size == 0 || result->client.page_size < result->server.page_size
	               ? result->client.page_size
	               : result->server.page_size;
}
