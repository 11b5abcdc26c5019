/* The public calls that load a configuration file and return its contents. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/abi/sized.h"
#include "engine/config/internal.h"

static int read_document(struct reader *reader)
{
	static int (*const steps[])(struct value) = {
		config_check_keys, config_read_settings, config_read_topology,
		config_read_host,  config_read_gateways, config_check_settings,
	};
	int status = 0;

	for (size_t i = 0; i < ARRAY_SIZE(steps) && !status; i++)
		status = steps[i](document_root(reader));
	return status ? status
	              : config_check_topology(&reader->report, &reader->config->settings.opts,
	                                      &reader->origins);
}

int weft_config_parse(const char *text, size_t length, const char *name,
                      struct weft_config **config, struct weft_error *error)
{
	struct reader reader = {.report = {.file = name ? name : "configuration", .error = error}};
	struct report *report = &reader.report;
	int status;

	if (!config || (!text && length))
		return FAIL(error, -EINVAL, "the text or the result is NULL; give both");
	if (length > WEFT_MAX_CONFIG_BYTES) {
		report_error(
			report, (struct place){0},
			"it is longer than %u MiB; check the name, or use lnetctl export --backup",
			WEFT_MAX_CONFIG_BYTES >> 20);
		return -EFBIG;
	}
	reader.config = calloc(1, sizeof(*reader.config));
	if (!reader.config)
		return report_no_memory(report);
	reader.config->settings.opts.size = sizeof(struct weft_engine_opts);
	status = document_parse(&reader, length ? text : "", length);
	if (!status)
		status = read_document(&reader);
	if (status == -EINVAL)
		document_explain_pasted_text(report, text, length);
	if (!status)
		report_finish(&reader);
	yaml_document_delete(&reader.document);
	free(reader.origins.peers);
	if (status)
		weft_config_free(reader.config);
	else
		*config = reader.config;
	return status;
}

/* Read up to @p room bytes. The file may be a pipe, so its size is not known in advance. */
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
	config_free_gateways(config);
	free(config->strings);
	free(config->peers);
	free(config);
}

int weft_config_engine_opts(const struct weft_config *config, struct weft_engine_opts *opts)
{
	return SIZED_WRITE_ALL(opts, &config->settings.opts);
}

int weft_config_has(const struct weft_config *config, const char *section, const char *key)
{
	for (const struct key *row = config_keys; row->name; row++)
		if (strcmp(row->parent, section) == 0 && strcmp(row->name, key) == 0)
			return config->lines[row - config_keys] != 0;
	return false;
}

const char *weft_config_note(const struct weft_config *config, uint32_t index)
{
	return index < config->note_count ? config->notes[index].message.text : NULL;
}
