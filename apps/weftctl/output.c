/* Prints answers as YAML or JSON, and converts YAML to JSON. */
#include "common/text.h"
#include "weftctl/weftctl.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#define INDENT      2
#define NUMBER_TEXT 32U

/*
 * Whether a string can be written without quotes. libyaml quotes text that would not parse, but not
 * text that a reader would take for a number, a boolean or null.
 */
static bool reads_as_text(const char *text)
{
	static const char *const others[] = {"y",   "n",    "yes",   "no",  "on",
	                                     "off", "true", "false", "null"};

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (strcasecmp(text, others[i]) == 0)
			return false;
	return isalpha((unsigned char)*text) || strchr(text, '@') != NULL;
}

/* The add_*() functions return the new node's number, or zero on failure. */
static int add_scalar(yaml_document_t *document, const char *text, bool plain)
{
	return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
	                                plain ? YAML_ANY_SCALAR_STYLE
	                                      : YAML_DOUBLE_QUOTED_SCALAR_STYLE);
}

static int add_value(yaml_document_t *document, json_t *value);

static int add_object(yaml_document_t *document, json_t *object)
{
	const int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value)
	{
		/* Keys are never quoted, so that interface numbers look as they do in lnetctl. */
		const int key = add_scalar(document, name, true);
		const int node = add_value(document, value);

		if (!mapping || !key || !node ||
		    !yaml_document_append_mapping_pair(document, mapping, key, node))
			return 0;
	}
	return mapping;
}

static int add_array(yaml_document_t *document, const json_t *array)
{
	const int sequence = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);

	for (size_t i = 0; sequence && i < json_array_size(array); i++) {
		const int node = add_value(document, json_array_get(array, i));

		if (!node || !yaml_document_append_sequence_item(document, sequence, node))
			return 0;
	}
	return sequence;
}

static int add_value(yaml_document_t *document, json_t *value)
{
	char text[NUMBER_TEXT] = {0};

	if (json_is_object(value))
		return add_object(document, value);
	if (json_is_array(value))
		return add_array(document, value);
	if (json_is_string(value))
		return add_scalar(document, json_string_value(value),
		                  reads_as_text(json_string_value(value)));
	json_dumpb(value, text, sizeof(text) - 1, JSON_ENCODE_ANY);
	return add_scalar(document, text, true);
}

bool output_yaml(json_t *value)
{
	yaml_document_t document;
	yaml_emitter_t emitter;
	bool written;

	if (!yaml_document_initialize(&document, NULL, NULL, NULL, true, true))
		return false;
	if (!add_value(&document, value) || !yaml_emitter_initialize(&emitter)) {
		yaml_document_delete(&document);
		return false;
	}
	yaml_emitter_set_output_file(&emitter, stdout);
	yaml_emitter_set_unicode(&emitter, true);
	yaml_emitter_set_width(&emitter, -1);
	written = yaml_emitter_dump(&emitter, &document) || ferror(stdout);
	yaml_emitter_delete(&emitter);
	return written;
}

bool output_json(const json_t *value)
{
	const bool written = json_dumpf(value, stdout, JSON_INDENT(INDENT)) == 0;

	putchar('\n');
	return written || ferror(stdout);
}

static json_t *json_of_scalar(const yaml_node_t *node)
{
	const char *const text = (const char *)node->data.scalar.value;
	json_t *const typed = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE
	                              ? json_loads(text, JSON_DECODE_ANY, NULL)
	                              : NULL;

	if (json_is_integer(typed) || json_is_boolean(typed))
		return typed;
	json_decref(typed);
	return json_string(text);
}

static json_t *json_of_node(yaml_document_t *document, int number)
{
	const yaml_node_t *const node = yaml_document_get_node(document, number);
	json_t *value;
	int status = 0;

	if (node->type == YAML_SCALAR_NODE)
		return json_of_scalar(node);
	if (node->type == YAML_SEQUENCE_NODE) {
		value = json_array();
		for (const yaml_node_item_t *item = node->data.sequence.items.start;
		     item < node->data.sequence.items.top; item++)
			status |= json_array_append_new(value, json_of_node(document, *item));
	} else {
		value = json_object();
		for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
		     pair < node->data.mapping.pairs.top; pair++)
			status |= json_object_set_new(
				value,
				(const char *)yaml_document_get_node(document, pair->key)
					->data.scalar.value,
				json_of_node(document, pair->value));
	}
	if (status != 0)
		json_decref(value);
	return status == 0 ? value : NULL;
}

json_t *json_of_yaml(const char *text)
{
	yaml_document_t document;
	yaml_parser_t parser;
	json_t *value = NULL;

	if (!yaml_parser_initialize(&parser))
		return NULL;
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
	if (yaml_parser_load(&parser, &document)) {
		value = yaml_document_get_root_node(&document) != NULL ? json_of_node(&document, 1)
		                                                       : NULL;
		yaml_document_delete(&document);
	}
	yaml_parser_delete(&parser);
	return value;
}
