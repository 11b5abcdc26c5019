/* Prints a command's result as YAML or JSON, and converts YAML to JSON. */
#include "common/json.h"
#include "weftctl/weftctl.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#define INDENT      2
#define NUMBER_TEXT 32U

void out_of_memory(void)
{
	say("out of memory; free some");
	exit(EXIT_FAILURE);
}

/* Pass on the result of a libyaml call, which is zero if memory ran out. */
static int checked(int result)
{
	if (result == 0)
		out_of_memory();
	return result;
}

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

/* The add_*() functions return the new node's number. */
static int add_scalar(yaml_document_t *document, const char *text, bool plain)
{
	return checked(yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
	                                        plain ? YAML_ANY_SCALAR_STYLE
	                                              : YAML_DOUBLE_QUOTED_SCALAR_STYLE));
}

static int add_value(yaml_document_t *document, json_t *value);

static int add_object(yaml_document_t *document, json_t *object)
{
	const int mapping =
		checked(yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE));
	const char *name;
	json_t *value;

	json_object_foreach(object, name, value)
	{
		/* Keys are never quoted, so that interface numbers look as they do in lnetctl. */
		const int key = add_scalar(document, name, true);
		const int node = add_value(document, value);

		checked(yaml_document_append_mapping_pair(document, mapping, key, node));
	}
	return mapping;
}

static int add_array(yaml_document_t *document, const json_t *array)
{
	const int list =
		checked(yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE));

	for (size_t i = 0; i < json_array_size(array); i++)
		checked(yaml_document_append_sequence_item(
			document, list, add_value(document, json_array_get(array, i))));
	return list;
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

static void print_yaml(json_t *value)
{
	yaml_document_t document;
	yaml_emitter_t emitter;

	checked(yaml_document_initialize(&document, NULL, NULL, NULL, true, true));
	add_value(&document, value);
	checked(yaml_emitter_initialize(&emitter));
	yaml_emitter_set_output_file(&emitter, stdout);
	yaml_emitter_set_unicode(&emitter, true);
	yaml_emitter_set_width(&emitter, -1);
	/* finish_output() reports write errors. */
	checked(yaml_emitter_dump(&emitter, &document) || ferror(stdout));
	yaml_emitter_delete(&emitter);
}

int finish(struct command *command)
{
	json_t *document = command->answer != NULL ? command->answer : json_object();

	if (command->key != NULL && command->answer != NULL && !json_is_string(document))
		document = json_pack("{so}", command->key, document);
	if (json_is_string(document)) {
		fputs(json_string_value(document), stdout);
	} else if (command->json && command->status != EXIT_USAGE) {
		if (command->status != EXIT_SUCCESS)
			json_object_set_new(document, "error", text_json(command->error.text));
		json_dumpf(document, stdout, JSON_INDENT(INDENT));
		putchar('\n');
	} else if (json_object_size(document) > 0) {
		print_yaml(document);
	}
	json_decref(document);
	if (command->status != EXIT_SUCCESS)
		say("%s", command->error.text);
	return finish_output(command->status);
}

void fail(struct command *command, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command->error.text, sizeof(command->error.text), format, arguments);
	va_end(arguments);
	command->status = EXIT_FAILURE;
	exit(finish(command));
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

	if (node->type == YAML_SCALAR_NODE)
		return json_of_scalar(node);
	if (node->type == YAML_SEQUENCE_NODE) {
		value = json_array();
		for (const yaml_node_item_t *item = node->data.sequence.items.start;
		     item < node->data.sequence.items.top; item++)
			json_array_append_new(value, json_of_node(document, *item));
	} else {
		value = json_object();
		for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
		     pair < node->data.mapping.pairs.top; pair++)
			json_object_set_new(
				value,
				(const char *)yaml_document_get_node(document, pair->key)
					->data.scalar.value,
				json_of_node(document, pair->value));
	}
	return value;
}

json_t *json_of_yaml(const char *text)
{
	yaml_document_t document;
	yaml_parser_t parser;

	checked(yaml_parser_initialize(&parser));
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
	checked(yaml_parser_load(&parser, &document));
	json_t *const value =
		yaml_document_get_root_node(&document) != NULL ? json_of_node(&document, 1) : NULL;

	yaml_document_delete(&document);
	yaml_parser_delete(&parser);
	return value;
}
