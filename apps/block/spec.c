/* Parses export definitions. */
#include "block/spec.h"

#include "common/cli.h"
#include "common/text.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define RAM_PREFIX    "ram:"
#define ALLOW_PREFIX  "allow="
#define MAX_RAM_BYTES (UINT64_C(64) << 40)

static_assert(WEFT_MAX_EXPORT_NAME == BLOCK_MAX_NAME, "a configured name fits the protocol");

/* Returns the rest of @p text after @p prefix, or NULL if it does not start with that. */
static const char *skip_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static void parse_store(struct export_spec *spec, const char *field)
{
	const char *const size = skip_prefix(field, RAM_PREFIX);

	if (strlen(field) >= PATH_MAX)
		usage_error("--export %s is too long; give a path of less than %d bytes",
		            spec->name, PATH_MAX);
	if (size == NULL) {
		memcpy(spec->path, field, strlen(field) + 1);
		return;
	}
	spec->ram_bytes = cli_size("--export size", size, MAX_RAM_BYTES);
	if (spec->ram_bytes == 0)
		usage_error("--export %s cannot have size 0; give one such as ram:64m", spec->name);
}

static void parse_option(struct export_spec *spec, const char *field)
{
	const char *const nid = skip_prefix(field, ALLOW_PREFIX);

	if (strcmp(field, "ro") == 0)
		spec->read_only = true;
	else if (strcmp(field, "insecure") == 0)
		spec->insecure = true;
	else if (nid == NULL)
		usage_error(
			"--export %s has the unknown option '%s'; use ro, allow=NID, allow=any or insecure, and a symbolic link for a path with a comma",
			spec->name, field);
	else if (spec->allowed_count + spec->allow_any == MAX_ALLOWED)
		usage_error("--export %s allows too many NIDs; give at most %u", spec->name,
		            MAX_ALLOWED);
	else if (strcasecmp(nid, "any") == 0)
		spec->allow_any = true;
	else
		spec->allowed[spec->allowed_count++] = cli_nid(nid);
}

void export_specs_add(struct export_specs *specs, const char *text)
{
	const size_t name_length = strcspn(text, "=");
	const char *const rest = text + name_length;

	if (name_length == 0 || rest[0] == '\0' || rest[1] == '\0' || rest[1] == ',')
		usage_error(
			"--export '%.300s' lacks a name or a store; write NAME=PATH or NAME=ram:SIZE",
			text);
	if (name_length > BLOCK_MAX_NAME)
		usage_error("--export '%.20s...' has too long a name; give at most %u bytes", text,
		            BLOCK_MAX_NAME);
	if (specs->count == MAX_EXPORTS)
		usage_error("--export '%.300s' is one too many; give at most %u", text,
		            MAX_EXPORTS);
	struct export_spec *const spec = &specs->items[specs->count++];

	*spec = (struct export_spec){0};
	memcpy(spec->name, text, name_length);
	for (const struct export_spec *other = specs->items; other < spec; other++) {
		if (strcmp(other->name, spec->name) == 0)
			usage_error("--export %s is given twice; rename one", spec->name);
	}
	char *fields = strdupa(rest + 1);

	parse_store(spec, strsep(&fields, ","));
	while (fields != NULL)
		parse_option(spec, strsep(&fields, ","));
}

void export_specs_copy(struct export_specs *specs, const struct weft_config *config)
{
	const struct weft_export *given;

	for (specs->count = 0; (given = weft_config_export(config, specs->count)) != NULL;) {
		struct export_spec *const spec = &specs->items[specs->count++];

		*spec = (struct export_spec){.ram_bytes = given->ram_bytes,
		                             .read_only = given->flags & WEFT_EXPORT_READ_ONLY,
		                             .allow_any = given->flags & WEFT_EXPORT_ALLOW_ANY,
		                             .insecure = given->flags & WEFT_EXPORT_INSECURE,
		                             .allowed_count = given->allowed_count};
		snprintf(spec->name, sizeof(spec->name), "%s", given->name);
		snprintf(spec->path, sizeof(spec->path), "%s",
		         given->path != NULL ? given->path : "");
		memcpy(spec->allowed, given->allowed,
		       given->allowed_count * sizeof(*spec->allowed));
	}
}
