#include "engine/config/syntax.h"

#include <string.h>

#define MAX_ANCHORS 256U /* each is compared with all the others */

struct source {
	const struct report *report;
	const char *text;
	size_t length;
	yaml_parser_t parser;
};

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

static int explain(const struct source *source)
{
	const yaml_parser_t *parser = &source->parser;
	const struct place at = {.line = syntax_line(parser->problem_mark)};
	const struct place begun = {.line = parser->context ? syntax_line(parser->context_mark)
	                                                    : 0};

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
	              parser->context ? parser->context : "", LINE_TEXT(begun));
}

/* Before a tree is built, because libyaml has no limits, and deep nesting takes it very long. */
static int check_extent(struct source *source)
{
	uint32_t documents = 0;
	uint32_t depth = 0;
	uint32_t anchors = 0;

	for (uint32_t events = 0;; events++) {
		yaml_event_t event;

		if (!yaml_parser_parse(&source->parser, &event))
			return explain(source);
		const struct place at = {.line = syntax_line(event.start_mark)};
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
		if (depth > SYNTAX_MAX_DEPTH || events > SYNTAX_MAX_NODES || anchors > MAX_ANCHORS)
			return REFUSE(
				source->report, at,
				"this is more than a configuration holds; keep to %u levels, %u "
				"anchors and %u values",
				SYNTAX_MAX_DEPTH, MAX_ANCHORS, SYNTAX_MAX_NODES);
	}
}

static bool begin(struct source *source)
{
	if (!yaml_parser_initialize(&source->parser))
		return false;
	yaml_parser_set_input_string(&source->parser, (const uint8_t *)source->text,
	                             source->length);
	return true;
}

int syntax_parse(const struct report *report, const char *text, size_t length,
                 yaml_document_t *tree)
{
	struct source source = {.report = report, .text = text, .length = length};
	int status;

	if (!begin(&source))
		return report_no_memory(report);
	status = check_extent(&source);
	yaml_parser_delete(&source.parser);
	if (status)
		return status;
	if (!begin(&source))
		return report_no_memory(report);
	status = yaml_parser_load(&source.parser, tree) ? 0 : explain(&source);
	yaml_parser_delete(&source.parser);
	return status;
}

void syntax_blame_pasting(const struct report *report, const char *text, size_t length)
{
	struct place at = {.line = 1};
	bool may_be_meant = false; /* in a comment, or in quotes */

	for (size_t i = 0; i + 1 < length; i++) {
		const char *cause = NULL;

		if (memcmp(text + i, "\xc2\xa0", 2) == 0)
			cause = "a no-break space is no space to YAML; type a plain one";
		else if (memcmp(text + i, "``", 2) == 0)
			cause = "this is Markdown's fence, and not YAML; remove the line";
		if (cause && !may_be_meant) {
			report_error(report, at, "%s", cause);
			return;
		}
		at.line += text[i] == '\n';
		may_be_meant = text[i] != '\n' && (may_be_meant || strchr("#'\"", text[i]));
	}
}
