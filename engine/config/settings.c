/* Reads the settings, the keys with one value for the whole node, and checks that they agree. */
#include <string.h>

#include "base/folder.h"
#include "engine/config/internal.h"
#include "engine/net/nid.h"

#define KEEPALIVES_PER_TIMEOUT 5U /* a link sends this many keepalives in one peer_timeout */

uint64_t setting_get(const struct settings *settings, const struct key *key)
{
	const void *field = (const uint8_t *)settings + key->offset;

	if (key->type == KEY_BYTES)
		return *(const uint64_t *)field;
	return key->bit ? (*(const uint32_t *)field & key->bit) != 0 : *(const uint32_t *)field;
}

void setting_put(struct settings *settings, const struct key *key, uint64_t number)
{
	void *field = (uint8_t *)settings + key->offset;

	if (key->type == KEY_BYTES)
		*(uint64_t *)field = number;
	else if (!key->bit)
		*(uint32_t *)field = (uint32_t)number;
	else if (number != key->inverted)
		*(uint32_t *)field |= key->bit;
}

/* Return where the file gives a setting. The line is zero if it does not. */
static struct place setting_place(const struct reader *reader, const struct key *key)
{
	return (struct place){key->name, reader->config->lines[key - config_keys]};
}

static int read_setting(struct value value)
{
	struct weft_config *config = value.reader->config;
	void *field = (uint8_t *)&config->settings + value.key->offset;
	uint32_t *line = &config->lines[value.key - config_keys];
	uint64_t number = 0;

	if (!value.text)
		return 0;
	if (*line)
		return REFUSE_VALUE(value, "it is given twice (line %u); keep one", *line);
	*line = value.at.line;
	if (value.key->type == KEY_TEXT)
		*(const char **)field = value_copy(value);
	else if (scalar_read(value, &number))
		return -EINVAL;
	else
		setting_put(&config->settings, value.key, number);
	return 0;
}

int config_read_settings(struct value root)
{
	const struct value runtime_dir = value_get(value_get(root, "global"), "runtime_dir");

	for (const struct key *key = config_keys; key->name; key++) {
		if (!key->offset)
			continue;
		const struct value section = value_get(root, key->parent);

		/* A section is one mapping, except that `routing` may be a list of them. */
		for (uint32_t i = 0; i < value_count(section); i++)
			if (read_setting(value_get(value_item(section, i), key->name)))
				return -EINVAL;
	}
	if (runtime_dir.text && strlen(runtime_dir.text) > LONGEST_FOLDER)
		return REFUSE_VALUE(
			runtime_dir,
			"it is too long to hold a socket; give a path of at most %zu bytes",
			LONGEST_FOLDER);
	return scalar_check_path(runtime_dir);
}

/*
 * Lustre has tunables per network and weft has them per node, so Lustre's export may give several
 * values for one setting. The first NI's value is used, and must agree with the top-level section.
 */
static int read_tunable(struct value value)
{
	struct reader *reader = value.reader;
	const struct key *key = value.key;
	const uint64_t earlier = setting_get(&reader->config->settings, key);
	const struct value top =
		value_get(value_get(document_root(reader), key->parent), key->name);
	uint64_t number = 0;

	if (!earlier)
		return read_setting(value);
	if (scalar_read(value, &number))
		return -EINVAL;
	if (number == earlier)
		return 0;
	if (top.text)
		return REFUSE_VALUE(
			value, "%s contradicts %s: %s%s, which holds for every interface; keep one",
			SCALAR_AS_TEXT(key, number), key->name, SCALAR_AS_TEXT(key, earlier),
			LINE_TEXT(top.at));
	report_note(reader, value.at, "ignored: the first interface's value holds for all of them");
	return 0;
}

int config_read_tunables(struct value section, uint32_t net)
{
	for (const struct key *key = config_keys; key->name; key++) {
		if (!key->also_in || strcmp(key->also_in, section.key->name) != 0)
			continue;
		const struct value value = value_get(section, key->name);

		/* Lustre writes -1 or 0 for a tunable that is not set. */
		if (!value.text || strcmp(value.text, "-1") == 0)
			continue;
		if (strcmp(value.text, "0") == 0)
			report_note(value.reader, value.at, "ignored: 0 leaves weft's default");
		else if (net >> 16 == NET_TCP && key->type != KEY_MS) /* tcp uses only the times */
			report_note(value.reader, value.at,
			            "ignored on tcp, where weft has no such setting");
		else if (read_tunable(value))
			return -EINVAL;
	}
	return 0;
}

/* Return a numeric setting's value in the file, or else its default. */
static uint64_t setting_or_default(const struct reader *reader, const struct key *key)
{
	const uint64_t given = setting_get(&reader->config->settings, key);

	return given ? given : key->preset;
}

static int check_keepalive(const struct reader *reader)
{
	const struct key *key = config_key("global", "keepalive");
	const struct key *timeout = config_key("global", "peer_timeout");
	const struct place timeout_at = setting_place(reader, timeout);
	const uint64_t timeout_ms = setting_or_default(reader, timeout);
	const uint32_t asked_ms = reader->config->settings.keepalive_ms;
	const uint64_t actual_ms = timeout_ms / KEEPALIVES_PER_TIMEOUT;

	if (!asked_ms || (asked_ms >= actual_ms && asked_ms < timeout_ms))
		return 0;
	return REFUSE(&reader->report, setting_place(reader, key),
	              "%s is %s peer_timeout, %s%s; one is sent every %s, so remove keepalive or "
	              "%s peer_timeout",
	              SCALAR_AS_TEXT(key, asked_ms),
	              asked_ms < actual_ms ? "less than a fifth of" : "not shorter than",
	              SCALAR_AS_TEXT(key, timeout_ms),
	              timeout_at.line ? LINE_TEXT(timeout_at) : " by default",
	              SCALAR_AS_TEXT(key, actual_ms), asked_ms < actual_ms ? "lower" : "raise");
}

int config_check_settings(struct value root)
{
	struct reader *reader = root.reader;
	const struct weft_engine_opts *given = &reader->config->settings.opts;
	const struct key *key = config_key("routing", "memory");
	const struct key *pool = config_key("pool", "memory");
	const struct place pool_at = setting_place(reader, pool);
	const uint64_t pool_bytes = setting_or_default(reader, pool);

	reader->origins.router = setting_place(reader, config_key("routing", "enable"));
	if (given->router_max_bytes > pool_bytes)
		return REFUSE(&reader->report, setting_place(reader, key),
		              "routing's %s is more than the pool's memory, %s%s, of which it is a "
		              "part; lower the one or raise the other",
		              SCALAR_AS_TEXT(key, given->router_max_bytes),
		              SCALAR_AS_TEXT(key, pool_bytes),
		              pool_at.line ? LINE_TEXT(pool_at) : " by default");
	return check_keepalive(reader);
}
