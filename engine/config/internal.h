/*
 * What the parts of the configuration code share. A file is loaded in three steps: document.c
 * parses it with libyaml, keys.c checks its structure against the table of keys, and settings.c,
 * topology.c and host.c convert the values. format.c writes a file from the same table.
 */
#ifndef WEFT_CONFIG_INTERNAL_H
#define WEFT_CONFIG_INTERNAL_H

#include <errno.h>
#include <stdbool.h>
#include <yaml.h>

#include <weft/config.h>

#include "base/compiler.h"

#define CONFIG_VERSION   1U
#define CONFIG_MAX_KEYS  128U /* bounds the rows of config_keys[] */
#define CONFIG_MAX_NOTES 128U /* more than the pairs of a key and a reason to ignore it */

/* ---- report.c: errors and notes of the form "file:line: key: text" ---- */

/* A position in the file. The key may be NULL, and the line zero if it is not known. */
struct place {
	const char *key;
	uint32_t line;
};

/* A message about a key that is ignored. It stands for all with the same key and reason. */
struct note {
	struct weft_error message;
	const char *reason;
	struct place first;
	uint32_t count;
};

/* Where the error of one load or check goes. */
struct report {
	const char *file; /* NULL if the options do not come from a file */
	struct weft_error *error;
};

/* Write the report's error, prefixed with the file, line and key. */
PRINTF(3, 4)
void report_error(const struct report *report, struct place at, const char *format, ...);

/* Set the error and evaluate to -EINVAL: `return REFUSE(report, place, "cause; fix")`. */
#define REFUSE(...) (report_error(__VA_ARGS__), -EINVAL)

/* Set the error and return -ENOMEM. */
int report_no_memory(const struct report *report);

struct reader;

/* Add a note. The key and @p reason are not copied, and must outlive the reader. */
void report_note(struct reader *reader, struct place at, const char *reason);

/* Sort the notes by line and format their messages. */
void report_finish(struct reader *reader);

/* Return text such as " (line 7)" for use in a message, or "" if the line is not known. */
#define LINE_TEXT_BYTES 24U
const char *report_line(struct place at, char text[LINE_TEXT_BYTES]);
#define LINE_TEXT(place) report_line(place, (char[LINE_TEXT_BYTES]){0})

/* ---- The loaded configuration, and the state of loading and writing ---- */

/* The values of the settings: the keys that hold one value for the whole node. */
struct settings {
	struct weft_engine_opts opts;
	struct weft_host_config host;
	uint32_t keepalive_ms; /* only validated: the engine derives it from peer_timeout */
};

struct weft_config {
	struct settings settings;
	uint32_t lines[CONFIG_MAX_KEYS]; /* of each setting, by its row in config_keys[]; or zero */
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer *peers;
	struct weft_export exports[WEFT_MAX_EXPORTS];
	struct weft_nid allowed[WEFT_MAX_EXPORTS][WEFT_MAX_ALLOWED];
	uint32_t export_count;
	struct weft_nbd_config nbd;
	struct weft_nbd_export nbd_exports[WEFT_MAX_NBD_EXPORTS];
	uint32_t nbd_export_count;
	struct weft_nfs_config nfs;
	const char *eal_args[WEFT_MAX_EAL_ARGS];
	char *strings; /* the text that the fields above point to; has room for all of the file's */
	size_t strings_used;
	struct note notes[CONFIG_MAX_NOTES];
	uint32_t note_count;
};

/* Where in the file the NIDs, routes and peers were given. All zero if there is no file. */
struct origins {
	struct place router; /* `enable` in `routing` */
	struct place nids[WEFT_MAX_NIDS];
	struct place route_nets[WEFT_MAX_ROUTES];
	struct place gateways[WEFT_MAX_ROUTES];
	struct place (*peers)[WEFT_MAX_RAILS];
};

/* The state of loading one file. */
struct reader {
	struct report report;
	yaml_document_t document;
	struct weft_config *config;
	struct origins origins;
};

/* The state of writing one file. */
struct writer {
	yaml_document_t document;
	struct settings settings;
	struct weft_host_opts host;
	int status; /* the first error; once it is set, nothing more is added */
};

/* ---- keys.c: the table of keys ---- */

enum key_type {
	KEY_TEXT,
	KEY_SWITCH,
	KEY_CHOICE,
	KEY_COUNT,
	KEY_BYTES,
	KEY_MS,
	KEY_SECONDS,
	KEY_MAPPING,   /* if `max` is set, a list of mappings is accepted too */
	KEY_LIST,      /* a list of mappings */
	KEY_TEXT_LIST, /* a list of strings; a single string counts as a list of one */
};

struct key {
	const char *parent; /* the name of the enclosing key, or "" at the top level */
	const char *name;
	enum key_type type;
	bool required;
	uint64_t min;
	uint64_t max;               /* the largest number or choice, or a list's longest length */
	const char *const *choices; /* the words for the numbers 0 to `max` */
	size_t offset;              /* of a setting in struct settings; zero for other keys */
	/* the name of the field, if it is a number in struct weft_engine_opts */
	const char *option;
	uint64_t preset; /* the default of that field; zero if EAL or the driver decides later */
	uint32_t bit;    /* the flag that a switch sets in the field at `offset` */
	bool inverted;   /* the flag is set when the switch is off */
	const char *also_in; /* a second parent: the NI's section where Lustre has the key */
	void (*write)(struct writer *writer); /* adds a top-level list to the output */
};

