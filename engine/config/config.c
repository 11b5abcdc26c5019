/* Loading a configuration, and handing out its parts. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/abi/sized.h"
#include "engine/config/reader.h"
#include "engine/config/shape.h"
#include "engine/config/syntax.h"

static int interpret(struct weft_config *config, struct report *report)
{
	static int (*const parts[])(struct reader *) = {
		config_read_sections, config_read_nets,    config_read_routes,
		config_read_peers,    config_read_exports, config_read_eal_args,
	};
	struct weft_engine_opts *opts = &config->settings.opts;
	struct reader reader = {.report = report, .config = config};
	int status = 0;

	for (size_t i = 0; i < ARRAY_SIZE(parts) && !status; i++)
		status = parts[i](&reader);
	opts->nids = opts->nid_count ? config->nids : NULL;
	opts->routes = opts->route_count ? config->routes : NULL;
	opts->peers = opts->peer_count ? config->peers : NULL;
	if (!status)
		status = config_check_settings(&reader);
	if (!status)
		status = config_check_topology(report, opts, &reader.origins);
	free(reader.origins.peers);
	return status;
}

int weft_config_parse(const char *text, size_t length, const char *name,
                      struct weft_config **config, struct weft_error *error)
{
	struct report report = {.file = name ? name : "configuration", .error = error};
	struct weft_config *made;
	int status;

	if (!config || (!text && length))
		return FAIL(error, -EINVAL, "the text or the result is NULL; give both");
	if (length > WEFT_MAX_CONFIG_BYTES) {
		report_error(
			&report, (struct place){0},
			"it is longer than %u MiB; check the name, or use lnetctl export --backup",
			WEFT_MAX_CONFIG_BYTES >> 20);
		return -EFBIG;
	}
	made = calloc(1, sizeof(*made));
	if (!made)
		return report_no_memory(&report);
	made->settings.opts.size = sizeof(made->settings.opts);
	status = shape_load(&report, length ? text : "", length, &made->schema, &made->document);
	if (!status)
		status = interpret(made, &report);
	if (status == -EINVAL)
		syntax_blame_pasting(&report, text, length);
	if (!status)
		status = report_finish(&report);
	made->notes = report.notes;
	made->note_count = report.note_count;
	if (status)
		weft_config_free(made);
	else
		*config = made;
	return status;
}

/* Up to @p room bytes. It may be a pipe, so its size says nothing. */
static ssize_t read_file(const char *path, char *text, size_t room)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	size_t length = 0;
	ssize_t got;

	if (fd < 0)
		return -errno;
	while ((got = TEMP_FAILURE_RETRY(read(fd, text + length, room - length))) > 0)
		length += (size_t)got;
	got = got < 0 ? -errno : (ssize_t)length;
	close(fd);
	return got;
}

int weft_config_load(const char *path, struct weft_config **config, struct weft_error *error)
{
	const struct report report = {.file = path, .error = error};
	const size_t room = WEFT_MAX_CONFIG_BYTES + 1;

	if (!path || !*path)
		return FAIL(error, -EINVAL, "the configuration file has no name; give one");
	char *text = malloc(room);

	if (!text)
		return report_no_memory(&report);
	const ssize_t length = read_file(path, text, room);
	const int status = length < 0
	                           ? (int)length
	                           : weft_config_parse(text, (size_t)length, path, config, error);

	if (length < 0)
		report_error(&report, (struct place){0}, "%s; name a file that this user can read",
		             strerror(-status));
	free(text);
	return status;
}

void weft_config_free(struct weft_config *config)
{
	if (!config)
		return;
	if (config->document)
		cyaml_free(&config_cyaml, config->schema, config->document, 0);
	free(config->peers);
	free(config->notes);
	free(config);
}

int weft_config_engine_opts(const struct weft_config *config, struct weft_engine_opts *opts)
{
	return SIZED_WRITE_ALL(opts, &config->settings.opts);
}

int weft_config_has(const struct weft_config *config, const char *section, const char *key)
{
	for (uint32_t id = 0; id < SETTINGS; id++)
		if (strcmp(config_section_names[config_settings[id].section], section) == 0 &&
		    strcmp(config_settings[id].key, key) == 0)
			return config->has[id];
	return false;
}

const char *weft_config_note(const struct weft_config *config, uint32_t index)
{
	return index < config->note_count ? config->notes[index].message.text : NULL;
}

const struct weft_host_config *weft_config_host(const struct weft_config *config)
{
	return &config->settings.host;
}

const struct weft_export *weft_config_export(const struct weft_config *config, uint32_t index)
{
	return index < config->export_count ? &config->exports[index] : NULL;
}
