/* The keys of the file. Stored files use them, so none may ever go or change its meaning. */
#include <assert.h>
#include <pthread.h>

#include <weft/config.h>

#include "engine/config/settings.h"

#define MAX_NETS         64U   /* lo, and those that weft has no driver for, count too */
#define MAX_ROUTING_LIST 1024U /* Lustre lists each CPT */

static_assert(WEFT_MAX_ALLOWED <= MAX_TEXTS, "an export's NIDs fit a struct doc_texts");
static_assert(WEFT_MAX_EAL_ARGS <= MAX_TEXTS, "EAL's arguments fit a struct doc_texts");

#define REQUIRED CYAML_FLAG_DEFAULT
#define OPTIONAL CYAML_FLAG_OPTIONAL
/* A key with nothing under it is as good as absent. */
#define MAY_BE_EMPTY (CYAML_FLAG_OPTIONAL | CYAML_FLAG_POINTER_NULL_STR)

#define TEXT_AT(name, flags, offset)                                                               \
	{                                                                                          \
		.key = (name), .data_offset = (uint32_t)((offset) + offsetof(struct value, text)), \
		.value = {CYAML_VALUE_STRING((flags) | CYAML_FLAG_POINTER, char, 0,                \
		                             CYAML_UNLIMITED)},                                    \
	}
#define TEXT(name, flags, type, member) TEXT_AT(name, flags, offsetof(struct type, member))
#define LIST(name, type, member, item_type, item_schema, most)                                     \
	{                                                                                          \
		.key = (name),                                                                     \
		.data_offset = offsetof(struct type, member) + offsetof(struct doc_list, items),   \
		.count_offset = offsetof(struct type, member) + offsetof(struct doc_list, count),  \
		.count_size = sizeof(uint32_t),                                                    \
		.value = {CYAML_VALUE_SEQUENCE(MAY_BE_EMPTY, item_type, item_schema, 0, most)},    \
	}
/* libcyaml cannot load "a string or a list of them", so it skips the key and shape.c loads it. */
#define TEXTS(name, type, member, most)                                                            \
	CYAML_FIELD_IGNORE(name, OPTIONAL), LIST(name, type, member, char *, &text_item, most)
#define SECTION(name, type, member, id)                                                            \
	CYAML_FIELD_MAPPING_PTR(name, MAY_BE_EMPTY, struct type, member, section_fields[id])
#define TOP_SECTION(name, id) SECTION(name, document, sections[id], id)
#define ITEM(type, fields)                                                                         \
	{                                                                                          \
		CYAML_VALUE_MAPPING(CYAML_FLAG_DEFAULT, struct type, fields)                       \
	}
#define INTERFACE(index) TEXT(#index, OPTIONAL, doc_interfaces, names[index])

/* shape.c has judged the unknown keys by the time that libcyaml sees them. */
const cyaml_config_t config_cyaml = {
	.mem_fn = cyaml_mem,
	.log_level = CYAML_LOG_ERROR,
	.flags = CYAML_CFG_IGNORE_UNKNOWN_KEYS | CYAML_CFG_CASE_INSENSITIVE | CYAML_CFG_STYLE_BLOCK,
};

/* Made once, from the table of settings. */
static cyaml_schema_field_t section_fields[SECTIONS][SETTINGS + 1];

static const cyaml_schema_field_t interface_fields[WEFT_MAX_NIDS + 1] = {
	INTERFACE(0), INTERFACE(1), INTERFACE(2), INTERFACE(3),
	INTERFACE(4), INTERFACE(5), INTERFACE(6), INTERFACE(7),
};

