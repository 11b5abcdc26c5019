#include "engine/config/settings.h"

#include <assert.h>
#include <string.h>

#include "base/folder.h"
#include "engine/config/options.h"
#include "engine/config/reader.h"
#include "engine/link/hello.h"
#include "engine/net/nid.h"
#include "mempool/pool.h"
#include "pmd/shm/wire.h"

#define MIB     (UINT64_C(1) << 20)
#define TIB     (UINT64_C(1) << 40)
#define HOUR_MS 3600000U
#define DAY_S   86400U

#define KEEPALIVES_PER_TIMEOUT 5U /* the links' ticks */

static_assert(sizeof(struct weft_engine_opts) == 208, "a new option needs a key here");

static const char *const waits[] = {
	[WEFT_WAIT_ADAPTIVE] = "adaptive",
	[WEFT_WAIT_SPIN] = "spin",
	[WEFT_WAIT_SLEEP] = "sleep",
};
static const char *const hugepages[] = {
	[WEFT_HUGEPAGES_AUTO] = "auto",
	[WEFT_HUGEPAGES_REQUIRE] = "require",
	[WEFT_HUGEPAGES_NEVER] = "never",
};
static const char *const drivers[] = {[WEFT_RDMA_VERBS] = "verbs", [WEFT_RDMA_MLX5] = "mlx5"};
static const char *const exposures[] = {
	[WEFT_EXPOSE_AUTO] = "auto",         [WEFT_EXPOSE_WINDOW] = "window",
	[WEFT_EXPOSE_REGISTER] = "register", [WEFT_EXPOSE_BOUNCE] = "bounce",
	[WEFT_EXPOSE_POOL] = "pool",
};

/* clang-format off */
#define AT(member)                 .offset = offsetof(struct settings, member)
#define FLAG(name)                 AT(opts.flags), .bit = WEFT_ENGINE_##name
#define COUNT(member, least, most) AT(opts.member), .rule = {SCALAR_COUNT, least, most, NULL}
#define BYTES(member, least, most) AT(opts.member), .rule = {SCALAR_BYTES, least, most, NULL}
#define TIME(member, least, most)  AT(member), .rule = {SCALAR_MS, least, most, NULL}
#define CHOICE(member, names)      AT(opts.member), .rule = {SCALAR_CHOICE, 0, ARRAY_SIZE(names) - 1, names}
#define WORDS(member)              AT(member), .rule = {.kind = SCALAR_WORDS}
#define GLOBAL(name)               .key = (name), .section = SECTION_GLOBAL
#define IN(where, name)            .key = (name), .section = SECTION_##where

