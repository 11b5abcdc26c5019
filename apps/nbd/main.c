/* weft-nbd: a gateway from NBD clients to an export of a weftd. */
#include "common/gateways.h"
#include "common/startup.h"
#include "common/text.h"
#include "nbd/gateway.h"

#include <errno.h>
#include <stdio.h>

static void announce(const struct gateway *gateway)
{
	const struct options *const options = gateway->options;
	struct weft_info info = {.size = sizeof(info)};

	weft_engine_info(gateway->loop.engine, &info);
	advise_on_hugepages(options->eal, &options->fabric.opts, info.page_size);
	printf("weft-nbd %s ready on %s: '%s' of %s, %s wait\n", weft_version(),
	       gateway->loop.listener.name, options->export_name, gateway->volume.target,
	       wait_mode_names[info.wait_mode]);
	fflush(stdout);
}

static int serve(void *arg, struct weft_error *error)
{
	struct options *const options = arg;
	struct gateway gateway;

	if (options->listen.path == NULL && options->allow.count == 0 &&
	    allow_this_host(&options->allow, error) < 0)
		return -EIO;
	int rc = gateway_open(&gateway, options, error);

	if (rc == 0) {
		announce(&gateway);
		rc = gateway_run(&gateway, error);
	}
	gateway_close(&gateway);
	return rc;
}

int main(int argc, char **argv)
{
	struct options options;

	options_parse(&options, argc, argv);
	return gateway_main(options.eal, serve, &options);
}
