/* Applies the configuration file to a running gateway, after SIGHUP. */
#include "common/node.h"
#include "nbd/gateway.h"

/* Do everything that can fail. After a failure, the engine and the offers are as they were. */
static bool prepare(struct gateway *gateway, struct options *options, struct weft_error *error)
{
	struct weft_engine *const engine = gateway->workers[0].loop.engine;
	struct weft_error cause;

	/* A new export's target may be reachable only through a new route. */
	if (node_change(engine, gateway->options->node, options->node, error) < 0)
		return false;
	if (exports_acquire(gateway, options, true, error) == 0)
		return true;
	exports_release(options);
	if (node_change(engine, options->node, gateway->options->node, &cause) < 0)
		say("cannot undo a part of the reload: %s", cause.text);
	return false;
}

static void note_what_is_not_applied(const struct gateway *gateway, const struct options *options)
{
	const struct options *const started = gateway->started;

	if (gateway->flags->export_count > 0 &&
	    weft_config_nbd_export(options->node->file, 0) != NULL)
		say("the file's exports are ignored, since --export replaces them");
	if (options->hold_ms != started->hold_ms ||
	    options->unflushed_bytes != started->unflushed_bytes)
		say("the file changes hold or unflushed, which keep their values until a restart");
	node_note_fixed_settings(started->node, options->node);
}

bool gateway_reload(void *arg, struct weft_error *error)
{
	struct gateway *const gateway = arg;
	struct options *const former = gateway->options;
	struct options *options;

	if (options_load(gateway->flags, gateway->started, &options, error) != 0 ||
	    !prepare(gateway, options, error)) {
		options_free(options);
		return false;
	}
	pthread_mutex_lock(&gateway->lock);
	gateway->options = options;
	exports_release(former);
	pthread_mutex_unlock(&gateway->lock);
	clients_set_limit(gateway, options->offer_count);
	if (former != gateway->started)
		options_free(former);
	for (uint32_t i = 0; i < gateway->worker_count; i++) {
		struct nbd_worker *const worker = &gateway->workers[i];

		worker_call_make(&worker->loop.call, worker->loop.worker, clients_drop_excluded,
		                 worker);
	}
	note_what_is_not_applied(gateway, options);
	return true;
}
