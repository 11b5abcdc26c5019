/* Parses export definitions. */
#include "block/spec.h"

#include "common/cli.h"
#include "common/text.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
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

static void parse_store(struct weft_export *spec, const char *field)
{
	const char *const size = skip_prefix(field, RAM_PREFIX);

	if (strlen(field) >= PATH_MAX)
		usage_error("--export %s is too long; give a path of less than %d bytes",
		            spec->name, PATH_MAX);
	if (size == NULL) {
		spec->path = field;
		return;
	}
	spec->ram_bytes = cli_size("--export size", size, MAX_RAM_BYTES);
	if (spec->ram_bytes == 0)
		usage_error("--export %s cannot have size 0; give one such as ram:64m", spec->name);
}

static void parse_option(struct weft_export *spec, struct weft_nid *allowed, const char *field)
{
	const char *const nid = skip_prefix(field, ALLOW_PREFIX);

	if (strcmp(field, "ro") == 0)
		spec->flags |= WEFT_EXPORT_READ_ONLY;
	else if (strcmp(field, "insecure") == 0)
		spec->flags |= WEFT_EXPORT_INSECURE;
	else if (nid == NULL)
		usage_error(
			"--export %s has the unknown option '%s'; use ro, allow=NID, allow=any or insecure, and a symbolic link for a path with a comma",
			spec->name, field);
	else if (spec->allowed_count + !!(spec->flags & WEFT_EXPORT_ALLOW_ANY) == WEFT_MAX_ALLOWED)
		usage_error("--export %s allows too many NIDs; give at most %u", spec->name,
		            WEFT_MAX_ALLOWED);
	else if (strcasecmp(nid, "any") == 0)
		spec->flags |= WEFT_EXPORT_ALLOW_ANY;
	else
		allowed[spec->allowed_count++] = cli_nid(nid);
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
	if (specs->count == WEFT_MAX_EXPORTS)
		usage_error("--export '%.300s' is one too many; give at most %u", text,
		            WEFT_MAX_EXPORTS);
	struct weft_export *const spec = &specs->items[specs->count++];
	struct weft_nid *const allowed = calloc(WEFT_MAX_ALLOWED, sizeof(*allowed));
	char *fields = strdup(text);

	if (allowed == NULL || fields == NULL) {
		say("out of memory; free some");
		exit(EXIT_FAILURE);
	}
	*spec = (struct weft_export){.name = strsep(&fields, "="), .allowed = allowed};
	for (const struct weft_export *other = specs->items; other < spec; other++) {
		if (strcmp(other->name, spec->name) == 0)
			usage_error("--export %s is given twice; rename one", spec->name);
	}
	parse_store(spec, strsep(&fields, ","));
	while (fields != NULL)
		parse_option(spec, allowed, strsep(&fields, ","));
}