const struct setting config_settings[SETTINGS] = {
	[SET_DISCOVERY]        = {GLOBAL("discovery"), FLAG(NO_DISCOVERY), .inverted = true},
	[SET_OP_TIMEOUT]       = {GLOBAL("transaction_timeout"), TIME(opts.op_timeout_ms, 1, UINT32_MAX)},
	[SET_PEER_TIMEOUT]     = {GLOBAL("peer_timeout"), TIME(opts.peer_timeout_ms, 100, HOUR_MS),
	                          .also_in = SECTION_TUNABLES},
	[SET_KEEPALIVE]        = {GLOBAL("keepalive"), TIME(keepalive_ms, 1, HOUR_MS),
	                          .also_in = SECTION_TUNABLES},
	[SET_PEER_CREDITS]     = {GLOBAL("peer_credits"), COUNT(queue_depth, LINK_MIN_DEPTH, LINK_MAX_DEPTH),
	                          .also_in = SECTION_TUNABLES},
	[SET_PORT]             = {GLOBAL("port"), COUNT(port, 1, UINT16_MAX)},
	[SET_USE_PRIVILEGED_PORT]     = {GLOBAL("use_privileged_port"), FLAG(USE_PRIVILEGED_PORT)},
	[SET_REQUIRE_PRIVILEGED_PORT] = {GLOBAL("require_privileged_port"), FLAG(REQUIRE_PRIVILEGED_PORT)},
	[SET_RUNTIME_DIR]      = {GLOBAL("runtime_dir"), WORDS(opts.runtime_dir)},
	[SET_MAX_OPS]          = {GLOBAL("max_ops"), COUNT(max_ops, 1, 1U << 20)},
	[SET_MAX_PEER_OPS]     = {GLOBAL("max_peer_ops"), COUNT(max_peer_ops, 1, 1U << 20)},
	[SET_MAX_ENTRIES]      = {GLOBAL("max_entries"), COUNT(max_entries, 1, 1U << 23)},
	[SET_MAX_CONNECTIONS]  = {GLOBAL("max_connections"), COUNT(max_connections, 1, 4096)},

	[SET_CORES]            = {IN(CPT, "cores"), WORDS(host.cores)},
	[SET_WORKERS]          = {IN(CPT, "workers"), COUNT(workers, 1, WEFT_MAX_WORKERS)},
	[SET_WAIT]             = {IN(CPT, "wait"), CHOICE(wait_mode, waits)},

	[SET_HUGEPAGES]        = {IN(POOL, "hugepages"), CHOICE(hugepages, hugepages)},
	[SET_POOL_MEMORY]      = {IN(POOL, "memory"), BYTES(pool_max_bytes, POOL_NODE_BYTES, TIB)},
	[SET_LAZY_MEMORY]      = {IN(POOL, "lazy_memory"), BYTES(lazy_max_bytes, 1, TIB)},

	[SET_ANY_USER]         = {IN(SHM, "any_user"), FLAG(ANY_USER)},
	[SET_MAILBOX_MEMORY]   = {IN(SHM, "mailbox_memory"), BYTES(mailbox_max_bytes, sizeof(struct shm_mailbox), TIB)},
	[SET_SPARE_MAILBOXES]  = {IN(SHM, "spare_mailboxes"), COUNT(spare_mailboxes, 1, 4096)},

	[SET_DRIVER]           = {IN(RDMA, "driver"), CHOICE(rdma_driver, drivers)},
	[SET_EXPOSURE]         = {IN(RDMA, "exposure"), CHOICE(rdma_exposure, exposures)},
	[SET_CHECKSUM]         = {IN(RDMA, "checksum"), FLAG(CHECKSUM)},
	[SET_RETRIES]          = {IN(RDMA, "retries"), COUNT(rdma_retries, 1, 7)},
	[SET_RNR_RETRIES]      = {IN(RDMA, "rnr_retries"), COUNT(rdma_rnr_retries, 1, 7)},
	[SET_TOS]              = {IN(RDMA, "tos"), COUNT(rdma_tos, 1, UINT8_MAX),
	                          .also_in = SECTION_LND_TUNABLES},
	[SET_CONCURRENT_SENDS] = {IN(RDMA, "concurrent_sends"), COUNT(concurrent_sends, 1, 2 * LINK_MAX_DEPTH),
	                          .also_in = SECTION_LND_TUNABLES},
	[SET_MAX_FRAGMENTS]    = {IN(RDMA, "max_fragments"), COUNT(max_fragments, 1, LINK_MAX_FRAGMENTS)},

	[SET_ROUTER]           = {IN(ROUTING, "enable"), FLAG(ROUTER)},
	[SET_ROUTER_CREDITS]   = {IN(ROUTING, "credits"), COUNT(router_credits, 1, LINK_MAX_DEPTH)},
	[SET_ROUTER_MEMORY]    = {IN(ROUTING, "memory"), BYTES(router_max_bytes, MIB, TIB)},

	[SET_SELFTEST]         = {IN(SELFTEST, "enable"), AT(host.selftest), .bit = 1},
	[SET_SELFTEST_TIMEOUT] = {IN(SELFTEST, "timeout"), AT(host.selftest_timeout_s),
	                          .rule = {SCALAR_SECONDS, 1, DAY_S, NULL}},
};
/* clang-format on */

