/* weftd: an LNet node that serves benchmarks, and on request storage, selftest and routing. */
#include "bench/server.h"
#include "block/target.h"
#include "common/network.h"
#include "common/startup.h"
#include "common/text.h"
#include "weftd/weftd.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level <= WEFT_LOG_NOTICE)
		say("%s", line);
}

static const char *plural(uint32_t count)
{
	return count == 1 ? "" : "s";
}

static void print_nid(struct weft_nid nid)
{
	printf(" %s", weft_nid_format(nid, (char[WEFT_NID_TEXT]){0}));
}

static void announce(const struct weft_engine *engine, const struct node *node)
{
	struct weft_info info = {.size = sizeof(info)};
	char pages[QUANTITY_TEXT];

	weft_engine_info(engine, &info);
	advise_on_hugepages(node->eal, &node->fabric.opts, info.page_size);
	printf("weftd %s ready on", weft_version());
	for (uint32_t i = 0; weft_engine_nid(engine, i).value != 0; i++)
		print_nid(weft_engine_nid(engine, i));
	printf(": %u worker%s, %s wait, %s pages\n", info.workers, plural(info.workers),
	       wait_mode_names[info.wait_mode], format_size(info.page_size, pages));
	fflush(stdout);
	sd_notify(0, "READY=1");
}

static void announce_stop(void)
{
	sd_notify(0, "STOPPING=1");
}

static bool has_network_nid(const struct fabric *fabric)
{
	for (uint32_t i = 0; i < fabric->opts.nid_count; i++) {
		if (network_is_ip(fabric->nids[i]))
			return true;
	}
	return false;
}

static void warn_of_local_exports(const struct options *options)
{
	if (!has_network_nid(&options->node.fabric))
		return;
	for (uint32_t i = 0; i < options->exports.count; i++) {
		const struct weft_export *const spec = &options->exports.items[i];

		if (spec->allowed_count == 0 && !(spec->flags & WEFT_EXPORT_ALLOW_ANY))
			say("export %s names no client, so it is not served over the network; add allow=NID or allow=any to --export, or 'allow:' to its entry in the file",
			    spec->name);
	}
}

/* Print the result of --check. The file may be for another host, so a missing export only warns. */
static int print_check_result(const struct options *options)
{
	const struct weft_engine_opts *const opts = &options->node.fabric.opts;
	const struct export_specs *const exports = &options->exports;

	for (const struct weft_export *spec = exports->items;
	     spec < exports->items + exports->count; spec++) {
		if (spec->path != NULL && access(spec->path, F_OK) != 0)
			say("export %s would not open on this host: %s: %s", spec->name, spec->path,
			    strerror(errno));
	}
	printf("valid: %s on", opts->flags & WEFT_ENGINE_ROUTER ? "router" : "node");
	for (uint32_t i = 0; i < options->node.fabric.opts.nid_count; i++)
		print_nid(options->node.fabric.nids[i]);
	printf(", %u route%s, %u peer%s, %u export%s\n", opts->route_count,
	       plural(opts->route_count), opts->peer_count, plural(opts->peer_count),
	       exports->count, plural(exports->count));
	return finish_output(EXIT_SUCCESS);
}

/* Run the node, and return an exit status. @p target is NULL if there are no exports. */
static int serve(const struct options *options, const struct host *host,
                 struct block_target *target, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->node.fabric);
	struct server server;

	opts.on_log = on_log;
	opts.host = &host->opts;
	opts.flags |= WEFT_ENGINE_CONTROL;
	/* Pool buffers carry all exports' data: if one is restricted, clients may not map them. */
	for (uint32_t i = 0; i < options->exports.count; i++) {
		if (options->exports.items[i].allowed_count > 0)
			opts.flags |= WEFT_ENGINE_PRIVATE_POOL;
	}
	const int rc =
		server_open(&server, options->node.eal, opts, options->selftest_timeout_s, error);

	if (rc == -ENOSPC && opts.max_entries != 0)
		return explain(error, EXIT_USAGE,
		               "max_entries leaves no room for weftd's own services; raise it");
	if (rc < 0)
		return exit_status_of(rc);
	if (target != NULL) {
		if (block_target_attach(target, server.engine, error) < 0) {
			server_close(&server, 0);
			return EXIT_FAILURE;
		}
		server.extra =
			(struct extra_service){block_target_serve, block_target_drain, target};
	}
	server.on_stop = announce_stop;
	announce(server.engine, &options->node);
	if (server_run(&server, error) < 0 ||
	    (target != NULL && block_target_status(target, error) < 0))
		return EXIT_FAILURE;
	return EXIT_SUCCESS;
}

static int run(const struct options *options, struct weft_error *error)
{
	static struct host host;
	struct block_target *target = NULL;

	/* Keep serving if the process that reads the log goes away. */
	signal(SIGPIPE, SIG_IGN);
	hold_stop_signals();
	int status = host_describe(&host, options, error);

	if (status == EXIT_SUCCESS)
		status = startup_eal(options->node.eal, error);
	if (status == EXIT_SUCCESS && options->exports.count > 0 &&
	    block_target_create(&options->exports, &target, error) < 0)
		status = EXIT_FAILURE;
	if (status == EXIT_SUCCESS)
		status = serve(options, &host, target, error);
	block_target_destroy(target);
	return status;
}

int main(int argc, char **argv)
{
	static struct options options;
	struct weft_error error;
	int status = options_read(&options, argc, argv, &error);

	if (status == EXIT_SUCCESS)
		warn_of_local_exports(&options);
	if (status == EXIT_SUCCESS && !options.check_only)
		status = run(&options, &error);
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	else if (options.check_only)
		status = print_check_result(&options);
	node_close(&options.node);
	return status;
}