/* The table ends with a row whose name is NULL. */
extern const struct key config_keys[];

/* Find the key called @p name, in any letter case, under @p parent. Returns NULL if none is. */
const struct key *config_key(const char *parent, const char *name);

/* A key's value in the file that is being loaded, or one entry of a list. */
struct value {
	struct reader *reader;
	const struct key *key;
	const yaml_node_t *node; /* NULL if the file does not have the key */
	const char *text;        /* NULL unless the node is a scalar without a NUL byte */
	struct place at;
};

/* Set the error "file:line: key: message" and evaluate to -EINVAL. */
#define REFUSE_VALUE(value, ...) REFUSE(&(value).reader->report, (value).at, __VA_ARGS__)

/* Check the version, and refuse unknown, repeated or missing keys and values of the wrong shape. */
int config_check_keys(struct value root);

/* ---- document.c: the parsed YAML ---- */

/* Parse @p text into the reader's document. The caller deletes it, even after a failure. */
int document_parse(struct reader *reader, const char *text, size_t length);
/* Replace the error if @p text has a no-break space or a Markdown fence, the likelier cause. */
void document_explain_pasted_text(const struct report *report, const char *text, size_t length);
/* Return node @p id of the document as a value of @p key, located at the node's own line. */
struct value document_value(struct reader *reader, const struct key *key, int id);
/* Return the top-level mapping. */
struct value document_root(struct reader *reader);

/* Look up a key of the table in @p mapping. The result has no node if either is absent. */
struct value value_get(struct value mapping, const char *name);
/* Count a list's entries. An absent or null value has none, and any other non-list has one. */
uint32_t value_count(struct value list);
/* Return entry @p index of the entries that value_count() counts. */
struct value value_item(struct value list, uint32_t index);
/* Return a copy of the text that the configuration owns, or NULL. Copy each value only once. */
const char *value_copy(struct value value);

/* ---- scalar.c: numbers, sizes, times, switches and paths ---- */

#define SCALAR_TEXT 128U

/* Return @p text without the blanks around it, which a quoted YAML value keeps. */
const char *scalar_trim(const char *text, char buffer[SCALAR_TEXT]);
#define TRIMMED(value) scalar_trim((value).text, (char[SCALAR_TEXT]){0})
/* Convert a value by its key's type and range. An absent value leaves @p number unchanged. */
int scalar_read(struct value value, uint64_t *number);
/* Return the text for @p number that scalar_read() accepts for @p key. */
const char *scalar_format(const struct key *key, uint64_t number, char buffer[SCALAR_TEXT]);
#define SCALAR_AS_TEXT(key, number) scalar_format(key, number, (char[SCALAR_TEXT]){0})
/* Parse a NID. */
int scalar_read_nid(struct value value, struct weft_nid *nid);
/* Refuse a path that is relative or too long. An absent value passes. */
int scalar_check_path(struct value value);
/* Append word @p index of @p count to a phrase of the form "a, b or c". */
void append_alternative(char *phrase, size_t size, const char *word, size_t index, size_t count);

/* ---- settings.c ---- */

/* Return the field of a numeric setting, or for a switch whether its flag is set. */
uint64_t setting_get(const struct settings *settings, const struct key *key);
/* Store a number that scalar_read() returned in the setting's field. */
void setting_put(struct settings *settings, const struct key *key, uint64_t number);
/* Read the settings in the top-level sections. */
int config_read_settings(struct value root);
/* Read the `tunables` or `lnd tunables` of an NI on network @p net, after the settings. */
int config_read_tunables(struct value section, uint32_t net);
/* Refuse settings that contradict each other. */
int config_check_settings(struct value root);

/* ---- topology.c and host.c: the lists, each read from the root and added to the output ---- */

int config_read_topology(struct value root);
void config_write_nets(struct writer *writer);
void config_write_routes(struct writer *writer);
void config_write_peers(struct writer *writer);

int config_read_host(struct value root);
/* Refuse a `name` of an entry that is empty, too long, or that of an earlier entry. */
int config_check_export_name(struct value exports, uint32_t index);
/* Validate the `host` of the writer's engine options, and copy it into the writer. */
int config_prepare_host(struct writer *writer, struct weft_error *error);
void config_write_eal_args(struct writer *writer);
void config_write_exports(struct writer *writer);

/* ---- gateways.c: the sections nbd and nfs ---- */

int config_read_gateways(struct value root);
void config_free_gateways(struct weft_config *config);

/* ---- check.c ---- */

/* Check that the NIDs, routes and peers of @p opts are consistent with each other. */
int config_check_topology(const struct report *report, const struct weft_engine_opts *opts,
                          const struct origins *origins);

/* ---- format.c: building the output ---- */

/* libyaml numbers the nodes of a document from 1, and the first is the root. */
#define ROOT_NODE 1

/*
 * Add a node to the mapping @p parent under @p name, or to the list @p parent if @p name is NULL.
 * The first two return the new node's number.
 */
int write_mapping(struct writer *writer, int parent, const char *name);
int write_list(struct writer *writer, int parent, const char *name);
void write_text(struct writer *writer, int parent, const char *name, const char *text);

/* ---- lustre.c: what `lnetctl export` writes and weft does not use ---- */

/* If @p name is such a key in @p mapping, add a note for @p line and return true. */
bool lustre_skip_key(struct value mapping, const char *name, uint32_t line);
/* If @p value is an IPv6 NID or is on a network without a driver, add a note and return true. */
bool lustre_skip_address(struct value value);

#endif
