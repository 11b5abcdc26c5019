/*
 * Implements <weft/host.h>: reads, checks and writes the keys that are for the application and not
 * for the engine. They are the core list, the EAL arguments and weftd's storage exports.
 */
#include <string.h>
#include <strings.h>

#include "base/cores.h"
#include "base/log.h"
#include "engine/abi/sized.h"
#include "engine/config/internal.h"
#include "engine/net/nid.h"

int config_check_export_name(struct value exports, uint32_t index)
{
	const struct value name = value_get(value_item(exports, index), "name");

	if (!*name.text || strlen(name.text) > WEFT_MAX_EXPORT_NAME)
		return REFUSE_VALUE(name, "it is empty or too long; give 1 to %u bytes",
		                    WEFT_MAX_EXPORT_NAME);
	for (uint32_t i = 0; i < index; i++) {
		const struct value other = value_get(value_item(exports, i), "name");

		if (strcmp(other.text, name.text) == 0)
			return REFUSE_VALUE(name, "'%.64s' is given twice%s; rename one", name.text,
			                    LINE_TEXT(other.at));
	}
	return 0;
}

static int read_allowed(struct value list, struct weft_nid *nids, struct weft_export *export)
{
	/* Deleting the last NID from the list must not open the export to every shm client. */
	if (list.node && !value_count(list))
		return REFUSE_VALUE(list,
		                    "the list is empty; add a NID or 'any', or remove the key "
		                    "to serve over shared memory only");
	export->allowed = nids;
	for (uint32_t i = 0; i < value_count(list); i++) {
		const struct value client = value_item(list, i);

		if (strcasecmp(TRIMMED(client), "any") == 0)
			export->flags |= WEFT_EXPORT_ALLOW_ANY;
		else if (!strchr(client.text, '@'))
			return REFUSE_VALUE(
				client,
				"'%.64s' is not a NID; give one like 192.0.2.7@tcp, or 'any'",
				TRIMMED(client));
		else if (scalar_read_nid(client, &nids[export->allowed_count++]))
			return -EINVAL;
	}
	return 0;
}

static int read_export(struct value exports, uint32_t index)
{
	struct weft_config *config = exports.reader->config;
	struct weft_export *export = &config->exports[index];
	const struct value entry = value_item(exports, index);
	const struct value path = value_get(entry, "path");
	const struct value ram = value_get(entry, "ram");
	uint64_t read_only = 0;
	uint64_t insecure = 0;

	if (config_check_export_name(exports, index))
		return -EINVAL;
	if (!path.text && !ram.text)
		return REFUSE_VALUE(entry,
		                    "this entry has no 'path' and no 'ram'; add one of them");
	if (path.text && ram.text)
		return REFUSE_VALUE(ram, "path%s names the store too; keep one",
		                    LINE_TEXT(path.at));
	if (scalar_check_path(path) || scalar_read(ram, &export->ram_bytes) ||
	    scalar_read(value_get(entry, "read_only"), &read_only) ||
	    scalar_read(value_get(entry, "insecure"), &insecure) ||
	    read_allowed(value_get(entry, "allow"), config->allowed[index], export))
		return -EINVAL;
	export->flags |=
		(read_only ? WEFT_EXPORT_READ_ONLY : 0) | (insecure ? WEFT_EXPORT_INSECURE : 0);
	export->name = value_copy(value_get(entry, "name"));
	export->path = value_copy(path);
	return 0;
}

static int read_eal_arg(struct value arg, const char **copy)
{
	if (arg.text[0] == '-' && arg.text[strcspn(arg.text, " =/")] == ' ')
		return REFUSE_VALUE(
			arg, "'%.64s' is several arguments; list each by itself, like [-m, 512]",
			arg.text);
	*copy = value_copy(arg);
	return 0;
}

