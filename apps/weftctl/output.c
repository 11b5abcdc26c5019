#include "weftctl/output.h"

#include <stdbool.h>
#include <stdio.h>

#define INDENT 2

static void write_object(json_t *object, int indent, bool is_item);

static void write_value(json_t *value, int indent)
{
	if (json_is_object(value) && json_object_size(value) > 0) {
		putchar('\n');
		write_object(value, indent + INDENT, false);
	} else if (json_is_array(value) && json_array_size(value) > 0) {
		putchar('\n');
		for (size_t i = 0; i < json_array_size(value); i++)
			write_object(json_array_get(value, i), indent + INDENT, true);
	} else if (json_is_string(value)) {
		printf(" %s\n", json_string_value(value));
	} else {
		putchar(' ');
		json_dumpf(value, stdout, JSON_ENCODE_ANY);
		putchar('\n');
	}
}

static void write_object(json_t *object, int indent, bool is_item)
{
	for (void *field = json_object_iter(object); field != NULL;
	     field = json_object_iter_next(object, field)) {
		printf("%*s%s:", indent, is_item ? "- " : "", json_object_iter_key(field));
		write_value(json_object_iter_value(field), indent);
		is_item = false;
	}
}

void output_yaml(json_t *object)
{
	write_object(object, 0, false);
}

void output_json(const json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(INDENT));
	putchar('\n');
}
