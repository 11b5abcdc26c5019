/* Invalid files are refused with the file name, the line, the key and the fix. */
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "tests/config/support.h"

#define TCP_NET "net:\n- net type: tcp\n  local NI(s):\n  - nid: 192.0.2.1@tcp\n" /* four lines */

/* @p pattern is an fnmatch() pattern for the error message after the file name. */
static void assert_refused(const char *text, const char *pattern)
{
	struct weft_config *config = NULL;
	struct weft_error error = {"it was accepted"};
	const int status = weft_config_parse(text, strlen(text), FILE_NAME, &config, &error);

	if (status != -EINVAL || fnmatch(pattern, error.text + sizeof(FILE_NAME), 0) != 0)
		fail_msg("%s\nis not: %s\nfor: %.200s", error.text, pattern, text);
	assert_memory_equal(error.text, FILE_NAME ":", sizeof(FILE_NAME));
	assert_null(config);
}

#define ASSERT_ALL_REFUSED(cases)                                                                  \
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)                                             \
	assert_refused((cases)[i][0], (cases)[i][1])

static void wrong_text(void **state)
{
	static const char *const cases[][2] = {
		{"global:\n\tport: 7\n", "2: YAML takes no tab here; indent with spaces"},
		{"global:\n  port: 7\n cpt: 1\n", "3: *; check the indentation*"},
		{"global:\n  runtime_dir: '/a\n\n", "4: * (line 2); check * the quotes*"},
		{"\r\n\r\nexport: [{name: caf\xe9}]\r\n", "3: *; save the file as text in UTF-8"},
		{"global: {port: 1}\n---\ncpt: {wait: spin}\n", "3: a second document begins; *"},
		{"# a\xc2\xa0note\nversion:\xc2\xa0 1\nnet:\n", "2: a no-break space *"},
		{"```yaml\nversion: 1\n```\n", "1: this is Markdown's fence, *"},
		{"", "1: the file has no settings; *"},
		{"# a comment\n\n", "1: the file has no settings; *"},
		{"\xef\xbb\xbf---\n", "1: the file has no settings; *"},
		{"{}\n", "1: the file has no settings; *"},
		{"eal:\n- --no-huge\n- -m 64\n", "3: eal: '-m 64' is several arguments; *"},
		{"global: *none\n", "1: *; define each &anchor once*"},
		{"rdma: &r {tos: 1}\nglobal: {<<: *r}\n", "2: <<: merge keys are not read; *"},
		{"options lnet networks=tcp\n",
	         "1: lines of 'key: value' belong here; use version, *"},
		{"version: 2\nnovelty: 1\n",
	         "1: version: this release reads version 1*upgrade weft"},
		{"\"a\\nb\\e\": 1\n", "1: a[?]b[?]: there is no such key here; *"},
	};

	(void)state;
	ASSERT_ALL_REFUSED(cases);
	assert_int_equal(weft_config_parse("?", 1, NULL, &(struct weft_config *){0}, NULL),
	                 -EINVAL);
}

static void wrong_keys_and_shapes(void **state)
{
	static const char *const cases[][2] = {
		{"cpt:\n  core: 2\n",
	         "2: core: there is no such key here; use cores, workers or wait"},
		{"ip2nets:\n- net-spec: tcp\n", "1: ip2nets: there is no such key here; *"},
		{"global:\n  port: 1\n  Port: 2\n",
	         "3: port: it is given twice (line 2); keep one"},
		{"global:\n  port: [1]\n", "2: port: one value belongs here; *"},
		{"global:\n  port:7\n", "1: global: lines of 'key: value' belong here; use *port*"},
		{"net:\n  net type: tcp\n", "1: net: a list belongs here; *"},
		{"route:\n- net: tcp\n", "2: route: this entry has no 'gateway'; add it"},
		{"net:\n- net type: tcp\n", "2: net: tcp has no interface; *"},
		{"export:\n- name: a\n", "2: export: this entry has no 'path' and no 'ram'; *"},
		{"export:\n- name: a\n  ram: 1m\n  allow:\n", "4: allow: the list is empty; *"},
	};

	(void)state;
	ASSERT_ALL_REFUSED(cases);
}

