/* Random options survive formatting and loading, and a damaged file loads or gets a clear error. */
#include <errno.h>

#include "engine/config/internal.h"
#include "engine/net/nid.h"
#include "tests/config/support.h"

#define ROUNDS     300U
#define MOST_PEERS 5U

struct sample {
	struct settings settings;
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_route routes[WEFT_MAX_ROUTES];
	struct weft_peer peers[MOST_PEERS];
	uint32_t addresses; /* counts the addresses drawn, to keep them distinct */
};

/* Draw one end of the key's range, a round number in it, or any number in it. */
static uint64_t draw_number(struct random *random, const struct key *key)
{
	const uint64_t any = key->min + random_next(random) % (key->max - key->min + 1);
	const uint64_t picks[] = {key->min, key->max, any, MAX_OF(any >> 20 << 20, key->min),
	                          MAX_OF(any / 1000 * 1000, key->min)};

	return picks[random_below(random, ARRAY_SIZE(picks))];
}

static void draw_settings(struct random *random, struct settings *settings)
{
	static const char *const folders[] = {
		"/run/weft", "/a: b #c", "/'\"\\", "/line\nbreak\t", "/caf\xc3\xa9 ", "/[x]{y}*&!",
	};
	struct weft_engine_opts *opts = &settings->opts;

	for (const struct key *s = config_keys; s->name; s++)
		if (s->offset && s->offset < sizeof(*opts) && s->type != KEY_TEXT &&
		    random_below(random, 2))
			setting_put(settings, s,
			            s->bit ? random_below(random, 2) : draw_number(random, s));
	if (random_below(random, 2))
		opts->runtime_dir = folders[random_below(random, ARRAY_SIZE(folders))];
	opts->router_max_bytes = MIN_OF(opts->router_max_bytes,
	                                opts->pool_max_bytes ? opts->pool_max_bytes : 256 * MIB);
}

static struct weft_nid draw_nid(struct random *random, struct sample *sample, uint32_t types)
{
	static const enum net_type all[] = {NET_TCP, NET_O2IB, NET_SHM};

	return nid_make(all[random_below(random, types)], (uint16_t)random_below(random, 2),
	                random_below(random, 1U << 20) << 12 | ++sample->addresses);
}

static struct weft_engine_opts *draw(struct random *random, struct sample *sample)
{
	struct weft_engine_opts *opts = &sample->settings.opts;
	bool on_several = false;

	*sample = (struct sample){.settings.opts = {.size = sizeof(*opts),
	                                            .nids = sample->nids,
	                                            .routes = sample->routes,
	                                            .peers = sample->peers}};
	draw_settings(random, &sample->settings);
	opts->nid_count = random_below(random, WEFT_MAX_NIDS + 1);
	for (uint32_t i = 0; i < opts->nid_count; i++) {
		sample->nids[i] = draw_nid(random, sample, 3);
		on_several |= nid_net(sample->nids[i]) != nid_net(sample->nids[0]);
	}
	if (!on_several)
		opts->flags &= ~WEFT_ENGINE_ROUTER;
	opts->route_count = opts->nid_count ? random_below(random, 4) : 0;
	for (uint32_t i = 0; i < opts->route_count; i++)
		sample->routes[i] = (struct weft_route){
			.net = nid_net(draw_nid(random, sample, 3)) + 2,
			.priority = (uint32_t)random_next(random) >> random_below(random, 32),
			.gateway = {sample->nids[0].value ^ (i + 1) << 9}};
	opts->peer_count = random_below(random, MOST_PEERS + 1);
	for (uint32_t i = 0; i < opts->peer_count; i++)
		for (uint32_t j = 1 + random_below(random, WEFT_MAX_RAILS); j-- > 0;)
			sample->peers[i].nids[j] = draw_nid(random, sample, 2);
	return opts;
}

static char *format(const struct weft_engine_opts *opts)
{
	struct weft_error error;
	char *text = NULL;

	if (weft_config_format(opts, &text, &error) != 0)
		fail_msg("%s", error.text);
	return text;
}

static void what_is_formatted_reads_back(void **state)
{
	struct random random = random_start(1);
	struct sample sample;

	(void)state;
	for (uint32_t round = 0; round < ROUNDS; round++) {
		const struct weft_engine_opts *opts = draw(&random, &sample);
		char *text = format(opts);
		struct weft_config *config = parse(text);

		assert_non_null(strstr(text, "version: 1\n"));
		assert_same_opts(opts_of(config), *opts);
		assert_null(weft_config_note(config, 0));
		weft_config_free(config);
		free(text);
	}
}

