/* weft-nfs: a gateway between NFS over RDMA and NFS over TCP. */
#include "common/gateways.h"
#include "common/startup.h"
#include "nfs/dial.h"
#include "nfs/gateway.h"

#include <stdio.h>

static void announce(const struct gateway *gateway)
{
	const struct options *const options = gateway->options;
	const bool listens_on_tcp = options->listen.scheme == SCHEME_TCP;
	struct weft_info info = {.size = sizeof(info)};

	weft_engine_info(gateway->loop.engine, &info);
	advise_on_hugepages(options->eal, &options->fabric.opts, info.page_size);
	if (!listens_on_tcp && gateway->first_port != DIAL_FIRST_PRIVILEGED_PORT)
		say("cannot dial from privileged ports; run as root or with CAP_NET_BIND_SERVICE, or export with 'insecure'");
	printf("weft-nfs %s ready on %s: %s for %s, %s wait\n", weft_version(),
	       listens_on_tcp ? gateway->loop.listener.name : options->listen.text,
	       options->server.text,
	       options->only_this_host ? "this host only" : "the allowed clients",
	       wait_mode_names[info.wait_mode]);
	fflush(stdout);
}

static int serve(void *options, struct weft_error *error)
{
	struct gateway gateway;
	int rc = options_resolve(options, error);

	if (rc < 0)
		return rc;
	rc = gateway_open(&gateway, options, error);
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