uint64_t setting_get(const struct settings *settings, const struct setting *setting)
{
	const void *field = (const uint8_t *)settings + setting->offset;

	if (setting->rule.kind == SCALAR_BYTES)
		return *(const uint64_t *)field;
	return setting->bit ? (*(const uint32_t *)field & setting->bit) != 0
	                    : *(const uint32_t *)field;
}

void setting_put(struct settings *settings, const struct setting *setting, uint64_t number)
{
	void *field = (uint8_t *)settings + setting->offset;

	if (setting->rule.kind == SCALAR_BYTES)
		*(uint64_t *)field = number;
	else if (!setting->bit)
		*(uint32_t *)field = (uint32_t)number;
	else if (number != setting->inverted)
		*(uint32_t *)field |= setting->bit;
}

static int check_runtime_dir(const struct report *report, const struct value *value)
{
	if (strlen(value->text) > LONGEST_FOLDER)
		return REFUSE(report, value->at,
		              "it is too long to hold a socket; give a path of at most %zu bytes",
		              LONGEST_FOLDER);
	return scalar_check_path(report, value);
}

static int take(struct reader *reader, enum setting_id id, const struct value *value)
{
	const struct setting *setting = &config_settings[id];
	uint64_t number = 0;

	if (reader->origins.settings[id].line)
		return REFUSE(reader->report, value->at, "it is given twice%s; keep one",
		              LINE_TEXT(reader->origins.settings[id]));
	reader->origins.settings[id] = value->at;
	reader->config->has[id] = true;
	if (setting->rule.kind == SCALAR_WORDS) {
		memcpy((uint8_t *)&reader->config->settings + setting->offset, &value->text,
		       sizeof(value->text));
		return id == SET_RUNTIME_DIR ? check_runtime_dir(reader->report, value) : 0;
	}
	if (scalar_read(reader->report, value, setting->rule, &number))
		return -EINVAL;
	setting_put(&reader->config->settings, setting, number);
	return 0;
}

static int read_section(struct reader *reader, const struct section *section)
{
	int status = 0;

	for (enum setting_id id = 0; section && id < SETTINGS && !status; id++)
		if (section->values[id].text)
			status = take(reader, id, &section->values[id]);
	return status;
}

int config_read_sections(struct reader *reader)
{
	const struct document *document = reader->config->document;
	const struct section *routing = document->routing.items;
	int status = 0;

	for (uint32_t i = 0; i < TOP_SECTIONS && !status; i++)
		status = read_section(reader, document->sections[i]);
	for (uint32_t i = 0; i < document->routing.count && !status; i++)
		status = read_section(reader, &routing[i]);
	return status;
}

int config_read_eal_args(struct reader *reader)
{
	const struct doc_texts *args = &reader->config->document->eal_args;
	struct weft_host_config *host = &reader->config->settings.host;

	host->eal_args = args->list.items;
	host->eal_arg_count = args->list.count;
	for (uint32_t i = 0; i < host->eal_arg_count; i++) {
		const char *word = host->eal_args[i];

		if (word[0] == '-' && word[strcspn(word, " =/")] == ' ')
			return REFUSE(
				reader->report, args->places[i],
				"'%.64s' is several arguments; list each by itself, like [-m, 512]",
				word);
	}
	return 0;
}

/* Lustre has these for each network, and weft for the node, so an export may hold several. */
static int take_tunable(struct reader *reader, enum setting_id id, const struct value *value)
{
	const struct setting *setting = &config_settings[id];
	const struct section *top = reader->config->document->sections[setting->section];
	const uint64_t earlier = setting_get(&reader->config->settings, setting);
	uint64_t number = 0;

	if (!earlier)
		return take(reader, id, value);
	if (scalar_read(reader->report, value, setting->rule, &number))
		return -EINVAL;
	if (number == earlier)
		return 0;
	if (top && top->values[id].text)
		return REFUSE(reader->report, value->at,
		              "%s contradicts %s: %s%s, which holds for every interface; keep one",
		              SCALAR_AS_TEXT(setting->rule, number), setting->key,
		              SCALAR_AS_TEXT(setting->rule, earlier),
		              LINE_TEXT(top->values[id].at));
	report_note(reader->report, value->at,
	            "ignored: the first interface's value holds for all of them");
	return 0;
}

