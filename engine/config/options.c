#include "engine/config/options.h"

#include <assert.h>
#include <inttypes.h>

#include "engine/abi/sized.h"
#include "engine/link/hello.h"
#include "engine/worker/engine.h"
#include "mempool/pool.h"
#include "pmd/shm/wire.h"

#define MIB (UINT64_C(1) << 20)

/* A new field needs a default and a range below. */
static_assert(sizeof(struct weft_engine_opts) == 208, "the options have no hidden padding");

#define SETTING(field, ...)                                                                        \
	{                                                                                          \
#field, offsetof(struct weft_engine_opts, field), __VA_ARGS__                      \
	}

/* A default of zero is settled later, by EAL or by the driver. */
static const struct setting {
	const char *name;
	size_t offset;
	uint32_t preset;
	uint32_t least;
	uint32_t most;
} settings[] = {
	SETTING(flags, 0, 0, 2 * WEFT_ENGINE_PRIVATE_POOL - 1),
	SETTING(nid_count, 0, 0, WEFT_MAX_NIDS),
	SETTING(workers, 0, 1, WEFT_MAX_WORKERS),
	SETTING(wait_mode, 0, 0, WEFT_WAIT_SLEEP),
	SETTING(hugepages, 0, 0, WEFT_HUGEPAGES_NEVER),
	SETTING(op_timeout_ms, 30000, 1, UINT32_MAX),
	SETTING(peer_timeout_ms, 30000, 100, LONGEST_PEER_TIMEOUT_MS),
	SETTING(max_ops, 16384, 1, 1U << 20),
	SETTING(max_peer_ops, 1024, 1, 1U << 20),
	SETTING(max_entries, 131072, 1, 1U << 23),
	SETTING(max_connections, 2048, 1, 4096),
	SETTING(queue_depth, 0, LINK_MIN_DEPTH, LINK_MAX_DEPTH),
	SETTING(concurrent_sends, 0, 1, 2 * LINK_MAX_DEPTH),
	SETTING(max_fragments, LINK_MAX_FRAGMENTS, 1, LINK_MAX_FRAGMENTS),
	SETTING(spare_mailboxes, 2, 1, 4096),
	SETTING(port, 0, 1, UINT16_MAX),
	SETTING(rdma_driver, 0, 0, WEFT_RDMA_MLX5),
	SETTING(rdma_exposure, 0, 0, WEFT_EXPOSE_POOL),
	SETTING(rdma_retries, 5, 1, 7),
	SETTING(rdma_rnr_retries, 6, 1, 7),
	SETTING(rdma_tos, 0, 1, UINT8_MAX),
	SETTING(route_count, 0, 0, WEFT_MAX_ROUTES),
	SETTING(router_credits, 8, 1, LINK_MAX_DEPTH),
	SETTING(peer_count, 0, 0, WEFT_MAX_PEERS),
};

static int check_nids(const struct weft_engine_opts *opts, struct weft_error *error)
{
	if (opts->nid_count && !opts->nids)
		return FAIL(error, -EINVAL, "nid_count is set but nids is NULL; give the NIDs");
	for (uint32_t i = 0; i < opts->nid_count; i++) {
		if (!opts->nids[i].value)
			return FAIL(error, -EINVAL, "a NID is zero; set it with weft_nid_parse()");
		if (nid_type(opts->nids[i]) == NET_LO)
			return FAIL(
				error, -EINVAL,
				"0@lo is always there and takes no listener; use a NID like 7@shm");
		for (uint32_t j = 0; j < i; j++)
			if (opts->nids[j].value == opts->nids[i].value)
				return FAIL(error, -EINVAL, "NID %s is given twice; give it once",
				            NID_TEXT(opts->nids[i]));
	}
	return 0;
}

int options_check_reserved(const struct weft_route *routes, uint32_t route_count,
                           const struct weft_peer *peers, uint32_t peer_count,
                           struct weft_error *error)
{
	uint64_t reserved = 0;

	for (uint32_t i = 0; i < route_count; i++)
		reserved |= routes[i].reserved;
	for (uint32_t i = 0; i < peer_count; i++)
		reserved |= peers[i].reserved;
	if (reserved)
		return FAIL(error, -E2BIG,
		            "a route or a peer has fields of a newer release; leave "
		            "reserved zero, or upgrade libweft");
	return 0;
}

static int read_size(const char *name, uint64_t *bytes, uint64_t preset, uint64_t least,
                     struct weft_error *error)
{
	if (*bytes == 0)
		*bytes = preset;
	else if (*bytes < least || *bytes > MIB * MIB)
		return FAIL(error, -EINVAL,
		            "%s is %" PRIu64 "; give %" PRIu64
		            " bytes to 1 TiB, or 0 for the default",
		            name, *bytes, least);
	return 0;
}

int options_read(const struct weft_engine_opts *given, struct weft_engine_opts *opts,
                 struct weft_error *error)
{
	int status = SIZED_READ(opts, given);

	if (status)
		return FAIL(error, status, "%s",
		            status == -E2BIG
		                    ? "the options use fields of a newer release; upgrade libweft"
		                    : "the options have a wrong size; set it to their sizeof");
	for (const struct setting *s = settings; s < settings + ARRAY_SIZE(settings); s++) {
		uint32_t *value = (uint32_t *)(void *)((uint8_t *)opts + s->offset);

		if (*value == 0)
			*value = s->preset;
		else if (*value < s->least || *value > s->most)
			return FAIL(error, -EINVAL, "%s is %u; give %u to %u, or 0 for the default",
			            s->name, *value, s->least, s->most);
	}
	if (read_size("pool_max_bytes", &opts->pool_max_bytes, 256 * MIB, POOL_NODE_BYTES, error) ||
	    read_size("mailbox_max_bytes", &opts->mailbox_max_bytes, 256 * MIB,
	              sizeof(struct shm_mailbox), error) ||
	    read_size("lazy_max_bytes", &opts->lazy_max_bytes, 64 * MIB, 1, error))
		return -EINVAL;
	if (!opts->router_max_bytes)
		opts->router_max_bytes = opts->pool_max_bytes / 2;
	if (opts->router_max_bytes < MIB || opts->router_max_bytes > opts->pool_max_bytes)
		return FAIL(error, -EINVAL,
		            "router_max_bytes is %" PRIu64
		            "; give 1 MiB up to pool_max_bytes, %" PRIu64,
		            opts->router_max_bytes, opts->pool_max_bytes);
	if (opts->route_count && !opts->routes)
		return FAIL(error, -EINVAL,
		            "route_count is set but routes is NULL; give the routes");
	if (opts->peer_count && !opts->peers)
		return FAIL(error, -EINVAL, "peer_count is set but peers is NULL; give the peers");
	if (opts->reserved)
		return FAIL(error, -E2BIG,
		            "the options use fields of a newer release; upgrade libweft");
	status = options_check_reserved(opts->routes, opts->route_count, opts->peers,
	                                opts->peer_count, error);
	return status ? status : check_nids(opts, error);
}
