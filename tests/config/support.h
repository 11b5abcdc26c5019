/* Helpers for the configuration tests. */
#ifndef WEFT_TESTS_CONFIG_SUPPORT_H
#define WEFT_TESTS_CONFIG_SUPPORT_H

#include <string.h>

#include <weft/config.h>

#include "base/compiler.h"
#include "tests/unit/unit.h"

#define FILE_NAME "f.yaml"
#define MIB       (UINT64_C(1) << 20)

static inline struct weft_config *parse(const char *text)
{
	struct weft_config *config = NULL;
	struct weft_error error;

	if (weft_config_parse(text, strlen(text), FILE_NAME, &config, &error) != 0)
		fail_msg("%s\nin:\n%s", error.text, text);
	return config;
}

static inline struct weft_config *load(const char *path)
{
	struct weft_config *config = NULL;
	struct weft_error error;

	if (weft_config_load(path, &config, &error) != 0)
		fail_msg("%s", error.text);
	return config;
}

static inline struct weft_engine_opts opts_of(const struct weft_config *config)
{
	struct weft_engine_opts opts = {.size = sizeof(opts)};

	assert_int_equal(weft_config_engine_opts(config, &opts), 0);
	return opts;
}

static inline void assert_nid(struct weft_nid nid, const char *text)
{
	assert_string_equal(weft_nid_format(nid, (char[WEFT_NID_TEXT]){0}), text);
}

static inline void assert_same_opts(struct weft_engine_opts a, struct weft_engine_opts b)
{
	assert_int_equal(a.nid_count, b.nid_count);
	assert_int_equal(a.route_count, b.route_count);
	assert_int_equal(a.peer_count, b.peer_count);
	assert_memory_equal(a.nids, b.nids, a.nid_count * sizeof(*a.nids));
	assert_memory_equal(a.routes, b.routes, a.route_count * sizeof(*a.routes));
	assert_memory_equal(a.peers, b.peers, a.peer_count * sizeof(*a.peers));
	assert_string_equal(a.runtime_dir ? a.runtime_dir : "", b.runtime_dir ? b.runtime_dir : "");
	a.nids = b.nids;
	a.routes = b.routes;
	a.peers = b.peers;
	a.runtime_dir = b.runtime_dir;
	assert_memory_equal(&a, &b, sizeof(a));
}

#endif