static int check_cores(struct value cpt)
{
	const struct value cores = value_get(cpt, "cores");
	const uint32_t workers = cpt.reader->config->settings.opts.workers;
	cpu_set_t set;

	if (!cores.text)
		return 0;
	set = cores_parse(cores.text);
	if (!CPU_COUNT(&set))
		return REFUSE_VALUE(
			cores, "'%.64s' is not allowed; give cores from 0 to %d, like 2 or 2-3,6",
			cores.text, CPU_SETSIZE - 1);
	if (workers <= (uint32_t)CPU_COUNT(&set))
		return 0;
	return REFUSE_VALUE(value_get(cpt, "workers"),
	                    "%u are more than the %d that cores%s names; give each worker a core",
	                    workers, CPU_COUNT(&set), LINE_TEXT(cores.at));
}

int config_read_host(struct value root)
{
	struct weft_config *config = root.reader->config;
	struct weft_host_config *host = &config->settings.host;
	const struct value exports = value_get(root, "export");
	const struct value eal_args = value_get(root, "eal");
	int status = 0;

	config->export_count = value_count(exports);
	host->eal_arg_count = value_count(eal_args);
	host->eal_args = host->eal_arg_count ? config->eal_args : NULL;
	for (uint32_t i = 0; i < config->export_count && !status; i++)
		status = read_export(exports, i);
	for (uint32_t i = 0; i < host->eal_arg_count && !status; i++)
		status = read_eal_arg(value_item(eal_args, i), &config->eal_args[i]);
	return status ? status : check_cores(value_get(root, "cpt"));
}

const struct weft_host_config *weft_config_host(const struct weft_config *config)
{
	return &config->settings.host;
}

const struct weft_export *weft_config_export(const struct weft_config *config, uint32_t index)
{
	return index < config->export_count ? &config->exports[index] : NULL;
}

int config_prepare_host(struct writer *writer, struct weft_error *error)
{
	struct weft_host_opts *host = &writer->host;
	int status = writer->settings.opts.host ? SIZED_READ(host, writer->settings.opts.host) : 0;

	if (!status && host->reserved)
		status = -E2BIG;
	if (status)
		return FAIL(error, status,
		            "struct weft_host_opts does not match this release; check its size");
	if ((host->export_count && !host->exports) || (host->eal_arg_count && !host->eal_args))
		return FAIL(error, -EINVAL,
		            "a count in struct weft_host_opts has no array; give both");
	if (host->export_count > WEFT_MAX_EXPORTS || host->eal_arg_count > WEFT_MAX_EAL_ARGS)
		return FAIL(error, -EINVAL,
		            "a file holds %u exports and %u EAL arguments; give fewer",
		            WEFT_MAX_EXPORTS, WEFT_MAX_EAL_ARGS);
	writer->settings.host =
		(struct weft_host_config){.cores = host->cores,
	                                  .selftest = host->selftest != 0,
	                                  .selftest_timeout_s = host->selftest_timeout_s};
	return 0;
}

void config_write_eal_args(struct writer *writer)
{
	const int list = writer->host.eal_arg_count ? write_list(writer, ROOT_NODE, "eal") : 0;

	for (uint32_t i = 0; i < writer->host.eal_arg_count; i++)
		write_text(writer, list, NULL, writer->host.eal_args[i]);
}

static void write_export(struct writer *writer, int entry, const struct weft_export *export)
{
	const bool any = export->flags & WEFT_EXPORT_ALLOW_ANY;

	write_text(writer, entry, "name", export->name);
	if (export->path)
		write_text(writer, entry, "path", export->path);
	else
		write_text(writer, entry, "ram",
		           SCALAR_AS_TEXT(config_key("export", "ram"), export->ram_bytes));
	if (export->flags & WEFT_EXPORT_READ_ONLY)
		write_text(writer, entry, "read_only", "true");
	if (export->flags & WEFT_EXPORT_INSECURE)
		write_text(writer, entry, "insecure", "true");
	const int allow = export->allowed_count || any ? write_list(writer, entry, "allow") : 0;

	for (uint32_t i = 0; i < export->allowed_count; i++)
		write_text(writer, allow, NULL, NID_TEXT(export->allowed[i]));
	if (any)
		write_text(writer, allow, NULL, "any");
}

void config_write_exports(struct writer *writer)
{
	const int list = writer->host.export_count ? write_list(writer, ROOT_NODE, "export") : 0;

	for (uint32_t i = 0; i < writer->host.export_count; i++)
		write_export(writer, write_mapping(writer, list, NULL), &writer->host.exports[i]);
}
