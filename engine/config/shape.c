/*
 * The tree is walked twice beside the schema: before libcyaml, to explain what does not fit it,
 * and afterwards, to give the loaded values their places, to load lists of strings, and to note
 * Lustre's own keys.
 */
#include "engine/config/shape.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <weft/config.h>

#include "engine/config/lustre.h"
#include "engine/config/scalar.h"
#include "engine/config/syntax.h"

struct walk {
	struct report *report;
	yaml_document_t *tree;
};

static int walk_value(const struct walk *walk, const yaml_node_t *node,
                      const cyaml_schema_value_t *schema, struct place at, void *slot);

static const yaml_node_t *node_at(const struct walk *walk, int index)
{
	return yaml_document_get_node(walk->tree, index);
}

/* NULL for a list or a mapping, and for text with a NUL in it. */
static char *text_of(const yaml_node_t *node)
{
	char *text = node->type == YAML_SCALAR_NODE ? (char *)node->data.scalar.value : NULL;

	return text && strlen(text) == node->data.scalar.length ? text : NULL;
}

static bool is_null(const yaml_node_t *node)
{
	static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};

	for (size_t i = 0; text_of(node) && i < ARRAY_SIZE(nulls); i++)
		if (strcmp(text_of(node), nulls[i]) == 0)
			return true;
	return false;
}

/* Takes from @p room what the node amounts to with its aliases spelled out, as libcyaml does. */
static bool fits(const struct walk *walk, const yaml_node_t *node, uint32_t depth, size_t *room)
{
	const size_t bytes = 1 + (node->type == YAML_SCALAR_NODE ? node->data.scalar.length : 0);
	bool ok = depth <= SYNTAX_MAX_DEPTH && bytes <= *room;

	*room -= ok ? bytes : 0;
	if (node->type == YAML_SEQUENCE_NODE)
		for (const yaml_node_item_t *item = node->data.sequence.items.start;
		     ok && item < node->data.sequence.items.top; item++)
			ok = fits(walk, node_at(walk, *item), depth + 1, room);
	if (node->type == YAML_MAPPING_NODE)
		for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
		     ok && pair < node->data.mapping.pairs.top; pair++)
			ok = fits(walk, node_at(walk, pair->key), depth + 1, room) &&
			     fits(walk, node_at(walk, pair->value), depth + 1, room);
	return ok;
}

static const yaml_node_t *find(const struct walk *walk, const yaml_node_t *mapping, const char *key)
{
	if (mapping->type != YAML_MAPPING_NODE)
		return NULL;
	for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
	     pair < mapping->data.mapping.pairs.top; pair++) {
		const char *name = text_of(node_at(walk, pair->key));

		if (name && strcasecmp(name, key) == 0)
			return node_at(walk, pair->value);
	}
	return NULL;
}

static int refuse_with_keys(const struct walk *walk, struct place at, const char *cause,
                            const cyaml_schema_field_t *fields)
{
	char keys[320] = "";
	const char *names[SETTINGS];
	size_t count = 0;

	for (; fields->key; fields++)
		if (fields->value.type != CYAML_IGNORE)
			names[count++] = fields->key;
	for (size_t i = 0; i < count; i++)
		report_list(keys, sizeof(keys), names[i], i, count);
	return REFUSE(walk->report, at, "%s; use %s", cause, keys);
}

/* The struct value or struct doc_list that holds the field, or its pointer to a mapping. */
static void *slot_of(const cyaml_schema_field_t *field, uint8_t *data)
{
	if (!data)
		return NULL;
	if (field->value.type == CYAML_STRING)
		return data + field->data_offset - offsetof(struct value, text);
	if (field->value.type == CYAML_SEQUENCE)
		return data + field->data_offset - offsetof(struct doc_list, items);
	return *(void **)(void *)(data + field->data_offset);
}

static int walk_mapping(const struct walk *walk, const yaml_node_t *node,
                        const cyaml_schema_field_t *fields, struct place at, void *data)
{
	uint32_t seen[SETTINGS] = {0};
	int status = 0;

	if (node->type != YAML_MAPPING_NODE)
		return refuse_with_keys(walk, at, "lines of 'key: value' belong here", fields);
	for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
	     pair < node->data.mapping.pairs.top && !status; pair++) {
		const yaml_node_t *key = node_at(walk, pair->key);
		struct place here = {text_of(key), syntax_line(key->start_mark)};
		size_t i = 0;

		if (!here.key)
			return refuse_with_keys(walk, here, "a key must be a word", fields);
		if (strcmp(here.key, "<<") == 0)
			return REFUSE(
				walk->report, here,
				"merge keys are not read; write the keys out, or give the alias "
				"as the whole value");
		while (fields[i].key && (fields[i].value.type == CYAML_IGNORE ||
		                         strcasecmp(fields[i].key, here.key) != 0))
			i++;
		if (!fields[i].key) {
			if (lustre_skip_key(data ? walk->report : NULL, at.key ? at.key : "",
			                    here.key, here.line))
				continue;
			return refuse_with_keys(walk, here, "there is no such key here", fields);
		}
		here.key = fields[i].key;
		if (seen[i])
			return REFUSE(walk->report, here, "it is given twice (line %u); keep one",
			              seen[i]);
		seen[i] = here.line;
		status = walk_value(walk, node_at(walk, pair->value), &fields[i].value, here,
		                    slot_of(&fields[i], data));
	}
	for (size_t i = 0; fields[i].key && !status; i++)
		if (!seen[i] && !(fields[i].value.flags & CYAML_FLAG_OPTIONAL))
			status = REFUSE(walk->report, at, "this entry has no '%s'; add it",
			                fields[i].key);
	return status;
}

