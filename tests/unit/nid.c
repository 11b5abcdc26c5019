#include <errno.h>
#include <pthread.h>
#include <string.h>

#include <weft/weft.h>

#include "base/compiler.h"
#include "engine/net/nid.h"
#include "tests/unit/unit.h"

static void text_and_value_agree_with_lnet(void **state)
{
	static const struct {
		const char *text;
		uint64_t value;
		const char *printed;
	} cases[] = {
		{"0@lo", 0x0009000000000000, "0@lo"},
		{"192.168.1.2@tcp", 0x00020000c0a80102, "192.168.1.2@tcp"},
		{"192.168.1.2@TCP0", 0x00020000c0a80102, "192.168.1.2@tcp"},
		{"10.0.0.1@o2ib3", 0x000500030a000001, "10.0.0.1@o2ib3"},
		{"255.255.255.255@O2iB65535", 0x0005ffffffffffff, "255.255.255.255@o2ib65535"},
		{"192.0.2.1:7001@tcp", 0x80001b59c0000201, "192.0.2.1:7001@tcp"},
		{"192.0.2.1:0@tcp2", 0x80020000c0000201, "192.0.2.1:0@tcp2"},
		{"255.255.255.255:65535@o2ib8191", 0xbfffffffffffffff,
	         "255.255.255.255:65535@o2ib8191"},
		{"localhost@tcp", 0x000200007f000001, "127.0.0.1@tcp"},
		{"localhost:7001@o2ib1", 0xa0011b597f000001, "127.0.0.1:7001@o2ib1"},
	};
	char text[WEFT_NID_TEXT];
	struct weft_nid nid;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(weft_nid_parse(cases[i].text, &nid, NULL), 0);
		assert_int_equal(nid.value, cases[i].value);
		assert_string_equal(weft_nid_format(nid, text), cases[i].printed);
	}
	assert_int_equal(weft_nid_parse("4294967295@SHM2", &nid, NULL), 0);
	assert_string_equal(weft_nid_format(nid, text), "4294967295@shm2");
}

static void wrong_text_is_refused_in_one_line(void **state)
{
	static const char *const wrong[] = {
		"",
		"@",
		"7",
		"7@",
		"@shm",
		"7@foo",
		"7@shm@shm",
		"7@shmx",
		"-1@shm",
		"+7@shm",
		" 7@shm",
		"7@shm ",
		"7@shm\n",
		"7@shm-1",
		"7@shm65536",
		"4294967296@shm",
		"99999999999999999999999@shm",
		"1.2.3.4@shm",
		"0@lo1",
		"7@tcp",
		"1.2.3@tcp",
		"1.2.3.4.5@tcp",
		"1.2.3.256@o2ib",
		"1..2.3@o2ib",
		"0x7f.1@tcp",
		"a b@tcp",
		"1.2.3.4:@tcp",
		"1.2.3.4:65536@tcp",
		"1.2.3.4:-1@tcp",
		"1.2.3.4:http@tcp",
		"1.2.3.4:1:2@tcp",
		"1.2.3.4:1@tcp8192",
		":1@tcp",
		"7:1@shm",
		"::1@o2ib",
		"::1@tcp8192",
		"fe80::1@tcp",
		"::1%lo@tcp",
		"[::1@tcp",
		"[::1]7001@tcp",
		"[::1]:@tcp",
		"[::1]:65536@tcp",
		"2001:db8:::1@tcp",
	};
	struct weft_nid nid;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		struct weft_error error = {""};

		if (weft_nid_parse(wrong[i], &nid, &error) != -EINVAL)
			fail_msg("'%s' was accepted", wrong[i]);
		assert_non_null(strchr(error.text, ';'));
		assert_null(strchr(error.text, '\n'));
		assert_int_equal(weft_nid_parse(wrong[i], &nid, NULL), -EINVAL);
	}
}

