/* An engine's options as YAML. The document is built as libcyaml would, so that it can free it. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "base/log.h"
#include "engine/abi/sized.h"
#include "engine/config/options.h"
#include "engine/config/settings.h"
#include "engine/net/nid.h"

static const struct scalar_rule whole_number = {.kind = SCALAR_COUNT};

/* Each of these returns false if memory ran out. */

static bool set(struct value *value, const char *text)
{
	value->text = strdup(text);
	return value->text;
}

static bool set_item(struct doc_list *list, uint32_t index, const char *text)
{
	char **item = (char **)list->items + index;

	*item = strdup(text);
	return *item;
}

static bool make_list(struct doc_list *list, uint32_t count, size_t item_size)
{
	list->items = count ? calloc(count, item_size) : NULL;
	list->count = list->items ? count : 0;
	return list->count == count;
}

/* How many NIDs from @p first on share its network. The order is kept: it decides the primary. */
static uint32_t run_length(const struct weft_engine_opts *opts, uint32_t first)
{
	uint32_t end = first + 1;

	while (end < opts->nid_count && nid_net(opts->nids[end]) == nid_net(opts->nids[first]))
		end++;
	return end - first;
}

static bool add_nets(struct doc_list *list, const struct weft_engine_opts *opts)
{
	const struct weft_nid *nid = opts->nids;
	uint32_t runs = 0;
	bool ok;

	for (uint32_t i = 0; i < opts->nid_count; i += run_length(opts, i))
		runs++;
	ok = make_list(list, runs, sizeof(struct doc_net));
	for (uint32_t i = 0; ok && i < list->count; i++) {
		struct doc_net *net = (struct doc_net *)list->items + i;

		ok = set(&net->type, NET_TEXT(nid_net(*nid))) &&
		     make_list(&net->nis, run_length(opts, (uint32_t)(nid - opts->nids)),
		               sizeof(struct doc_ni));
		for (uint32_t j = 0; ok && j < net->nis.count; j++)
			ok = set(&((struct doc_ni *)net->nis.items)[j].nid, NID_TEXT(*nid++));
	}
	return ok;
}

static bool add_routes(struct doc_list *list, const struct weft_engine_opts *opts)
{
	bool ok = make_list(list, opts->route_count, sizeof(struct doc_route));

	for (uint32_t i = 0; ok && i < list->count; i++) {
		struct doc_route *entry = (struct doc_route *)list->items + i;
		const struct weft_route *route = &opts->routes[i];

		ok = set(&entry->net, NET_TEXT(route->net)) &&
		     set(&entry->gateway, NID_TEXT(route->gateway)) &&
		     set(&entry->priority, SCALAR_AS_TEXT(whole_number, route->priority));
	}
	return ok;
}

static bool add_peers(struct doc_list *list, const struct weft_engine_opts *opts)
{
	bool ok = make_list(list, opts->peer_count, sizeof(struct doc_peer));

	for (uint32_t i = 0; ok && i < list->count; i++) {
		struct doc_peer *entry = (struct doc_peer *)list->items + i;
		const struct weft_nid *nids = opts->peers[i].nids;
		uint32_t rails = 0;

		while (rails < WEFT_MAX_RAILS && nids[rails].value)
			rails++;
		ok = set(&entry->primary, NID_TEXT(nids[0])) &&
		     make_list(&entry->nis, rails, sizeof(struct doc_peer_ni));
		for (uint32_t j = 0; ok && j < entry->nis.count; j++)
			ok = set(&((struct doc_peer_ni *)entry->nis.items)[j].nid,
			         NID_TEXT(nids[j]));
	}
	return ok;
}

static bool add_eal_args(struct doc_list *list, const struct weft_host_opts *host)
{
	bool ok = make_list(list, host->eal_arg_count, sizeof(char *));

	for (uint32_t i = 0; ok && i < list->count; i++)
		ok = set_item(list, i, host->eal_args[i]);
	return ok;
}

static bool add_allowed(struct doc_list *list, const struct weft_export *export)
{
	const bool any = export->flags & WEFT_EXPORT_ALLOW_ANY;
	bool ok = make_list(list, export->allowed_count + any, sizeof(char *));

	for (uint32_t i = 0; ok && i < list->count; i++)
		ok = set_item(list, i,
		              i < export->allowed_count ? NID_TEXT(export->allowed[i]) : "any");
	return ok;
}

static bool add_exports(struct doc_list *list, const struct weft_host_opts *host)
{
	const struct scalar_rule size = {.kind = SCALAR_BYTES};
	bool ok = make_list(list, host->export_count, sizeof(struct doc_export));

	for (uint32_t i = 0; ok && i < list->count; i++) {
		struct doc_export *entry = (struct doc_export *)list->items + i;
		const struct weft_export *export = &host->exports[i];

		ok = set(&entry->name, export->name) &&
		     (export->path ? set(&entry->path, export->path)
		                   : set(&entry->ram, SCALAR_AS_TEXT(size, export->ram_bytes))) &&
		     (!(export->flags & WEFT_EXPORT_READ_ONLY) || set(&entry->read_only, "true")) &&
		     (!(export->flags & WEFT_EXPORT_INSECURE) || set(&entry->insecure, "true")) &&
		     add_allowed(&entry->allowed.list, export);
	}
	return ok;
}

