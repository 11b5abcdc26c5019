/* Parses weft-nfs's command line. */
#include "nfs/options.h"

#include "common/text.h"

#include <weft/rpcrdma.h>

#define DEFAULT_CREDITS 64U
/* Longer than the engine's default: a COMMIT can be slow, and a timeout only makes it repeat. */
#define DEFAULT_OP_TIMEOUT_MS 180000U

static const char help[] =
	"Usage: weft-nfs [EAL-ARGUMENTS --] --listen URL --server URL [OPTION]...\n"
	"\n"
	"Relay NFS between RDMA clients and a TCP server, or TCP clients and an RDMA server.\n"
	"On SIGTERM or SIGINT, drain and exit. On SIGUSR1, print one line of counts.\n"
	"\n"
	"  --listen URL      where clients connect\n"
	"  --server URL      the NFS server, which need not run yet\n"
	"                    One is tcp://HOST[:PORT] (default: 2049). The other is\n"
	"                    rdma://HOST[:PORT] (default: 20049), or shm://NUMBER on one host.\n"
	"  --allow NET       serve this address or network, such as 192.0.2.0/24; up to 1024\n"
	"                    (default: only this host)\n"
	"  --any-port        also serve clients whose port is not privileged, as Linux's are on\n"
	"                    RDMA; any user of an allowed host can then claim any user's id\n"
	"  --help, --version\n"
	"\n"
	"Fabric\n"
	"  --wait MODE       adaptive (default), spin or sleep\n"
	"  --hugepages USE   auto (default), require or never\n"
	"  --credits N       open calls of one client, 1 to 255 (default: 64)\n"
	"  --peer-timeout T  time after which a silent or stalled peer is dropped (default: 30s)\n"
	"  --op-timeout T    the same for a call over RDMA that has no reply (default: 3m)\n"
	"  --any-user        talk to processes of other users over shared memory\n"
	"\n"
	"RDMA\n"
	"  --port N          of an rdma:// address that has none\n"
	"  --driver NAME     verbs (default) or mlx5\n"
	"  --exposure MODE   toward a server: auto (default), window, register, bounce or pool\n"
	"  --retries N, --rnr-retries N, --tos N\n"
	"\n"
	"There is one worker. An EAL argument such as -l 2 pins it. WEFT_RUNTIME_DIR names\n"
	"the folder where processes meet over shared memory.\n";

static void parse_urls(struct options *options, const char *listen, const char *server)
{
	const uint32_t given_port = options->fabric.opts.port;
	const uint16_t rdma_port = (uint16_t)(given_port != 0 ? given_port : WEFT_RPCRDMA_PORT);

	if (listen == NULL)
		usage_error("the address is missing; add --listen URL, such as rdma://192.0.2.1");
	if (server == NULL)
		usage_error("the server is missing; add --server URL, such as tcp://127.0.0.1");
	url_parse(&options->listen, "--listen", listen, rdma_port);
	url_parse(&options->server, "--server", server, rdma_port);
	if ((options->listen.scheme == SCHEME_TCP) == (options->server.scheme == SCHEME_TCP))
		usage_error("there is no relay from %s to %s; give tcp:// for exactly one of them",
		            listen, server);
	if (options->server.address.port == 0)
		usage_error("--server %s has no port; give one from 1 to 65535", server);
	if (options->listen.scheme == SCHEME_SHM && options->allow.count > 0)
		usage_error("clients on shared memory have no address; leave out --allow");
	if (options->listen.scheme == SCHEME_SHM && options->any_port)
		usage_error("only TCP clients and RDMA clients have a port; leave out --any-port");
}

void options_parse(struct options *options, int argc, char **argv)
{
	const char *listen = NULL;
	const char *server = NULL;
	const char *const once = "run one weft-nfs for each";
	const struct cli_option table[] = {
		{"--listen", .text = &listen, .if_repeated = once},
		{"--server", .text = &server, .if_repeated = once},
		{"--allow", .parse = allow_add, .arg = &options->allow},
		{"--any-port", .flag = &options->any_port},
		{"--credits", .count = &options->credits, .min = 1,
	         .max = WEFT_RPCRDMA_MAX_CREDITS},
		{0},
	};
	struct cli cli = {.help = help};

	*options = (struct options){.fabric.opts.op_timeout_ms = DEFAULT_OP_TIMEOUT_MS,
	                            .credits = DEFAULT_CREDITS};
	cli_add(&cli, table);
	fabric_add_transport_options(&cli, &options->fabric);
	options->eal = cli_parse(&cli, argc, argv);
	parse_urls(options, listen, server);
	options->only_this_host = options->allow.count == 0;
}

int options_resolve(struct options *options, struct weft_error *error)
{
	struct allow_list own = {0};
	int rc = url_resolve(&options->server, error);
	const struct client server =
		client_of_socket((const struct sockaddr *)&options->server.socket_address);

	/* listener_open() resolves a TCP address itself, so that it can try each of a host's. */
	if (rc == 0 && options->listen.scheme != SCHEME_TCP)
		rc = url_resolve(&options->listen, error);
	if (rc == 0 && (options->only_this_host || options->server.scheme != SCHEME_SHM))
		rc = allow_this_host(&own, error);
	options->server_is_local = allow_has(&own, &server);
	if (options->only_this_host)
		options->allow = own;
	return rc;
}