static void whatever_parses_survives_printing(void **state)
{
	static const char *const seeds[] = {"7@shm", "10.0.0.1@o2ib3", "0@lo", "1.2.3.4:5@tcp12",
	                                    "[2001:db8::1]:7@tcp"};
	static const char alphabet[] = "0123456789.:[]@shmtcplo2ib -";
	struct random random = random_start(0);
	uint32_t parsed = 0;

	(void)state;
	for (uint32_t round = 0; round < 50000; round++) {
		char text[WEFT_NID_TEXT] = "";
		const char *seed = seeds[round % ARRAY_SIZE(seeds)];
		struct weft_nid nid;
		struct weft_nid again;

		memcpy(text, seed, strlen(seed) + 1);
		for (uint32_t edits = random_below(&random, 3); edits; edits--)
			text[random_below(&random, (uint32_t)strlen(text) + 1)] =
				alphabet[random_below(&random, sizeof(alphabet))];
		if (nid_parse_numeric(text, &nid, NULL) != 0)
			continue;
		assert_int_equal(weft_nid_parse(weft_nid_format(nid, text), &again, NULL), 0);
		assert_int_equal(again.value, nid.value);
		parsed++;
	}
	assert_in_range(parsed, 20000, 40000);
}

static void an_ipv6_nid_has_one_value_and_one_text(void **state)
{
	static const char *const cases[][2] = {
		{"2001:DB8:0:0::1@TCP0", "2001:db8::1@tcp"},
		{"[2001:db8::1]@tcp1", "2001:db8::1@tcp1"},
		{"[2001:db8::1]:07001@tcp", "[2001:db8::1]:7001@tcp"},
		{"[::]:0@tcp", "[::]:0@tcp"},
		{"[::ffff:192.0.2.1]:7@tcp", "192.0.2.1:7@tcp"},
		{"[2001:db8a:bbbb:cccc:dddd:eeee:255.255.255.255]:65535@tcp8191",
	         "[2001:db8a:bbbb:cccc:dddd:eeee:ffff:ffff]:65535@tcp8191"},
	};
	struct weft_nid nids[2];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(weft_nid_parse(cases[i][0], &nids[0], NULL), 0);
		assert_int_equal(weft_nid_parse(cases[i][1], &nids[1], NULL), 0);
		assert_int_equal(nids[0].value, nids[1].value);
		assert_string_equal(NID_TEXT(nids[0]), cases[i][1]);
	}
}

/* The NID of an address that a peer has named. */
static struct weft_nid heard_of(uint32_t number)
{
	return nid_pack((struct nid_parts){
		.net = NET_TCP << 16,
		.ip.s6_addr32 = {htonl(0x20010db8), 0, htonl(1), htonl(number)}});
}

#define FLOOD (6 * NID_MAX_KEPT)

static void *flood(void *first)
{
	for (uint32_t number = *(uint32_t *)first; number < FLOOD; number += 2) {
		const struct nid_parts parts = nid_unpack(heard_of(number));

		if (!parts.is_forgotten && ip_v4(parts.ip) != number)
			return first;
		/* This peer keeps sending. */
		(void)nid_unpack(heard_of(3));
	}
	return NULL;
}

static void a_flood_of_ipv6_addresses_keeps_no_other_out(void **state)
{
	const struct weft_nid idle = heard_of(1);
	const struct weft_nid connected = heard_of(2);
	const struct weft_nid busy = heard_of(3);
	struct nid_entry *hold = nid_hold(connected);
	uint32_t firsts[] = {4, 5};
	struct weft_nid named;
	pthread_t thread;
	void *wrong;

	(void)state;
	assert_int_equal(weft_nid_parse("2001:db8::7@tcp", &named, NULL), 0);
	assert_int_equal(pthread_create(&thread, NULL, flood, &firsts[0]), 0);
	assert_null(flood(&firsts[1]));
	assert_int_equal(pthread_join(thread, &wrong), 0);
	assert_null(wrong);
	assert_string_equal(NID_TEXT(named), "2001:db8::7@tcp");
	assert_string_equal(NID_TEXT(connected), "2001:db8::1:0:2@tcp");
	assert_string_equal(NID_TEXT(busy), "2001:db8::1:0:3@tcp");
	assert_true(nid_unpack(idle).is_forgotten);
	assert_int_equal(heard_of(1).value, idle.value);
	assert_string_equal(NID_TEXT(idle), "2001:db8::1:0:1@tcp");
	nid_release(hold);
}

