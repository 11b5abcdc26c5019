/* Text to libyaml's tree, whose nodes know their lines. */
#ifndef WEFT_CONFIG_SYNTAX_H
#define WEFT_CONFIG_SYNTAX_H

#include <yaml.h>

#include "engine/config/report.h"

/* Far more than any configuration has, and little enough to keep time and memory small. */
#define SYNTAX_MAX_DEPTH 16U
#define SYNTAX_MAX_NODES (1U << 21)

/* On success, yaml_document_delete() @p tree. */
int syntax_parse(const struct report *report, const char *text, size_t length,
                 yaml_document_t *tree);

/* After a refusal: if the text has a mark of having been pasted from a page, name that instead. */
void syntax_blame_pasting(const struct report *report, const char *text, size_t length);

static inline uint32_t syntax_line(yaml_mark_t mark)
{
	return (uint32_t)mark.line + 1;
}

#endif