static void wrong_values(void **state)
{
	static const char *const cases[][2] = {
		{"global:\r\n  port: 65536\r\n",
	         "2: port: '65536' is not allowed; give a whole number from 1 to 65535"},
		{"global: {port: }", "1: port: the value is missing; give a whole number *"},
		{"global: {max_ops: 1.000}", "1: max_ops: '1.000' is not allowed; *"},
		{"global: {max_ops: 18446744073709551617}", "1: max_ops: * is not allowed; *"},
		{"global: {peer_timeout: -1}",
	         "1: peer_timeout: *; give a time from 100ms to 1h, *"},
		{"global: {discovery: maybe}", "1: discovery: *; give true or false"},
		{"global: {runtime_dir: ~/run}",
	         "1: runtime_dir: *; give a path that starts with /*"},
		{"pool: {memory: 1m}",
	         "1: memory: '1m' is not allowed; give a size from 8m to 1t, *"},
		{"pool: {memory: 64mb}", "1: memory: '64mb' is not allowed; *like 512k, 64m or 1g"},
		{"shm: {mailbox_memory: 4k}", "1: mailbox_memory: *from 208k to *"},
		{"cpt: {wait: fast}", "1: wait: *; give adaptive, spin or sleep"},
		{"cpt: {cores: 3-2}", "1: cores: *like 2 or 2-3,6"},
		{"net: [{net type: udp}]", "1: net type: 'udp' is not a network; give tcp, *"},
		{TCP_NET "  - nid: 192.0.2@tcp\n", "5: nid: *wrong address; write it like *"},
		{TCP_NET "  - interfaces:\n      0: no-such\n",
	         "6: interfaces: this host has no *"},
		{"peer: [{primary nid: 7@shm}]", "1: primary nid: *; give NIDs on tcp or o2ib"},
		{"export: [{name: a, path: disk.img}]", "1: path: *starts with /*"},
		{"export:\n- name: a\n  ram: 1m\n  allow:\n  - 1@shm\n  - nobody\n",
	         "6: allow: 'nobody' is not a NID; *"},
	};

	(void)state;
	ASSERT_ALL_REFUSED(cases);
}

static void contradictions_name_both_settings(void **state)
{
	static const char *const cases[][2] = {
		{"global:\n  keepalive: 60\n  peer_timeout: 10\n",
	         "2: keepalive: 60s is not shorter than peer_timeout, 10s (line 3); *"},
		{"global: {keepalive: 1}", "1: keepalive: * peer_timeout, 30s by default; *"},
		{"pool: {memory: 16m}\nrouting: {memory: 1g}\n",
	         "2: memory: routing's 1g is more than the pool's memory, 16m (line 1)*"},
		{"cpt:\n  cores: 2-3\n  workers: 3\n",
	         "3: workers: 3 * the 2 that cores (line 2) *"},
		{TCP_NET "    tunables: {peer_timeout: 5}\nglobal: {peer_timeout: 6}\n",
	         "5: peer_timeout: 5s contradicts peer_timeout: 6s (line 6)*"},
		{TCP_NET "  - nid: 192.0.2.2@o2ib\n",
	         "5: nid: * is not on net type tcp (line 2); *"},
		{TCP_NET "  - nid: 192.0.2.1@TCP0\n", "5: nid: * is given twice (line 4); *"},
		{TCP_NET "routing: {enable: 1}\n", "5: enable: *only tcp (line 4); *"},
		{TCP_NET "route: [{net: tcp, gateway: 192.0.2.9@tcp}]\n",
	         "5: net: 192.0.2.1@tcp (line 4) is on tcp, which needs no route; *"},
		{TCP_NET "route: [{net: tcp1, gateway: 192.0.2.9@o2ib}]\n",
	         "5: gateway: * is not a neighbour; *"},
		{"route:\n- {net: tcp1, gateway: 192.0.2.9@tcp}\n- {net: TCP1, gateway: 192.0.2.9@tcp}\n",
	         "3: gateway: * is given twice (line 2); *"},
		{"peer:\n- primary nid: 192.0.2.2@tcp\n- primary nid: 192.0.2.3@tcp\n"
	         "  peer ni: [{nid: 192.0.2.2@tcp}]\n",
	         "4: nid: 192.0.2.2@tcp is given twice (line 2); *"},
		{"export:\n- {name: a, ram: 1m}\n- {name: a, ram: 1m}\n",
	         "3: name: *twice (line 2); *"},
		{"export:\n- name: a\n  path: /a\n  ram: 1m\n",
	         "4: ram: path (line 3) names the store*"},
	};

	(void)state;
	ASSERT_ALL_REFUSED(cases);
}

