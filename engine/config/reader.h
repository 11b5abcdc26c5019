/* From a document to what it means. Each part of the file has a function. */
#ifndef WEFT_CONFIG_READER_H
#define WEFT_CONFIG_READER_H

#include "engine/config/settings.h"

struct weft_config {
	const cyaml_schema_value_t *schema;
	struct document *document; /* holds the strings */
	struct settings settings;
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer *peers;
	struct weft_export exports[WEFT_MAX_EXPORTS];
	struct weft_nid allowed[WEFT_MAX_EXPORTS][WEFT_MAX_ALLOWED];
	uint32_t export_count;
	bool has[SETTINGS];
	struct note *notes;
	uint32_t note_count;
};

/* Where the options came from. All zero for those of no file. */
struct origins {
	struct place settings[SETTINGS];
	struct place nids[WEFT_MAX_NIDS];
	struct place route_nets[WEFT_MAX_ROUTES];
	struct place gateways[WEFT_MAX_ROUTES];
	struct place (*peers)[WEFT_MAX_RAILS];
};

struct reader {
	struct report *report;
	struct weft_config *config;
	struct origins origins;
};

int config_read_sections(struct reader *reader);
int config_read_eal_args(struct reader *reader);
/* An interface's, after the sections. @p section may be NULL. */
int config_read_tunables(struct reader *reader, const struct section *section, uint32_t net);
int config_read_nets(struct reader *reader);
int config_read_routes(struct reader *reader);
/* After the nets. */
int config_read_peers(struct reader *reader);
int config_read_exports(struct reader *reader);

/* A NID that a peer can have. */
int config_read_nid(const struct report *report, const struct value *value, struct weft_nid *nid);

/* Contradictions between settings, and between NIDs, routes and peers. */
int config_check_settings(const struct reader *reader);
int config_check_topology(const struct report *report, const struct weft_engine_opts *opts,
                          const struct origins *origins);

#endif
