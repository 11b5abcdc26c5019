/* The keys that hold one value for the whole node: one table for reading and writing them. */
#ifndef WEFT_CONFIG_SETTINGS_H
#define WEFT_CONFIG_SETTINGS_H

#include <weft/config.h>

#include "engine/config/scalar.h"

struct settings {
	struct weft_engine_opts opts;
	struct weft_host_config host;
	uint32_t keepalive_ms; /* only checked: the engine derives its own */
};

struct setting {
	const char *key;
	enum section_id section;
	enum section_id also_in; /* an interface's section, where Lustre has it; else zero */
	size_t offset;           /* in struct settings */
	struct scalar_rule rule;
	uint32_t bit; /* of a switch */
	bool inverted;
};

extern const struct setting config_settings[SETTINGS];

/* Not for SCALAR_WORDS. Zero is the default, also of an inverted switch. */
uint64_t setting_get(const struct settings *settings, const struct setting *setting);
void setting_put(struct settings *settings, const struct setting *setting, uint64_t number);

#endif