static const cyaml_schema_field_t ni_fields[] = {
	TEXT("nid", OPTIONAL, doc_ni, nid),
	CYAML_FIELD_MAPPING_PTR("interfaces", MAY_BE_EMPTY, struct doc_ni, interfaces,
                                interface_fields),
	SECTION("tunables", doc_ni, tunables, SECTION_TUNABLES),
	SECTION("lnd tunables", doc_ni, lnd_tunables, SECTION_LND_TUNABLES),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t ni_item = ITEM(doc_ni, ni_fields);

static const cyaml_schema_field_t net_fields[] = {
	TEXT("net type", REQUIRED, doc_net, type),
	LIST("local NI(s)", doc_net, nis, struct doc_ni, &ni_item, WEFT_MAX_NIDS),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t net_item = ITEM(doc_net, net_fields);

static const cyaml_schema_field_t route_fields[] = {
	TEXT("net", REQUIRED, doc_route, net),
	TEXT("gateway", REQUIRED, doc_route, gateway),
	TEXT("priority", OPTIONAL, doc_route, priority),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t route_item = ITEM(doc_route, route_fields);

static const cyaml_schema_field_t peer_ni_fields[] = {
	TEXT("nid", REQUIRED, doc_peer_ni, nid),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t peer_ni_item = ITEM(doc_peer_ni, peer_ni_fields);

static const cyaml_schema_field_t peer_fields[] = {
	TEXT("primary nid", REQUIRED, doc_peer, primary),
	TEXT("Multi-Rail", OPTIONAL, doc_peer, multi_rail),
	LIST("peer ni", doc_peer, nis, struct doc_peer_ni, &peer_ni_item, WEFT_MAX_RAILS),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t peer_item = ITEM(doc_peer, peer_fields);

static const cyaml_schema_value_t text_item = {
	CYAML_VALUE_STRING(CYAML_FLAG_POINTER, char, 0, CYAML_UNLIMITED),
};

static const cyaml_schema_field_t export_fields[] = {
	TEXT("name", REQUIRED, doc_export, name),
	TEXT("path", OPTIONAL, doc_export, path),
	TEXT("ram", OPTIONAL, doc_export, ram),
	TEXT("read_only", OPTIONAL, doc_export, read_only),
	TEXT("insecure", OPTIONAL, doc_export, insecure),
	TEXTS("allow", doc_export, allowed.list, WEFT_MAX_ALLOWED),
	CYAML_FIELD_END,
};
static const cyaml_schema_value_t export_item = ITEM(doc_export, export_fields);

static const cyaml_schema_value_t routing_item = ITEM(section, section_fields[SECTION_ROUTING]);

/* clang-format off */
#define DOCUMENT_FIELDS(routing_field)                                                       \
	TEXT("version", OPTIONAL, document, version),                                        \
	LIST("net", document, nets, struct doc_net, &net_item, MAX_NETS),                    \
	LIST("route", document, routes, struct doc_route, &route_item, WEFT_MAX_ROUTES),     \
	LIST("peer", document, peers, struct doc_peer, &peer_item, WEFT_MAX_PEERS),          \
	routing_field,                                                                       \
	TOP_SECTION("global", SECTION_GLOBAL),                                               \
	TOP_SECTION("cpt", SECTION_CPT),                                                     \
	TEXTS("eal", document, eal_args.list, WEFT_MAX_EAL_ARGS),                            \
	TOP_SECTION("pool", SECTION_POOL),                                                   \
	TOP_SECTION("shm", SECTION_SHM),                                                     \
	TOP_SECTION("rdma", SECTION_RDMA),                                                   \
	TOP_SECTION("selftest", SECTION_SELFTEST),                                           \
	LIST("export", document, exports, struct doc_export, &export_item, WEFT_MAX_EXPORTS), \
	CYAML_FIELD_END
/* clang-format on */

static const cyaml_schema_field_t with_routing_mapping[] = {
	DOCUMENT_FIELDS(TOP_SECTION("routing", SECTION_ROUTING)),
};
static const cyaml_schema_field_t with_routing_list[] = {
	DOCUMENT_FIELDS(LIST("routing", document, routing, struct section, &routing_item,
                             MAX_ROUTING_LIST)),
};

const char *const config_section_names[TOP_SECTIONS] = {
	[SECTION_GLOBAL] = "global",     [SECTION_CPT] = "cpt",   [SECTION_POOL] = "pool",
	[SECTION_SHM] = "shm",           [SECTION_RDMA] = "rdma", [SECTION_ROUTING] = "routing",
	[SECTION_SELFTEST] = "selftest",
};

static void make_section_fields(void)
{
	for (uint32_t section = 0; section < SECTIONS; section++) {
		cyaml_schema_field_t *field = section_fields[section];

		for (uint32_t id = 0; id < SETTINGS; id++) {
			const struct setting *setting = &config_settings[id];
			const size_t offset =
				offsetof(struct section, values) + id * sizeof(struct value);

			if (setting->section == section ||
			    (setting->also_in && setting->also_in == section))
				*field++ = (cyaml_schema_field_t)TEXT_AT(setting->key, OPTIONAL,
				                                         offset);
		}
	}
}

const cyaml_schema_value_t *config_schema(bool routing_is_list)
{
	static const cyaml_schema_value_t schemas[] = {
		{CYAML_VALUE_MAPPING(CYAML_FLAG_POINTER, struct document, with_routing_mapping)},
		{CYAML_VALUE_MAPPING(CYAML_FLAG_POINTER, struct document, with_routing_list)},
	};
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_section_fields);
	return &schemas[routing_is_list];
}
