/* The output of `lnetctl export` loads, with a note for each key that weft ignores. */
#include <stdio.h>

#include "tests/config/support.h"

static uint32_t count_notes(const struct weft_config *config, const char *part)
{
	uint32_t count = 0;

	for (uint32_t i = 0; weft_config_note(config, i); i++)
		count += strstr(weft_config_note(config, i), part) != NULL;
	return count;
}

static void assert_means(const struct weft_config *config, const char *plain_text)
{
	struct weft_config *plain = parse(plain_text);

	assert_same_opts(opts_of(config), opts_of(plain));
	weft_config_free(plain);
}

static void an_export_loads_with_a_note_for_each_foreign_setting(void **state)
{
	static const char *const foreign[] = {
		"peer_buffer_credits",
		"credits",
		"CPT",
		"conns_per_peer",
		"timeout",
		"peercredits_hiw",
		"map_on_demand",
		"fmr_pool_size",
		"fmr_flush_trigger",
		"fmr_cache",
		"ntx",
		"hop",
		"buffers",
		"udsp",
		"numa_range",
		"max_interfaces",
		"drop_asym_route",
		"retry_count",
		"health_sensitivity",
		"recovery_interval",
		"router_sensitivity",
		"lnd_timeout",
		"response_tracking",
		"recovery_limit",
		"max_recovery_ping_interval",
		/*
	         * weft knows these keys, but ignores them with the value or on the network they
	         * have here.
	         */
		"peer_timeout",
		"peer_credits",
		"net type",
		"gateway",
	};
	struct weft_config *config = load("tests/config/lnetctl-export.yaml");
	char part[64];

	(void)state;
	assert_means(config,
	             "net:\n"
	             "- {net type: tcp, local NI(s): [{nid: 192.0.2.9@tcp}]}\n"
	             "- {net type: o2ib, local NI(s): [{nid: 198.51.100.9@o2ib}]}\n"
	             "route: [{net: o2ib1, gateway: 198.51.100.10@o2ib, priority: 3}]\n"
	             "peer: [{primary nid: 192.0.2.2@tcp, "
	             " peer ni: [{nid: 198.51.100.2@o2ib}, {nid: '2001:db8::2@tcp'}]}]\n"
	             "global: {peer_timeout: 180, peer_credits: 16, transaction_timeout: 150}\n"
	             "rdma: {concurrent_sends: 32, tos: 106}\n"
	             "routing: {enable: true}\n");
	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++) {
		(void)snprintf(part, sizeof(part), ": %s: ignored", foreign[i]);
		if (count_notes(config, part) != 1)
			fail_msg("%s has %u notes", foreign[i], count_notes(config, part));
	}
	assert_int_equal(count_notes(config, "counters and states"), 1);
	assert_int_equal(count_notes(config, "lnetctl-export.yaml:"), ARRAY_SIZE(foreign) + 1);
	weft_config_free(config);
}

static void a_backup_loads(void **state)
{
	struct weft_config *config = load("tests/config/lnetctl-backup.yaml");

	(void)state;
	assert_means(config,
	             "net: [{net type: tcp, local NI(s): [{nid: 127.0.0.1@tcp}]}]\n"
	             "route: [{net: o2ib, gateway: 127.0.0.9@tcp}]\n"
	             "peer: [{primary nid: 127.0.0.9@tcp}]\n"
	             "global: {peer_timeout: 180, transaction_timeout: 150, discovery: off}\n");
	weft_config_free(config);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_export_loads_with_a_note_for_each_foreign_setting),
		cmocka_unit_test(a_backup_loads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
