/* Which source port a client gets toward a TCP server. */
#include <stdlib.h>

#include "nfs/ports.h"
#include "tests/unit/unit.h"

#define HOST 0xc0000207U /* 192.0.2.7 */

static struct ports ports;
static uint64_t now_ms;

static int reset(void **state)
{
	(void)state;
	ports = (struct ports){0};
	now_ms = 1;
	return 0;
}

static int connect_as(uint32_t address, uint32_t xid)
{
	uint16_t indexes[PORT_COUNT];
	int index = ports_find_earlier(&ports, address, xid);

	if (index < 0) {
		assert_true(ports_list_free(&ports, address, now_ms, indexes) > 0);
		index = indexes[0];
	}
	port_take(&ports.uses[index], (struct session *)&ports, address, xid);
	return index;
}

static void close_port(int index)
{
	port_release(&ports.uses[index], now_ms);
}

static void a_hosts_connections_get_their_own_ports_back_in_any_order(void **state)
{
	const uint32_t big_endian = 0xfffffff0U;
	const uint32_t little_endian = 0x40506070U;
	const int first = connect_as(HOST, big_endian);
	const int second = connect_as(HOST, __builtin_bswap32(little_endian));

	(void)state;
	assert_int_not_equal(first, second);
	for (uint32_t i = 1; i <= 100000; i++) {
		port_note_call(&ports.uses[first], big_endian + i);
		port_note_call(&ports.uses[second], __builtin_bswap32(little_endian + i));
	}
	close_port(first);
	close_port(second);
	now_ms += 3600000;
	assert_int_equal(connect_as(HOST, __builtin_bswap32(little_endian + 100001)), second);
	assert_int_equal(connect_as(HOST, big_endian + 7), first);
}

static void only_an_xid_that_was_used_replaces_an_open_connection(void **state)
{
	const int index = connect_as(HOST, 0x11223300);

	(void)state;
	port_note_call(&ports.uses[index], 0x11223305);
	port_note_call(&ports.uses[index], 0x11223304);
	assert_int_equal(ports_find_earlier(&ports, HOST, 0x11223301), index);
	assert_int_equal(ports_find_earlier(&ports, HOST, 0x11223305), index);
	assert_int_equal(ports_find_earlier(&ports, HOST, 0x11223306), -1);
	assert_int_equal(ports_find_earlier(&ports, HOST, 0x99887766), -1);
	assert_int_equal(ports_find_earlier(&ports, HOST + 1, 0x11223305), -1);
}

static void a_port_is_kept_for_its_client_while_others_are_free(void **state)
{
	const int index = connect_as(HOST, 1);

	(void)state;
	close_port(index);
	for (uint32_t i = 1; i < PORT_COUNT; i++)
		assert_int_not_equal(connect_as(HOST + i * PORT_COUNT, 1), index);
	assert_int_equal(connect_as(HOST + 1, 1), index);
}

static void a_restarted_gateway_gives_a_networks_hosts_the_same_ports(void **state)
{
	int indexes[256];

	for (uint32_t i = 0; i < 256; i++)
		indexes[i] = connect_as(HOST + i, 1);
	reset(state);
	for (uint32_t i = 256; i-- > 0;)
		assert_int_equal(connect_as(HOST + i, 0x55555555), indexes[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_hosts_connections_get_their_own_ports_back_in_any_order,
	                               reset),
		cmocka_unit_test_setup(only_an_xid_that_was_used_replaces_an_open_connection,
	                               reset),
		cmocka_unit_test_setup(a_port_is_kept_for_its_client_while_others_are_free, reset),
		cmocka_unit_test_setup(a_restarted_gateway_gives_a_networks_hosts_the_same_ports,
	                               reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
