#include "common/fabric.h"

#include "common/text.h"

#define MIN_CREDITS        2U
#define MAX_RETRIES        7U
#define MIN_TIMEOUT_MS     100U
#define MAX_TIMEOUT_MS     3600000U
#define DEFAULT_TIMEOUT_MS 30000U /* the engine's, for both */

const char *const wait_mode_names[] = {
	[WEFT_WAIT_ADAPTIVE] = "adaptive",
	[WEFT_WAIT_SPIN] = "spin",
	[WEFT_WAIT_SLEEP] = "sleep",
	NULL,
};

static const char *const hugepage_names[] = {
	[WEFT_HUGEPAGES_AUTO] = "auto",
	[WEFT_HUGEPAGES_REQUIRE] = "require",
	[WEFT_HUGEPAGES_NEVER] = "never",
	NULL,
};

static const char *const driver_names[] = {
	[WEFT_RDMA_VERBS] = "verbs",
	[WEFT_RDMA_MLX5] = "mlx5",
	NULL,
};

static const char *const exposure_names[] = {
	[WEFT_EXPOSE_AUTO] = "auto",         [WEFT_EXPOSE_WINDOW] = "window",
	[WEFT_EXPOSE_REGISTER] = "register", [WEFT_EXPOSE_BOUNCE] = "bounce",
	[WEFT_EXPOSE_POOL] = "pool",         NULL,
};

static uint32_t timeout_ms(const char *option, const char *text)
{
	const uint64_t ms = cli_time(option, text) / 1000000;

	if (ms < MIN_TIMEOUT_MS || ms > MAX_TIMEOUT_MS)
		usage_error("%s '%s' is out of range; give 100ms to 1h", option, text);
	return (uint32_t)ms;
}

uint32_t fabric_peer_timeout_ms(const struct fabric *fabric)
{
	return fabric->opts.peer_timeout_ms != 0 ? fabric->opts.peer_timeout_ms
	                                         : DEFAULT_TIMEOUT_MS;
}

uint32_t fabric_op_timeout_ms(const struct fabric *fabric)
{
	return fabric->opts.op_timeout_ms != 0 ? fabric->opts.op_timeout_ms : DEFAULT_TIMEOUT_MS;
}

static uint32_t privileged_port_flags(const char *text)
{
	static const char *const names[] = {"use", "require", NULL};
	const bool required = cli_choice("--privileged-port", text, names) == 1;

	return WEFT_ENGINE_USE_PRIVILEGED_PORT |
	       (required ? WEFT_ENGINE_REQUIRE_PRIVILEGED_PORT : 0);
}

static void add_nid(struct fabric *fabric, const char *text)
{
	const struct weft_nid nid = cli_nid(text);

	for (uint32_t i = 0; i < fabric->opts.nid_count; i++) {
		if (fabric->nids[i].value == nid.value)
			usage_error("--nid %s is given twice; remove one", text);
	}
	if (fabric->opts.nid_count == WEFT_MAX_NIDS)
		usage_error("--nid %s is one too many; give at most %u", text, WEFT_MAX_NIDS);
	fabric->nids[fabric->opts.nid_count++] = nid;
}

static void add_route(struct fabric *fabric, const char *text)
{
	struct weft_error error;

	if (fabric->opts.route_count == WEFT_MAX_ROUTES)
		usage_error("--route %s is one too many; give at most %u", text, WEFT_MAX_ROUTES);
	if (weft_route_parse(text, &fabric->routes[fabric->opts.route_count++], &error) < 0)
		usage_error("%s", error.text);
}

uint64_t fabric_allowance(const char *option, const char *text)
{
	const uint64_t bytes = cli_size(option, text, FABRIC_MAX_BYTES);

	if (bytes == 0)
		usage_error("%s cannot be 0; give a size such as 64m", option);
	return bytes;
}

struct weft_engine_opts fabric_engine_opts(const struct fabric *fabric)
{
	struct weft_engine_opts opts = fabric->opts;