/* Return @p head followed by @p count lines, each with a different IPv4 address. */
static char *repeat(const char *head, const char *before, const char *after, uint32_t count)
{
	char *text;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	(void)fputs(head, stream);
	for (uint32_t i = 0; i < count; i++)
		(void)fprintf(stream, "%s10.0.%u.%u%s\n", before, i >> 8, i & 255, after);
	assert_int_equal(fclose(stream), 0);
	return text;
}

static void each_list_takes_its_limit_and_no_more(void **state)
{
	static const struct {
		const char *head, *before, *after;
		uint32_t most;
		const char *pattern;
	} lists[] = {
		{"net:\n", "- {net type: tcp, local NI(s): [{nid: ", "@tcp}]}", WEFT_MAX_NIDS,
	         "10: nid: *at most 8 *"},
		{"route:\n", "- {net: o2ib, gateway: ", "@tcp}", WEFT_MAX_ROUTES,
	         "66: route: *at most 64"},
		{"peer:\n", "- primary nid: ", "@tcp", WEFT_MAX_PEERS, "4098: peer: *at most 4096"},
		{"peer:\n- primary nid: 192.0.2.2@tcp\n  peer ni:\n", "  - nid: ", "@tcp",
	         WEFT_MAX_RAILS - 1, "19: nid: *at most 16 *"},
		{"export:\n", "- {ram: 1m, name: ", "}", WEFT_MAX_EXPORTS,
	         "66: export: *at most 64"},
		{"export:\n- name: a\n  ram: 1m\n  allow:\n", "  - ", "@tcp", WEFT_MAX_ALLOWED,
	         "69: allow: *at most 64"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		char *full = repeat(lists[i].head, lists[i].before, lists[i].after, lists[i].most);
		char *over =
			repeat(lists[i].head, lists[i].before, lists[i].after, lists[i].most + 1);

		weft_config_free(parse(full));
		assert_refused(over, lists[i].pattern);
		free(full);
		free(over);
	}
}

static void endless_input_is_refused_at_once(void **state)
{
	struct weft_config *config = NULL;
	struct weft_error error;
	char text[4096] = "udsp: [&a0 [x, x]";

	(void)state;
	for (int i = 1; i < 14; i++)
		(void)sprintf(text + strlen(text), ", &a%d [*a%d, *a%d, *a%d, *a%d]", i, i - 1,
		              i - 1, i - 1, i - 1);
	text[strlen(text)] = ']';
	assert_refused(text, "1: its aliases repeat more than a configuration holds; *");
	assert_refused("udsp: &a [*a]", "1: its aliases repeat *");
	memset(text, '[', sizeof(text) - 1);
	assert_refused(text, "1: this is more than a configuration holds; keep to 16 levels*");
	assert_int_equal(weft_config_load("/dev/zero", &config, &error), -EFBIG);
	assert_non_null(strstr(error.text, "/dev/zero: it is longer than 16 MiB; "));
	assert_int_equal(weft_config_load("config", &config, &error), -EISDIR);
	assert_null(config);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wrong_text),
		cmocka_unit_test(wrong_keys_and_shapes),
		cmocka_unit_test(wrong_values),
		cmocka_unit_test(contradictions_name_both_settings),
		cmocka_unit_test(each_list_takes_its_limit_and_no_more),
		cmocka_unit_test(endless_input_is_refused_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
