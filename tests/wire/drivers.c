/* Checks every row of the table of drivers, so that a new row is tested without a new test. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "engine/link/link.h"
#include "engine/net/nid.h"

/* This also fails if an earlier row has the same name or the same type. */
static void each_network_parses_and_formats_as_itself(void **state)
{
	(void)state;
	for (const struct net_driver *net = net_drivers; net->name[0]; net++) {
		char text[WEFT_NID_TEXT];
		struct weft_nid nid;

		(void)snprintf(text, sizeof(text), "%s@%s%s",
		               net->address == NET_ADDRESS_IP ? "192.0.2.1" : "0", net->name,
		               net->address == NET_ADDRESS_ZERO ? "" : "65535");
		assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
		assert_ptr_equal(nid_driver(nid), net);
		assert_string_equal(NID_TEXT(nid), text);
	}
}

static void each_driver_has_what_its_link_needs(void **state)
{
	(void)state;
	for (const struct net_driver *net = net_drivers; net->name[0]; net++) {
		const struct qp_driver *driver = link_driver_of(net);
		const struct qp_control_ops *control = &driver->control;
		const struct qp_data_ops *data = &driver->data;

		assert_true(control->open && control->open_cq && control->close && control->reject);
		assert_true(control->pause && control->arm && data->poll && data->flush);
		assert_in_range(driver->caps.queue_depth, LINK_MIN_DEPTH, LINK_MAX_DEPTH);
		if (!link_ops_of(net)->has_credits)
			continue;
		assert_true(control->connect && control->accept && control->disconnect &&
		            control->destroy);
		assert_true(data->reserve && data->commit && data->write && data->expose &&
		            data->revoke);
		assert_true(data->read || !driver->caps.reads);
		assert_true(data->recall || !driver->caps.aborts);
		assert_true(driver->caps.max_message && driver->caps.direct_get_from);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_network_parses_and_formats_as_itself),
		cmocka_unit_test(each_driver_has_what_its_link_needs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
