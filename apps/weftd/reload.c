/* Changes a running weftd, and works out what a reload of its file must change. */
#include "common/text.h"
#include "weftd/weftd.h"

#include <errno.h>

int daemon_change(struct daemon *daemon, const struct export_specs *exports,
                  const struct options *options, struct weft_error *error)
{
	struct host *const host = host_create(&daemon->described, exports, error);
	struct block_change *change = NULL;
	int rc = host != NULL ? block_change_prepare(daemon->target, exports, &change, error)
	                      : -ENOMEM;

	if (rc == 0 && options != NULL) {
		rc = node_change(daemon->engine, &daemon->loaded->node, &options->node, error);
		if (rc < 0)
			block_change_abandon(change);
	}
	if (rc < 0) {
		host_free(host);
		return rc;
	}
	weft_host_replace(daemon->engine, &host->opts);
	host_free(daemon->host);
	daemon->host = host;
	return block_change_commit(change, error) < 0 ? CHANGED_UNSYNCED : 0;
}

static const struct weft_export *find(const struct export_specs *specs, const char *name)
{
	const uint32_t index = export_specs_find(specs, name);

	return index < specs->count ? &specs->items[index] : NULL;
}

/*
 * Apply to the @p running exports the differences between two loads of the file. What weftctl has
 * done to an export therefore stays, unless the file's entry for that export has changed.
 */
static int merge_exports(struct export_specs *merged, const struct export_specs *running,
                         const struct export_specs *before, const struct export_specs *after,
                         struct weft_error *error)
{
	merged->count = 0;
	for (uint32_t i = 0; i < running->count; i++) {
		const struct weft_export *const spec = &running->items[i];
		const struct weft_export *const was = find(before, spec->name);

		if (was == NULL || find(after, spec->name) != NULL ||
		    !export_has_same_store(was, spec))
			merged->items[merged->count++] = *spec;
	}
	for (uint32_t i = 0; i < after->count; i++) {
		struct weft_export spec = after->items[i];
		const struct weft_export *const was = find(before, spec.name);
		const uint32_t index = export_specs_find(merged, spec.name);

		if (was != NULL && export_equals(was, &spec))
			continue;
		if (index == WEFT_MAX_EXPORTS)
			return explain(
				error, -ENOSPC,
				"export %s is one too many, with those that weftctl has added; keep to %u",
				spec.name, WEFT_MAX_EXPORTS);
		if (index == merged->count)
			merged->count++;
		else if (was != NULL && spec.path == NULL && merged->items[index].path == NULL &&
		         spec.ram_bytes == was->ram_bytes)
			spec.ram_bytes = merged->items[index].ram_bytes;
		merged->items[index] = spec;
	}
	return 0;
}

static bool apply(struct daemon *daemon, const struct options *options, struct weft_error *error)
{
	struct export_specs running;
	struct export_specs merged;

	block_target_list(daemon->target, &running, NULL);
	int rc = merge_exports(&merged, &running, &daemon->loaded->exports, &options->exports,
	                       error);

	if (rc == 0)
		rc = daemon_change(daemon, &merged, options, error);
	if (rc == CHANGED_UNSYNCED)
		say("%s", error->text);
	return rc >= 0;
}

bool daemon_reload(void *arg, struct weft_error *error)
{
	struct daemon *const daemon = arg;
	struct options *options;

	if (options_load(daemon->flags, &options, error) != 0 || !apply(daemon, options, error)) {
		options_free(options);
		return false;
	}
	if (daemon->flags->exports.count > 0 && weft_config_export(options->node.file, 0) != NULL)
		say("the file's exports are ignored, since --export replaces them");
	for (uint32_t i = 0; i < options->exports.count; i++)
		warn_if_local(options, &options->exports.items[i]);
	node_note_fixed_settings(&daemon->started->node, &options->node);
	if (daemon->loaded != daemon->started)
		options_free(daemon->loaded);
	daemon->loaded = options;
	return true;
}
