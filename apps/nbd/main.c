/* weft-nbd serves exports of weftd to NBD clients. This file has its start-up and its exit. */
#include "common/node.h"
#include "nbd/gateway.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int gateway_open(struct gateway *gateway, struct weft_error *error)
{
	struct options *const options = gateway->options;
	struct loop *const first = &gateway->workers[0].loop;
	struct weft_engine_opts opts = fabric_engine_opts(&options->node->fabric);

	opts.flags |= WEFT_ENGINE_CONTROL;
	if (opts.pool_max_bytes == 0)
		opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = worker_on_event;
	opts.event_arg = gateway;
	worker_init(&gateway->workers[gateway->worker_count++], gateway);
	int rc = listener_open(&first->listener, &options->listen, error);

	if (rc == 0)
		rc = loop_start(first, options->node->eal, opts, error);
	int latest_fd = first->signal_fd;

	for (uint32_t i = 1; rc == 0 && weft_engine_worker(first->engine, i) != NULL; i++) {
		worker_init(&gateway->workers[gateway->worker_count++], gateway);
		rc = loop_attach(&gateway->workers[i].loop, first->engine, i, error);
		latest_fd = gateway->workers[i].loop.epoll_fd;
	}
	if (rc < 0)
		return rc;
	/* Descriptors are allocated lowest first, so the latest tells how many are in use. */
	gateway->own_descriptors = (uint32_t)latest_fd + 1;
	clients_set_limit(gateway, options->offer_count);
	rc = exports_acquire(gateway, options, false, error);
	return rc < 0 ? rc : reloader_start(&gateway->reloader, error);
}

static void announce(const struct gateway *gateway)
{
	const struct options *const options = gateway->started;
	const struct loop *const loop = &gateway->workers[0].loop;
	struct weft_error what;
	char nid[WEFT_NID_TEXT];

	if (options->offer_count == 1)
		explain(&what, 0, "'%s' of %s", options->offers[0].name,
		        weft_nid_format(options->offers[0].target, nid));
	else
		explain(&what, 0, "%" PRIu32 " exports on %" PRIu32 " worker%s",
		        options->offer_count, gateway->worker_count,
		        gateway->worker_count == 1 ? "" : "s");
	loop_announce(loop, options->node->eal, &options->node->fabric, "%s: %s",
	              loop->listener.name, what.text);
}

/* Report each export that is left with unflushed writes, the last one in @p error. */
static int check_flushed(const struct gateway *gateway, struct weft_error *error)
{
	int rc = 0;

	list_for_each (node, &gateway->exports) {
		const struct nbd_export *const export =
			CONTAINER_OF(node, struct nbd_export, gateway_link);

		if (!export->leaves_unflushed)
			continue;
		if (rc < 0)
			say("%s", error->text);
		rc = explain(
			error, -EIO,
			"some writes to '%s' are not flushed, and are lost if %s has crashed or failed to sync; see its log",
			export->volume.name, export->volume.target);
	}
	return rc;
}

static void gateway_close(struct gateway *gateway)
{
	for (uint32_t i = 0; i < gateway->worker_count; i++) {
		list_for_each (node, &gateway->workers[i].exports)
			volume_stop(&export_of(node)->volume);
	}
	loop_close(&gateway->workers[0].loop);
	for (uint32_t i = 0; i < gateway->worker_count; i++) {
		list_for_each (node, &gateway->workers[i].exports)
			export_free(export_of(node));
		if (i > 0)
			loop_detach(&gateway->workers[i].loop);
	}
	if (gateway->options != gateway->started)
		options_free(gateway->options);
}

static int run(void *arg, struct weft_error *error)
{
	struct gateway *const gateway = arg;
	int rc = gateway_open(gateway, error);

	if (rc == 0) {
		announce(gateway);
		rc = loop_run(&gateway->workers[0].loop, worker_serve, error);
	}
	reloader_join(&gateway->reloader);
	if (rc == 0)
		rc = check_flushed(gateway, error);
	gateway_close(gateway);
	return rc;
}

static int print_check_result(const struct options *options)
{
	char nid[WEFT_NID_TEXT];

	printf("valid: gateway on %s, %" PRIu32 " export%s\n", options->listen.text,
	       options->offer_count, options->offer_count == 1 ? "" : "s");
	for (const struct offer *offer = options->offers;
	     offer < options->offers + options->offer_count; offer++)
		printf("  %s: '%s' of %s\n", offer->name, offer->remote_name,
		       weft_nid_format(offer->target, nid));
	return finish_output(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
	static struct flags flags;
	static struct nbd_worker workers[WEFT_MAX_WORKERS];
	static struct gateway gateway = {.flags = &flags,
	                                 .workers = workers,
	                                 .reloader = {.reload = gateway_reload, .arg = &gateway},
	                                 .full_log.skip_repeats = true,
	                                 .refusal_log.skip_repeats = true,
	                                 .lock = PTHREAD_MUTEX_INITIALIZER};
	struct options *options;
	struct weft_error error;

	reloader_hold_signal();
	flags_parse(&flags, argc, argv);
	int status = options_load(&flags, NULL, &options, &error);

	gateway.started = gateway.options = options;
	gateway.reloader.path = flags.config;
	list_init(&gateway.exports);
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	else if (flags.check_only)
		status = print_check_result(options);
	else
		status = loop_main(options->node->eal, run, &gateway);
	options_free(options);
	return status;
}
