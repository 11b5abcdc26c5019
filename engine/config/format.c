/* Writes an engine's options as YAML: builds a libyaml document in the order of the key table. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "base/log.h"
#include "engine/abi/sized.h"
#include "engine/config/internal.h"
#include "engine/config/options.h"

/* Return the new node's number, or zero on failure: no memory, or @p text is not UTF-8. */
static int add_scalar(struct writer *writer, const char *text)
{
	return yaml_document_add_scalar(&writer->document, NULL, (const yaml_char_t *)text, -1,
	                                YAML_ANY_SCALAR_STYLE);
}

/* Attach @p node, the result of a yaml_document_add_*() call, to @p parent, and return it. */
static int attach(struct writer *writer, int parent, const char *name, int node)
{
	yaml_document_t *document = &writer->document;
	const int key = name ? add_scalar(writer, name) : 0;

	if (writer->status)
		return 0;
	if (!node)
		writer->status = errno == ENOMEM ? -ENOMEM : -EINVAL;
	else if (name ? !key || !yaml_document_append_mapping_pair(document, parent, key, node)
	              : !yaml_document_append_sequence_item(document, parent, node))
		writer->status = -ENOMEM;
	return node;
}

int write_mapping(struct writer *writer, int parent, const char *name)
{
	return attach(writer, parent, name,
	              yaml_document_add_mapping(&writer->document, NULL, YAML_BLOCK_MAPPING_STYLE));
}

int write_list(struct writer *writer, int parent, const char *name)
{
	return attach(
		writer, parent, name,
		yaml_document_add_sequence(&writer->document, NULL, YAML_BLOCK_SEQUENCE_STYLE));
}

void write_text(struct writer *writer, int parent, const char *name, const char *text)
{
	errno = 0;
	attach(writer, parent, name, add_scalar(writer, text));
}

/* Return the text of a setting, or NULL if it has its default. */
static const char *setting_text(const struct settings *settings, const struct key *key,
                                char buffer[SCALAR_TEXT])
{
	const char *text;

	if (key->type != KEY_TEXT) {
		const uint64_t number = setting_get(settings, key);

		return number ? scalar_format(key, key->inverted ? 0 : number, buffer) : NULL;
	}
	memcpy(&text, (const uint8_t *)settings + key->offset, sizeof(text));
	return text && *text ? text : NULL;
}

static void write_keys(struct writer *writer)
{
	int section = 0; /* a section is added with its first setting, so that none is empty */

	write_text(writer, ROOT_NODE, "version",
	           SCALAR_AS_TEXT(config_key("", "version"), CONFIG_VERSION));
	for (const struct key *key = config_keys; key->name; key++) {
		char buffer[SCALAR_TEXT];
		const char *text =
			key->offset ? setting_text(&writer->settings, key, buffer) : NULL;

		if (!*key->parent)
			section = 0;
		if (key->write)
			key->write(writer);
		if (text && !section)
			section = write_mapping(writer, ROOT_NODE, key->parent);
		if (text)
			write_text(writer, section, key->name, text);
	}
}

/* Write the document to a new string. Returns false if memory ran out. */
static bool emit(yaml_document_t *document, char **text)
{
	char *output = NULL;
	size_t length;
	FILE *stream = open_memstream(&output, &length);
	yaml_emitter_t emitter;
	bool ok = stream && yaml_emitter_initialize(&emitter);

	if (ok) {
		yaml_emitter_set_output_file(&emitter, stream);
		ok = yaml_emitter_dump(&emitter, document) && yaml_emitter_close(&emitter);
		yaml_emitter_delete(&emitter);
	}
	if (stream && fclose(stream) == 0 && ok && output) {
		*text = output;
		return true;
	}
	free(output);
	return false;
}

static int write_document(struct writer *writer, char **text, struct weft_error *error)
{
	if (yaml_document_initialize(&writer->document, NULL, NULL, NULL, true, true) &&
	    yaml_document_add_mapping(&writer->document, NULL, YAML_BLOCK_MAPPING_STYLE))
		write_keys(writer);
	else
		writer->status = -ENOMEM;
	if (!writer->status && !emit(&writer->document, text))
		writer->status = -ENOMEM;
	/* This does nothing if yaml_emitter_dump() has consumed the document. */
	yaml_document_delete(&writer->document);
	if (writer->status == -EINVAL)
		return FAIL(
			error, -EINVAL,
			"runtime_dir, an export's name or path, or an EAL argument is not UTF-8, which YAML must be; rename it");
	return writer->status ? FAIL(error, -ENOMEM, "out of memory; free some") : 0;
}

int weft_config_format(const struct weft_engine_opts *opts, char **text, struct weft_error *error)
{
	struct writer writer = {0};
	struct weft_engine_opts *copy = &writer.settings.opts;
	int status = options_read(opts, copy, error);

	if (!status)
		status = config_prepare_host(&writer, error);
	if (status)
		return status;
	/* options_read() filled in the defaults, which must not be written, so copy again. */
	(void)SIZED_READ(copy, opts);
	const char *given = copy->runtime_dir;
	char folder[PATH_MAX];

	if (given && *given && *given != '/') {
		if (!realpath(given, folder))
			return FAIL(error, -EINVAL,
			            "cannot find runtime_dir; give a path that starts with /");
		copy->runtime_dir = folder;
	}
	if (given && strlen(copy->runtime_dir) > LONGEST_FOLDER)
		return FAIL(
			error, -EINVAL,
			"runtime_dir is too long to hold a socket; give a path of at most %zu bytes",
			LONGEST_FOLDER);
	return write_document(&writer, text, error);
}