static void damage_is_read_or_explained(void **state)
{
	static const char marks[] = "\n\t :-#&*![]{},'\"|>?%@0\xff";
	struct random random = random_start(2);
	struct sample sample;
	uint32_t refused = 0;

	(void)state;
	for (uint32_t round = 0; round < ROUNDS; round++) {
		char *text = format(draw(&random, &sample));
		const uint32_t length = (uint32_t)strlen(text);
		struct weft_config *config = NULL;
		struct weft_error error;

		for (uint32_t i = random_below(&random, 3); i < 3; i++)
			text[random_below(&random, length)] =
				marks[random_below(&random, sizeof(marks))];
		const int status = weft_config_parse(text, length, FILE_NAME, &config, &error);

		if (status) {
			assert_int_equal(status, -EINVAL);
			assert_null(config);
			assert_memory_equal(error.text, FILE_NAME ":", sizeof(FILE_NAME));
			assert_in_range(error.text[sizeof(FILE_NAME)], '1', '9');
			assert_non_null(strstr(error.text, "; "));
			refused++;
		}
		weft_config_free(config);
		free(text);
	}
	assert_in_range(refused, ROUNDS / 2, ROUNDS);
}

static void what_would_not_load_is_not_formatted(void **state)
{
	char folder[89] = {0};
	const struct weft_engine_opts cases[] = {
		{.size = sizeof(cases[0]), .runtime_dir = folder},
		{.size = sizeof(cases[0]), .lazy_max_bytes = UINT64_MAX},
		{.size = sizeof(cases[0]), .mailbox_max_bytes = UINT64_MAX},
		{.size = sizeof(cases[0]), .mailbox_max_bytes = 1},
	};
	char *text;

	(void)state;
	memset(folder, '/', sizeof(folder) - 1);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(weft_config_format(&cases[i], &text, NULL), -EINVAL);
	folder[sizeof(folder) - 2] = '\0';
	free(format(cases));
}

static void the_hosts_options_are_read_only_from_callers_that_have_them(void **state)
{
	struct weft_host_opts host = {.size = sizeof(host), .cores = "2-3"};
	struct weft_engine_opts opts = {.size = sizeof(opts), .host = &host};
	char *text = format(&opts);

	(void)state;
	assert_string_equal(text, "version: 1\ncpt:\n  cores: 2-3\n");
	free(text);
	host.export_count = 1;
	assert_int_equal(weft_config_format(&opts, &text, NULL), -EINVAL);
	opts.size = offsetof(struct weft_engine_opts, host);
	text = format(&opts);
	assert_string_equal(text, "version: 1\n");
	free(text);
}

static void the_applications_settings_read_back(void **state)
{
	const struct weft_nid client = nid_make(NET_SHM, 0, 7);
	const char *const eal_args[] = {"-m", "512", "a: #b"};
	struct weft_export exports[] = {
		{"null", NULL, 3 * MIB, &client, 1, WEFT_EXPORT_ALLOW_ANY | WEFT_EXPORT_INSECURE},
		{"caf\xc3\xa9: ", "/a #b", 0, NULL, 0, WEFT_EXPORT_READ_ONLY},
	};
	const struct weft_host_opts host = {sizeof(host), 2, exports, "2-3", 1,   90,
	                                    eal_args,     3, 0,       NULL,  NULL};
	const struct weft_engine_opts opts = {.size = sizeof(opts), .host = &host};
	char *text = format(&opts);
	struct weft_config *config = parse(text);
	const struct weft_host_config *loaded = weft_config_host(config);

	(void)state;
	free(text);
	assert_string_equal(loaded->cores, "2-3");
	assert_int_equal(loaded->selftest, 1);
	assert_int_equal(loaded->selftest_timeout_s, 90);
	assert_int_equal(loaded->eal_arg_count, ARRAY_SIZE(eal_args));
	for (uint32_t i = 0; i < ARRAY_SIZE(eal_args); i++)
		assert_string_equal(loaded->eal_args[i], eal_args[i]);
	for (uint32_t i = 0; i < ARRAY_SIZE(exports); i++) {
		const struct weft_export *export = weft_config_export(config, i);

		assert_string_equal(export->name, exports[i].name);
		assert_int_equal(export->ram_bytes, exports[i].ram_bytes);
		assert_int_equal(export->flags, exports[i].flags);
		assert_int_equal(export->allowed_count, exports[i].allowed_count);
	}
	assert_nid(weft_config_export(config, 0)->allowed[0], "7@shm");
	assert_string_equal(weft_config_export(config, 1)->path, "/a #b");
	weft_config_free(config);

	exports[1].name = "not UTF-8: \xe9";
	assert_int_equal(weft_config_format(&opts, &text, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_formatted_reads_back),
		cmocka_unit_test(the_applications_settings_read_back),
		cmocka_unit_test(damage_is_read_or_explained),
		cmocka_unit_test(the_hosts_options_are_read_only_from_callers_that_have_them),
		cmocka_unit_test(what_would_not_load_is_not_formatted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
