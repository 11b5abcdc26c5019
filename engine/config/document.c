/* Parses text into a libyaml document within fixed limits, and looks up values in it. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/config/internal.h"

/* These limits are far above any real configuration, and bound the time and memory of a load. */
#define MAX_DEPTH   16U
#define MAX_NODES   (1U << 21)
#define MAX_ANCHORS 256U /* libyaml compares each anchor with all the others */

struct source {
	const struct report *report;
	const char *text;
	size_t length;
	yaml_parser_t parser;
};

static struct place place_of(yaml_mark_t mark)
{
	return (struct place){.line = (uint32_t)mark.line + 1};
}

static uint32_t line_at(const struct source *source, size_t offset)
{
	uint32_t line = 1;

	for (size_t i = 0; i < MIN_OF(offset, source->length); i++)
		line += source->text[i] == '\n';
	return line;
}

static bool is_indented_by_tab(const struct source *source, uint32_t line)
{
	size_t i = 0;

	for (; i < source->length && line > 1; i++)
		line -= source->text[i] == '\n';
	while (i < source->length && source->text[i] == ' ')
		i++;
	return i < source->length && source->text[i] == '\t';
}

static int report_parser_error(const struct source *source)
{
	const yaml_parser_t *parser = &source->parser;
	const struct place at = place_of(parser->problem_mark);

	if (parser->error == YAML_MEMORY_ERROR)
		return report_no_memory(source->report);
	if (parser->error == YAML_READER_ERROR)
		return REFUSE(source->report,
		              (struct place){.line = line_at(source, parser->problem_offset)},
		              "%s; save the file as text in UTF-8", parser->problem);
	if (is_indented_by_tab(source, at.line))
		return REFUSE(source->report, at, "YAML takes no tab here; indent with spaces");
	if (parser->error == YAML_COMPOSER_ERROR)
		return REFUSE(source->report, at, "%s; define each &anchor once, above its *alias",
		              parser->context ? parser->context : parser->problem);
	return REFUSE(source->report, at,
	              "%s%s%s%s; check the indentation, the quotes and the space after each colon",
	              parser->problem, parser->context ? " " : "",
	              parser->context ? parser->context : "",
	              parser->context ? LINE_TEXT(place_of(parser->context_mark)) : "");
}

/*
 * Check the limits on the stream of parser events, before a document is built: libyaml has no
 * limits of its own, and takes very long over deep nesting.
 */
static int check_limits(struct source *source)
{
	uint32_t documents = 0;
	uint32_t depth = 0;
	uint32_t anchors = 0;

	for (uint32_t events = 0;; events++) {
		yaml_event_t event;

		if (!yaml_parser_parse(&source->parser, &event))
			return report_parser_error(source);
		const struct place at = place_of(event.start_mark);
		const yaml_event_type_t type = event.type;
		const bool opens =
			type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
		const bool has_content =
			opens || (type == YAML_SCALAR_EVENT && event.data.scalar.length);

		anchors += (type == YAML_SCALAR_EVENT && event.data.scalar.anchor) ||
		           (type == YAML_MAPPING_START_EVENT && event.data.mapping_start.anchor) ||
		           (type == YAML_SEQUENCE_START_EVENT && event.data.sequence_start.anchor);
		yaml_event_delete(&event);
		if (type == YAML_STREAM_END_EVENT)
			return 0;
		documents += type == YAML_DOCUMENT_START_EVENT;
		depth += opens;
		depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
		if (documents > 1 && has_content)
			return REFUSE(source->report, at,
			              "a second document begins; remove the --- above it");
		if (depth > MAX_DEPTH || events > MAX_NODES || anchors > MAX_ANCHORS)
			return REFUSE(
				source->report, at,
				"this is more than a configuration holds; keep to %u levels, %u "
				"anchors and %u values",
				MAX_DEPTH, MAX_ANCHORS, MAX_NODES);
	}
}

/* Parse the text into @p document, or only check the limits if @p document is NULL. */
static int run_parser(struct source *source, yaml_document_t *document)
{
	int status = 0;

	if (!yaml_parser_initialize(&source->parser))
		return report_no_memory(source->report);
	yaml_parser_set_input_string(&source->parser, (const uint8_t *)source->text,
	                             source->length);
	if (!document)
		status = check_limits(source);
	else if (!yaml_parser_load(&source->parser, document))
		status = report_parser_error(source);
	yaml_parser_delete(&source->parser);
	return status;
}

/* Subtract the size of node @p id, with aliases expanded, from @p room. False if it is too big. */
static bool expansion_fits(yaml_document_t *document, int id, uint32_t depth, size_t *room)
{
	const yaml_node_t *node = yaml_document_get_node(document, id);
	const size_t bytes = 1 + (node->type == YAML_SCALAR_NODE ? node->data.scalar.length : 0);
	bool ok = depth <= MAX_DEPTH && bytes <= *room;

	*room -= ok ? bytes : 0;
	if (node->type == YAML_SEQUENCE_NODE)
		for (const yaml_node_item_t *item = node->data.sequence.items.start;
		     ok && item < node->data.sequence.items.top; item++)
			ok = expansion_fits(document, *item, depth + 1, room);
	if (node->type == YAML_MAPPING_NODE)
		for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
		     ok && pair < node->data.mapping.pairs.top; pair++)
			ok = expansion_fits(document, pair->key, depth + 1, room) &&
			     expansion_fits(document, pair->value, depth + 1, room);
	return ok;
}

