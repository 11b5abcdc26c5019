/*
 * A file as libcyaml loads and saves it. Every value is text here. Every struct starts with its
 * place, which shape.c fills in.
 */
#ifndef WEFT_CONFIG_DOCUMENT_H
#define WEFT_CONFIG_DOCUMENT_H

#include <cyaml/cyaml.h>

#include <weft/config.h>

#include "engine/config/report.h"

#define CONFIG_VERSION 1U
#define MAX_TEXTS      64U /* in a list of strings */

struct value {
	struct place at;
	char *text; /* NULL if the key is absent */
};

struct doc_list {
	struct place at;
	void *items;
	uint32_t count;
};

/* A list of strings. libcyaml saves and frees it as bare pointers, so the places are apart. */
struct doc_texts {
	struct doc_list list;
	struct place places[MAX_TEXTS];
};

enum section_id {
	SECTION_GLOBAL,
	SECTION_CPT,
	SECTION_POOL,
	SECTION_SHM,
	SECTION_RDMA,
	SECTION_ROUTING,
	SECTION_SELFTEST,
	TOP_SECTIONS,
	SECTION_TUNABLES = TOP_SECTIONS, /* these two are an interface's */
	SECTION_LND_TUNABLES,
	SECTIONS,
};

enum setting_id {
	SET_DISCOVERY,
	SET_OP_TIMEOUT,
	SET_PEER_TIMEOUT,
	SET_KEEPALIVE,
	SET_PEER_CREDITS,
	SET_PORT,
	SET_USE_PRIVILEGED_PORT,
	SET_REQUIRE_PRIVILEGED_PORT,
	SET_RUNTIME_DIR,
	SET_MAX_OPS,
	SET_MAX_PEER_OPS,
	SET_MAX_ENTRIES,
	SET_MAX_CONNECTIONS,
	SET_CORES,
	SET_WORKERS,
	SET_WAIT,
	SET_HUGEPAGES,
	SET_POOL_MEMORY,
	SET_LAZY_MEMORY,
	SET_ANY_USER,
	SET_MAILBOX_MEMORY,
	SET_SPARE_MAILBOXES,
	SET_DRIVER,
	SET_EXPOSURE,
	SET_CHECKSUM,
	SET_RETRIES,
	SET_RNR_RETRIES,
	SET_TOS,
	SET_CONCURRENT_SENDS,
	SET_MAX_FRAGMENTS,
	SET_ROUTER,
	SET_ROUTER_CREDITS,
	SET_ROUTER_MEMORY,
	SET_SELFTEST,
	SET_SELFTEST_TIMEOUT,
	SETTINGS,
};

/* Each kind of section uses a few of the values. */
struct section {
	struct place at;
	struct value values[SETTINGS];
};

struct doc_interfaces {
	struct place at;
	struct value names[WEFT_MAX_NIDS];
};

struct doc_ni {
	struct place at;
	struct value nid;
	struct doc_interfaces *interfaces;
	struct section *tunables;
	struct section *lnd_tunables;
};

struct doc_net {
	struct place at;
	struct value type;
	struct doc_list nis; /* of struct doc_ni */
};

struct doc_route {
	struct place at;
	struct value net;
	struct value gateway;
	struct value priority;
};

struct doc_peer_ni {
	struct place at;
	struct value nid;
};

struct doc_peer {
	struct place at;
	struct value primary;
	struct value multi_rail;
	struct doc_list nis; /* of struct doc_peer_ni */
};

struct doc_export {
	struct place at;
	struct value name;
	struct value path;
	struct value ram;
	struct value read_only;
	struct value insecure;
	struct doc_texts allowed;
};

struct document {
	struct place at;
	struct value version;
	struct doc_list nets;
	struct doc_list routes;
	struct doc_list peers;
	struct doc_list exports;
	struct doc_texts eal_args;
	struct section *sections[TOP_SECTIONS];
	struct doc_list routing; /* of struct section, in place of the one above */
};

extern const char *const config_section_names[TOP_SECTIONS];
extern const cyaml_config_t config_cyaml;

/* `lnetctl export` writes `routing` as a list, and with --backup as a mapping. */
const cyaml_schema_value_t *config_schema(bool routing_is_list);

#endif