int config_read_tunables(struct reader *reader, const struct section *section, uint32_t net)
{
	int status = 0;

	for (enum setting_id id = 0; section && id < SETTINGS && !status; id++) {
		const struct value *value = &section->values[id];

		/* Lustre's ways to write "not set". */
		if (!value->text || strcmp(value->text, "-1") == 0)
			continue;
		if (strcmp(value->text, "0") == 0)
			report_note(reader->report, value->at, "ignored: 0 leaves weft's default");
		else if (net >> 16 == NET_TCP && id != SET_PEER_TIMEOUT && id != SET_KEEPALIVE)
			report_note(reader->report, value->at,
			            "ignored on tcp, where weft has no such setting");
		else
			status = take_tunable(reader, id, value);
	}
	return status;
}

static int check_keepalive(const struct reader *reader, uint32_t timeout_ms)
{
	const struct place *places = reader->origins.settings;
	const struct scalar_rule time = {.kind = SCALAR_MS};
	const uint32_t asked = reader->config->settings.keepalive_ms;
	const uint32_t sent = timeout_ms / KEEPALIVES_PER_TIMEOUT;

	if (!asked || (asked >= sent && asked < timeout_ms))
		return 0;
	return REFUSE(reader->report, places[SET_KEEPALIVE],
	              "%s is %s peer_timeout, %s%s; one is sent every %s, so remove keepalive or "
	              "%s peer_timeout",
	              SCALAR_AS_TEXT(time, asked),
	              asked < sent ? "less than a fifth of" : "not shorter than",
	              SCALAR_AS_TEXT(time, timeout_ms),
	              places[SET_PEER_TIMEOUT].line ? LINE_TEXT(places[SET_PEER_TIMEOUT])
	                                            : " by default",
	              SCALAR_AS_TEXT(time, sent), asked < sent ? "lower" : "raise");
}

static int check_cores(const struct reader *reader)
{
	const struct section *cpt = reader->config->document->sections[SECTION_CPT];
	const uint32_t workers = reader->config->settings.opts.workers;
	uint32_t cores;

	if (!cpt || !cpt->values[SET_CORES].text)
		return 0;
	if (scalar_read_cores(reader->report, &cpt->values[SET_CORES], &cores))
		return -EINVAL;
	if (workers <= cores)
		return 0;
	return REFUSE(reader->report, cpt->values[SET_WORKERS].at,
	              "%u are more than the %u that cores%s names; give each worker a core",
	              workers, cores, LINE_TEXT(cpt->values[SET_CORES].at));
}

int config_check_settings(const struct reader *reader)
{
	const struct weft_engine_opts *given = &reader->config->settings.opts;
	const struct place *places = reader->origins.settings;
	const struct scalar_rule size = {.kind = SCALAR_BYTES};
	const struct weft_engine_opts bounds = {.size = sizeof(bounds),
	                                        .peer_timeout_ms = given->peer_timeout_ms,
	                                        .pool_max_bytes = given->pool_max_bytes};
	struct weft_engine_opts held;
	int status = options_read(&bounds, &held, reader->report->error);

	if (status)
		return status;
	if (given->router_max_bytes > held.pool_max_bytes)
		return REFUSE(reader->report, places[SET_ROUTER_MEMORY],
		              "routing's %s is more than the pool's memory, %s%s, of which it is a "
		              "part; lower the one or raise the other",
		              SCALAR_AS_TEXT(size, given->router_max_bytes),
		              SCALAR_AS_TEXT(size, held.pool_max_bytes),
		              given->pool_max_bytes ? LINE_TEXT(places[SET_POOL_MEMORY])
		                                    : " by default");
	status = check_keepalive(reader, held.peer_timeout_ms);
	return status ? status : check_cores(reader);
}