/* This fills the table for good, so it runs last. */
static void too_many_named_ipv6_addresses_are_refused(void **state)
{
	struct weft_error error;
	struct weft_nid nid;
	uint32_t kept = 0;

	(void)state;
	while (nid_keep(heard_of(kept)))
		kept++;
	assert_in_range(kept, NID_MAX_KEPT / 2, NID_MAX_KEPT);
	assert_int_equal(weft_nid_parse("2001:db8:ffff::1@tcp", &nid, &error), -ENOSPC);
	assert_non_null(strstr(error.text, "65536"));
	assert_int_equal(weft_nid_parse("2001:db8::7@tcp", &nid, NULL), 0);
	assert_false(nid_unpack(heard_of(FLOOD)).is_forgotten);
}

static void a_route_has_a_port_and_a_priority(void **state)
{
	struct weft_route route;
	struct weft_nid nid;

	(void)state;
	assert_int_equal(weft_route_parse("o2ib3=192.0.2.9:7001@tcp1:5", &route, NULL), 0);
	assert_string_equal(NID_TEXT(route.gateway), "192.0.2.9:7001@tcp1");
	assert_int_equal(weft_nid_port(route.gateway), 7001);
	assert_int_equal(route.priority, 5);
	assert_int_equal(weft_nid_parse("192.0.2.1:9@o2ib3", &nid, NULL), 0);
	assert_int_equal(weft_nid_net(nid), route.net);
	assert_int_equal(weft_route_parse("tcp=192.0.2.9@tcp1", &route, NULL), 0);
	assert_int_equal(weft_nid_port(route.gateway), -ENOENT);
}

static void a_process_prints_as_in_lnet(void **state)
{
	struct weft_process process = {.pid = WEFT_PID_LISTENER};
	char text[WEFT_PROCESS_TEXT];

	(void)state;
	assert_int_equal(weft_nid_parse("7@shm", &process.nid, NULL), 0);
	assert_string_equal(weft_process_format(process, text), "12345-7@shm");
	process.pid = WEFT_PID_INITIATOR | 42;
	assert_string_equal(weft_process_format(process, text), "U42-7@shm");
}

static void any_value_prints_within_its_buffer(void **state)
{
	struct random random = random_start(1);

	(void)state;
	for (uint32_t round = 0; round < 20000; round++) {
		const uint64_t value = random_next(&random) >> round % 16;
		const struct weft_process process = {{value}, (uint32_t)random_next(&random), 0};
		char nid_text[WEFT_NID_TEXT];
		char text[WEFT_PROCESS_TEXT];

		assert_ptr_equal(weft_nid_format(process.nid, nid_text), nid_text);
		assert_in_range(strlen(nid_text), 1, sizeof(nid_text) - 1);
		assert_non_null(strstr(weft_process_format(process, text), nid_text));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(text_and_value_agree_with_lnet),
		cmocka_unit_test(wrong_text_is_refused_in_one_line),
		cmocka_unit_test(whatever_parses_survives_printing),
		cmocka_unit_test(a_route_has_a_port_and_a_priority),
		cmocka_unit_test(a_process_prints_as_in_lnet),
		cmocka_unit_test(any_value_prints_within_its_buffer),
		cmocka_unit_test(an_ipv6_nid_has_one_value_and_one_text),
		cmocka_unit_test(a_flood_of_ipv6_addresses_keeps_no_other_out),
		cmocka_unit_test(too_many_named_ipv6_addresses_are_refused),
	};

	nid_use_fixed_key();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