static int append_text(const struct walk *walk, const yaml_node_t *node, struct place at,
                       struct doc_list *list)
{
	if (!list->items)
		list->items = calloc(MAX_TEXTS, sizeof(char *));
	char *text = list->items ? strdup(text_of(node)) : NULL;

	if (!text)
		return report_no_memory(walk->report);
	CONTAINER_OF(list, struct doc_texts, list)->places[list->count] = at;
	((char **)list->items)[list->count++] = text;
	return 0;
}

static int walk_item(const struct walk *walk, const yaml_node_t *node,
                     const cyaml_schema_value_t *entry, struct place at, struct doc_list *list,
                     size_t index)
{
	if (!list)
		return walk_value(walk, node, entry, at, NULL);
	if (entry->type == CYAML_STRING)
		return append_text(walk, node, at, list);
	return walk_value(walk, node, entry, at, (uint8_t *)list->items + index * entry->data_size);
}

static int walk_list(const struct walk *walk, const yaml_node_t *node,
                     const cyaml_schema_value_t *schema, struct place at, struct doc_list *list)
{
	const cyaml_schema_value_t *entry = schema->sequence.entry;
	int status = 0;

	/* One string stands for a list of one. */
	if (node->type == YAML_SCALAR_NODE && entry->type == CYAML_STRING)
		return walk_item(walk, node, entry, at, list, 0);
	if (node->type != YAML_SEQUENCE_NODE)
		return REFUSE(
			walk->report, at,
			"a list belongs here; start each entry on a line of its own with '- '");
	for (size_t i = 0;
	     node->data.sequence.items.start + i < node->data.sequence.items.top && !status; i++) {
		const yaml_node_t *item = node_at(walk, node->data.sequence.items.start[i]);

		at.line = syntax_line(item->start_mark);
		if (i == schema->sequence.max)
			return REFUSE(walk->report, at,
			              "this entry is one too many; give at most %u",
			              schema->sequence.max);
		status = walk_item(walk, item, entry, at, list, i);
	}
	return status;
}

/* @p slot is what libcyaml made of the node, or NULL. */
static int walk_value(const struct walk *walk, const yaml_node_t *node,
                      const cyaml_schema_value_t *schema, struct place at, void *slot)
{
	if (slot)
		*(struct place *)slot = at;
	if (schema->type == CYAML_STRING)
		return text_of(node)
		               ? 0
		               : REFUSE(walk->report, at,
		                        "one value belongs here; write it as plain text after the colon");
	if ((schema->flags & CYAML_FLAG_OPTIONAL) && is_null(node))
		return 0;
	if (schema->type == CYAML_SEQUENCE)
		return walk_list(walk, node, schema, at, slot);
	return walk_mapping(walk, node, schema->mapping.fields, at, slot);
}

/* First, since a later version may have keys that this one does not know. */
static int check_version(const struct walk *walk, const yaml_node_t *node)
{
	const struct value value = {{"version", syntax_line(node->start_mark)}, text_of(node)};
	const struct scalar_rule rule = {SCALAR_COUNT, 1, CONFIG_VERSION, NULL};
	uint64_t version;

	if (!scalar_read(walk->report, &value, rule, &version))
		return 0;
	return REFUSE(walk->report, value.at,
	              "this release reads version %u, and not '%.64s'; correct it, or upgrade weft",
	              CONFIG_VERSION, value.text);
}

static int load(const struct walk *walk, const char *text, size_t length,
                const cyaml_schema_value_t **schema, struct document **document)
{
	const yaml_node_t *root = yaml_document_get_root_node(walk->tree);
	size_t room = WEFT_MAX_CONFIG_BYTES;

	/* That is what the shell's > leaves if the command fails, so it must not pass for a node.
	 */
	if (!root || is_null(root) ||
	    (root->type == YAML_MAPPING_NODE &&
	     root->data.mapping.pairs.start == root->data.mapping.pairs.top))
		return REFUSE(walk->report, (struct place){.line = 1},
		              "the file has no settings; restore it, or write 'version: %u' to ask "
		              "for the defaults",
		              CONFIG_VERSION);
	const struct place top = {.line = syntax_line(root->start_mark)};
	const yaml_node_t *version = find(walk, root, "version");
	const yaml_node_t *routing = find(walk, root, "routing");

	if (!fits(walk, root, 0, &room))
		return REFUSE(walk->report, top,
		              "its aliases repeat more than a configuration holds; use fewer");
	*schema = config_schema(routing && routing->type == YAML_SEQUENCE_NODE);
	if ((version && check_version(walk, version)) || walk_value(walk, root, *schema, top, NULL))
		return -EINVAL;

	const cyaml_err_t outcome = cyaml_load_data((const uint8_t *)text, length, &config_cyaml,
	                                            *schema, (cyaml_data_t **)document, NULL);

	if (outcome == CYAML_ERR_OOM)
		return report_no_memory(walk->report);
	if (outcome != CYAML_OK)
		return REFUSE(walk->report, top, "%s; write the file without anchors and tags",
		              cyaml_strerror(outcome));
	return walk_value(walk, root, *schema, top, *document);
}

int shape_load(struct report *report, const char *text, size_t length,
               const cyaml_schema_value_t **schema, struct document **document)
{
	yaml_document_t tree;
	int status = syntax_parse(report, text, length, &tree);

	if (status)
		return status;
	status = load(&(struct walk){report, &tree}, text, length, schema, document);
	yaml_document_delete(&tree);
	return status;
}
