/* Parses, compares and copies export definitions. */
#include "block/spec.h"

#include "common/cli.h"
#include "common/text.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define RAM_PREFIX   "ram:"
#define ALLOW_PREFIX "allow="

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

bool export_lists(const struct weft_export *spec, struct weft_nid nid)
{
	for (uint32_t i = 0; i < spec->allowed_count; i++) {
		if (spec->allowed[i].value == nid.value)
			return true;
	}
	return false;
}

bool export_has_same_store(const struct weft_export *one, const struct weft_export *other)
{
	return one->path != NULL && other->path != NULL ? strcmp(one->path, other->path) == 0
	                                                : one->path == other->path;
}

bool export_equals(const struct weft_export *one, const struct weft_export *other)
{
	return export_has_same_store(one, other) && one->ram_bytes == other->ram_bytes &&
	       one->flags == other->flags && one->allowed_count == other->allowed_count &&
	       (one->allowed_count == 0 || memcmp(one->allowed, other->allowed,
	                                          one->allowed_count * sizeof(*one->allowed)) == 0);
}

struct weft_export *export_copy(const struct weft_export *spec)
{
	const size_t name_bytes = strlen(spec->name) + 1;
	const size_t path_bytes = spec->path != NULL ? strlen(spec->path) + 1 : 0;
	struct {
		struct weft_export spec;
		struct weft_nid allowed[WEFT_MAX_ALLOWED];
		char text[];
	} *const copy = malloc(sizeof(*copy) + name_bytes + path_bytes);

	if (copy == NULL)
		return NULL;
	copy->spec = *spec;
	copy->spec.allowed = copy->allowed;
	for (uint32_t i = 0; i < spec->allowed_count; i++)
		copy->allowed[i] = spec->allowed[i];
	copy->spec.name = memcpy(copy->text, spec->name, name_bytes);
	if (spec->path != NULL)
		copy->spec.path = memcpy(copy->text + name_bytes, spec->path, path_bytes);
	return &copy->spec;
}

struct weft_export *export_copy_absolute(const struct weft_export *spec)
{
	struct weft_export absolute = *spec;
	char *const path = spec->path != NULL ? with_absolute_path(spec->path, 0) : NULL;

	absolute.path = path;
	struct weft_export *const copy =
		path != NULL || spec->path == NULL ? export_copy(&absolute) : NULL;

	free(path);
	return copy;
}

uint32_t export_specs_find(const struct export_specs *specs, const char *name)
{
	uint32_t index = 0;

	while (index < specs->count && strcmp(specs->items[index].name, name) != 0)
		index++;
	return index;
}

bool export_specs_need_private_pool(const struct export_specs *specs)
{
	for (uint32_t i = 0; i < specs->count; i++) {
		if (export_is_restricted(&specs->items[i]))
			return true;
	}
	return false;
}