	opts.nids = opts.nid_count > 0 ? fabric->nids : NULL;
	opts.routes = opts.route_count > 0 ? fabric->routes : NULL;
	return opts;
}

bool fabric_take_option(struct fabric *fabric, int option, const char *value)
{
	struct weft_engine_opts *const opts = &fabric->opts;

	switch (option) {
	case FABRIC_NID:
		add_nid(fabric, value);
		break;
	case FABRIC_ROUTE:
		add_route(fabric, value);
		break;
	case FABRIC_NO_DISCOVERY:
		opts->flags |= WEFT_ENGINE_NO_DISCOVERY;
		break;
	case FABRIC_LAZY_MEMORY:
		opts->lazy_max_bytes = fabric_allowance("--lazy-memory", value);
		break;
	case FABRIC_WAIT:
		opts->wait_mode = cli_choice("--wait", value, wait_mode_names);
		break;
	case FABRIC_HUGEPAGES:
		opts->hugepages = cli_choice("--hugepages", value, hugepage_names);
		break;
	case FABRIC_CREDITS:
		opts->queue_depth = (uint32_t)cli_range("--credits", value, MIN_CREDITS, UINT8_MAX);
		break;
	case FABRIC_PEER_TIMEOUT:
		opts->peer_timeout_ms = timeout_ms("--peer-timeout", value);
		break;
	case FABRIC_OP_TIMEOUT:
		opts->op_timeout_ms = timeout_ms("--op-timeout", value);
		break;
	case FABRIC_ANY_USER:
		opts->flags |= WEFT_ENGINE_ANY_USER;
		break;
	case FABRIC_PORT:
		opts->port = (uint32_t)cli_count("--port", value, UINT16_MAX);
		break;
	case FABRIC_DRIVER:
		opts->rdma_driver = cli_choice("--driver", value, driver_names);
		break;
	case FABRIC_EXPOSURE:
		opts->rdma_exposure = cli_choice("--exposure", value, exposure_names);
		break;
	case FABRIC_CHECKSUM:
		opts->flags |= WEFT_ENGINE_CHECKSUM;
		break;
	case FABRIC_RETRIES:
		opts->rdma_retries = (uint32_t)cli_count("--retries", value, MAX_RETRIES);
		break;
	case FABRIC_RNR_RETRIES:
		opts->rdma_rnr_retries = (uint32_t)cli_count("--rnr-retries", value, MAX_RETRIES);
		break;
	case FABRIC_TOS:
		opts->rdma_tos = (uint32_t)cli_count("--tos", value, UINT8_MAX);
		break;
	case FABRIC_PRIVILEGED_PORT:
		opts->flags &= ~WEFT_ENGINE_REQUIRE_PRIVILEGED_PORT;
		opts->flags |= privileged_port_flags(value);
		break;
	default:
		return false;
	}
	if (option < FABRIC_NID)
		fabric->given[option - FABRIC_WAIT] = value != NULL ? value : "";
	return true;
}

void fabric_underlay(struct fabric *fabric, const struct weft_engine_opts *base)
{
	const struct weft_engine_opts flags = fabric->opts;

	fabric->opts = *base;
	if (flags.nid_count > 0)
		fabric->opts.nid_count = flags.nid_count;
	for (uint32_t i = 0; flags.nid_count == 0 && i < base->nid_count; i++)
		fabric->nids[i] = base->nids[i];
	if (flags.route_count > 0)
		fabric->opts.route_count = flags.route_count;
	for (uint32_t i = 0; flags.route_count == 0 && i < base->route_count; i++)
		fabric->routes[i] = base->routes[i];
	/* Again, since an option that names the default leaves no trace in its field. */
	for (int option = FABRIC_WAIT; option < FABRIC_NID; option++) {
		if (fabric->given[option - FABRIC_WAIT] != NULL)
			fabric_take_option(fabric, option, fabric->given[option - FABRIC_WAIT]);
	}
}