static bool is_null(struct value value)
{
	static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};

	for (size_t i = 0; value.text && i < ARRAY_SIZE(nulls); i++)
		if (strcmp(value.text, nulls[i]) == 0)
			return true;
	return !value.node;
}

/* Check the whole document, and allocate the memory for value_copy(). */
static int check_root(struct value root)
{
	size_t room = WEFT_MAX_CONFIG_BYTES;

	/* A failed `command > file` leaves an empty file, which must not start a default node. */
	if (is_null(root) ||
	    (root.node->type == YAML_MAPPING_NODE &&
	     root.node->data.mapping.pairs.start == root.node->data.mapping.pairs.top))
		return REFUSE(&root.reader->report, (struct place){.line = 1},
		              "the file has no settings; restore it, or write 'version: %u' to ask "
		              "for the defaults",
		              CONFIG_VERSION);
	if (!expansion_fits(&root.reader->document, ROOT_NODE, 0, &room))
		return REFUSE_VALUE(
			root, "its aliases repeat more than a configuration holds; use fewer");
	root.reader->config->strings = malloc(WEFT_MAX_CONFIG_BYTES - room);
	return root.reader->config->strings ? 0 : report_no_memory(&root.reader->report);
}

int document_parse(struct reader *reader, const char *text, size_t length)
{
	struct source source = {.report = &reader->report, .text = text, .length = length};
	int status = run_parser(&source, NULL);

	if (!status)
		status = run_parser(&source, &reader->document);
	return status ? status : check_root(document_root(reader));
}

void document_explain_pasted_text(const struct report *report, const char *text, size_t length)
{
	struct place at = {.line = 1};
	bool in_comment_or_quotes = false;

	for (size_t i = 0; i + 1 < length; i++) {
		const char *cause = NULL;

		if (memcmp(text + i, "\xc2\xa0", 2) == 0)
			cause = "a no-break space is no space to YAML; type a plain one";
		else if (memcmp(text + i, "``", 2) == 0)
			cause = "this is Markdown's fence, and not YAML; remove the line";
		if (cause && !in_comment_or_quotes) {
			report_error(report, at, "%s", cause);
			return;
		}
		at.line += text[i] == '\n';
		in_comment_or_quotes =
			text[i] != '\n' && (in_comment_or_quotes || strchr("#'\"", text[i]));
	}
}

struct value document_value(struct reader *reader, const struct key *key, int id)
{
	const yaml_node_t *node = yaml_document_get_node(&reader->document, id);
	struct value value = {.reader = reader, .key = key, .node = node};

	if (!node)
		return value;
	value.at = place_of(node->start_mark);
	value.at.key = *key->name ? key->name : NULL;
	if (node->type == YAML_SCALAR_NODE &&
	    !memchr(node->data.scalar.value, '\0', node->data.scalar.length))
		value.text = (const char *)node->data.scalar.value;
	return value;
}

struct value document_root(struct reader *reader)
{
	static const struct key top_level = {.name = "", .type = KEY_MAPPING};

	return document_value(reader, &top_level, ROOT_NODE);
}

struct value value_get(struct value mapping, const char *name)
{
	struct value value = {.reader = mapping.reader, .key = config_key(mapping.key->name, name)};

	if (!mapping.node || mapping.node->type != YAML_MAPPING_NODE)
		return value;
	for (const yaml_node_pair_t *pair = mapping.node->data.mapping.pairs.start;
	     pair < mapping.node->data.mapping.pairs.top && !value.node; pair++) {
		const struct value given = document_value(value.reader, value.key, pair->key);

		if (given.text && strcasecmp(given.text, name) == 0) {
			value = document_value(value.reader, value.key, pair->value);
			value.at = given.at;
		}
	}
	return value;
}

uint32_t value_count(struct value list)
{
	if (!list.node || list.node->type != YAML_SEQUENCE_NODE)
		return !is_null(list);
	return (uint32_t)(list.node->data.sequence.items.top -
	                  list.node->data.sequence.items.start);
}

struct value value_item(struct value list, uint32_t index)
{
	if (list.node->type != YAML_SEQUENCE_NODE)
		return list;
	return document_value(list.reader, list.key, list.node->data.sequence.items.start[index]);
}

const char *value_copy(struct value value)
{
	struct weft_config *config = value.reader->config;
	char *copy = config->strings + config->strings_used;

	if (!value.text)
		return NULL;
	config->strings_used += strlen(value.text) + 1;
	return memcpy(copy, value.text, strlen(value.text) + 1);
}