/* NULL for a default. */
static const char *setting_text(const struct settings *settings, const struct setting *setting,
                                char buffer[SCALAR_TEXT])
{
	const char *words;

	if (setting->rule.kind != SCALAR_WORDS) {
		const uint64_t number = setting_get(settings, setting);

		return number ? scalar_format(setting->rule, setting->inverted ? 0 : number, buffer)
		              : NULL;
	}
	memcpy(&words, (const uint8_t *)settings + setting->offset, sizeof(words));
	return words && *words ? words : NULL;
}

static bool add_sections(struct document *document, const struct settings *settings)
{
	for (uint32_t id = 0; id < SETTINGS; id++) {
		struct section **section = &document->sections[config_settings[id].section];
		char buffer[SCALAR_TEXT];
		const char *text = setting_text(settings, &config_settings[id], buffer);

		if (!text)
			continue;
		if (!*section)
			*section = calloc(1, sizeof(**section));
		if (!*section || !set(&(*section)->values[id], text))
			return false;
	}
	return true;
}

static cyaml_err_t save(const struct settings *settings, const struct weft_host_opts *host,
                        char **text)
{
	const cyaml_schema_value_t *schema = config_schema(false);
	const struct weft_engine_opts *opts = &settings->opts;
	struct document *document = calloc(1, sizeof(*document));
	cyaml_err_t outcome = CYAML_ERR_OOM;
	char *saved = NULL;
	size_t length = 0;

	if (!document)
		return outcome;
	if (set(&document->version, SCALAR_AS_TEXT(whole_number, CONFIG_VERSION)) &&
	    add_nets(&document->nets, opts) && add_routes(&document->routes, opts) &&
	    add_peers(&document->peers, opts) && add_sections(document, settings) &&
	    add_eal_args(&document->eal_args.list, host) && add_exports(&document->exports, host))
		outcome = cyaml_save_data(&saved, &length, &config_cyaml, schema, document, 0);
	cyaml_free(&config_cyaml, schema, document, 0);
	if (outcome != CYAML_OK)
		return outcome;
	*text = strndup(saved, length);
	free(saved);
	return *text ? CYAML_OK : CYAML_ERR_OOM;
}

static int read_host(struct settings *settings, struct weft_host_opts *host,
                     struct weft_error *error)
{
	int status = settings->opts.host ? SIZED_READ(host, settings->opts.host) : 0;

	if (!status && host->reserved)
		status = -E2BIG;
	if (status)
		return FAIL(error, status,
		            "the host's options are not this release's; check their size");
	if ((host->export_count && !host->exports) || (host->eal_arg_count && !host->eal_args))
		return FAIL(error, -EINVAL,
		            "a count in the host's options has no array; give both");
	if (host->export_count > WEFT_MAX_EXPORTS || host->eal_arg_count > WEFT_MAX_EAL_ARGS)
		return FAIL(error, -EINVAL,
		            "a file holds %u exports and %u EAL arguments; give fewer",
		            WEFT_MAX_EXPORTS, WEFT_MAX_EAL_ARGS);
	settings->host = (struct weft_host_config){.cores = host->cores,
	                                           .selftest = host->selftest != 0,
	                                           .selftest_timeout_s = host->selftest_timeout_s};
	return 0;
}

int weft_config_format(const struct weft_engine_opts *opts, char **text, struct weft_error *error)
{
	struct settings settings = {0};
	struct weft_host_opts host = {0};
	int status = options_read(opts, &settings.opts, error);

	if (!status)
		status = read_host(&settings, &host, error);
	if (status)
		return status;
	/* Again, without the defaults. */
	(void)SIZED_READ(&settings.opts, opts);
	const char *given = settings.opts.runtime_dir;
	char folder[PATH_MAX];

	if (given && *given && *given != '/') {
		if (!realpath(given, folder))
			return FAIL(error, -EINVAL,
			            "cannot find runtime_dir; give a path that starts with /");
		settings.opts.runtime_dir = folder;
	}
	if (given && strlen(settings.opts.runtime_dir) > LONGEST_FOLDER)
		return FAIL(
			error, -EINVAL,
			"runtime_dir is too long to hold a socket; give a path of at most %zu bytes",
			LONGEST_FOLDER);
	switch (save(&settings, &host, text)) {
	case CYAML_OK:
		return 0;
	case CYAML_ERR_OOM:
		return FAIL(error, -ENOMEM, "out of memory; free some");
	default:
		return FAIL(
			error, -EINVAL,
			"runtime_dir, an export's name or path, or an EAL argument is not UTF-8, which YAML must be; rename it");
	}
}
