/* The stores that weftd serves. */
#include <string.h>
#include <strings.h>

#include "engine/config/reader.h"

#define MAX_RAM_BYTES (UINT64_C(64) << 40)

static int check_name(const struct report *report, const struct doc_export *first,
                      const struct doc_export *entry)
{
	const struct value *name = &entry->name;

	if (!*name->text || strlen(name->text) > WEFT_MAX_EXPORT_NAME)
		return REFUSE(report, name->at, "it is empty or too long; give 1 to %u bytes",
		              WEFT_MAX_EXPORT_NAME);
	for (const struct doc_export *other = first; other < entry; other++)
		if (strcmp(other->name.text, name->text) == 0)
			return REFUSE(report, name->at, "'%.64s' is given twice%s; rename one",
			              name->text, LINE_TEXT(other->name.at));
	return 0;
}

static int read_store(const struct report *report, const struct doc_export *entry,
                      struct weft_export *export)
{
	const struct scalar_rule size = {SCALAR_BYTES, 1, MAX_RAM_BYTES, NULL};
	const char *path = entry->path.text;

	if (!path && !entry->ram.text)
		return REFUSE(report, entry->at,
		              "this entry has no 'path' and no 'ram'; add one of them");
	if (path && entry->ram.text)
		return REFUSE(report, entry->ram.at, "path%s names the store too; keep one",
		              LINE_TEXT(entry->path.at));
	if (scalar_check_path(report, &entry->path))
		return -EINVAL;
	export->path = path;
	return scalar_read(report, &entry->ram, size, &export->ram_bytes);
}

static int read_allowed(const struct report *report, const struct doc_texts *allowed,
                        struct weft_nid *nids, struct weft_export *export)
{
	const struct doc_list *list = &allowed->list;
	char *const *texts = list->items;

	/* Taking out the last NID must not open the export to every shared-memory client. */
	if (list->at.line && !list->count)
		return REFUSE(
			report, list->at,
			"the list is empty; add a NID or 'any', or remove the key to serve over "
			"shared memory only");
	export->allowed = nids;
	for (uint32_t i = 0; i < list->count; i++) {
		const struct value value = {allowed->places[i], texts[i]};

		if (strcasecmp(scalar_trim(&value), "any") == 0)
			export->flags |= WEFT_EXPORT_ALLOW_ANY;
		else if (!strchr(value.text, '@'))
			return REFUSE(report, value.at,
			              "'%.64s' is not a NID; give one like 192.0.2.7@tcp, or 'any'",
			              value.text);
		else if (config_read_nid(report, &value, &nids[export->allowed_count++]))
			return -EINVAL;
	}
	return 0;
}

static int read_flag(const struct report *report, const struct value *value, uint32_t flag,
                     struct weft_export *export)
{
	uint64_t on = 0;
	const int status =
		scalar_read(report, value, (struct scalar_rule){.kind = SCALAR_SWITCH}, &on);

	if (on)
		export->flags |= flag;
	return status;
}

int config_read_exports(struct reader *reader)
{
	const struct report *report = reader->report;
	struct weft_config *config = reader->config;
	const struct doc_export *entries = config->document->exports.items;

	config->export_count = config->document->exports.count;
	for (uint32_t i = 0; i < config->export_count; i++) {
		const struct doc_export *entry = &entries[i];
		struct weft_export *export = &config->exports[i];

		if (check_name(report, entries, entry) || read_store(report, entry, export) ||
		    read_flag(report, &entry->read_only, WEFT_EXPORT_READ_ONLY, export) ||
		    read_flag(report, &entry->insecure, WEFT_EXPORT_INSECURE, export) ||
		    read_allowed(report, &entry->allowed, config->allowed[i], export))
			return -EINVAL;
		export->name = entry->name.text;
	}
	return 0;
}
