/* Checks that the simulated fabric reports each misuse, since other tests rely on that. */
#include <errno.h>

#include "tests/driver/rig.h"

static struct rig *rig;
static struct end *near;
static struct end *far;
static uint8_t memory[2][256];

static int connect_nodes(void **state)
{
	struct host *client;

	(void)state;
	rig = rig_create(&sim_driver, 1);
	client = rig_open(rig, rig_config(rig, 1));
	end_join(client, rig_open(rig, rig_config(rig, 2)), &near, &far);
	*sim_tuning(rig->fabric) = (struct sim_tuning){.delay_ns = 1000};
	rig->expects_violation = true;
	return 0;
}

static int close_nodes(void **state)
{
	(void)state;
	rig->expects_violation = false;
	rig_destroy(rig);
	return 0;
}

static void assert_reported(const char *words)
{
	if (!strstr(rig->violation, words))
		fail_msg("expected \"%s\", got \"%s\"", words, rig->violation);
	rig->violation[0] = '\0';
}

static void one_message_too_many_overruns(void **state)
{
	(void)state;
	far->host->frozen = true;
	for (uint32_t i = 0; i < RIG_RECEIVES; i++)
		end_send(near, 8);
	rig_settle(rig);
	assert_string_equal(rig->violation, "");
	end_send(near, 8);
	rig_settle(rig);
	assert_reported("overran");
	assert_int_equal(near->failure, -ECONNRESET);
}

static void write_to(struct end *end, struct qp_window window)
{
	struct outcome outcome = {0};

	end_move(end, KEY_WRITE, span_of(memory[0], 256), window, &outcome);
	RIG_UNTIL(rig, outcome.pending == 0);
	assert_int_equal(outcome.status, -ECONNRESET);
}

static void a_revoked_key_is_stale(void **state)
{
	const struct qp_window window = end_expose(far, span_of(memory[1], 256), KEY_WRITE);

	(void)state;
	assert_int_equal(end_revoke(far, window), 0);
	(void)end_revoke(far, window);
	assert_reported("not exposed");
	write_to(near, window);
	assert_reported("stale key");
}

static void a_key_of_another_connection_is_stale(void **state)
{
	const struct qp_window window = end_expose(far, span_of(memory[1], 256), KEY_WRITE);

	(void)state;
	end_join(near->host, far->host, &near, &far);
	(void)end_expose(far, span_of(memory[1], 256), KEY_WRITE);
	write_to(near, window);
	assert_reported("stale key");
}

static void a_write_stays_inside_its_window(void **state)
{
	(void)state;
	write_to(near, end_expose(far, span_of(memory[1], 255), KEY_WRITE));
	assert_reported("outside its window");
}

static void an_excused_node_only_loses_its_connection(void **state)
{
	(void)state;
	sim_excuse(rig->fabric, near->host->nid);
	write_to(near, (struct qp_window){0});
	assert_string_equal(rig->violation, "");
}

static void windows_are_contiguous_writable_and_counted(void **state)
{
	const struct iovec iov[] = {{memory[0], 8}, {memory[1], 8}};
	const struct span scattered = span_of_iov(iov, 16);
	const struct span whole = span_of(memory[0], 16);
	struct qp_window window;

	(void)state;
	(void)sim_driver.data.expose(far->qp, &scattered, KEY_WRITE, &window, NULL);
	assert_reported("scattered");
	(void)sim_driver.data.expose(far->qp, &whole, KEY_READ, &window, NULL);
	assert_reported("caps.reads");
	for (uint32_t i = 0; i < RIG_WINDOWS; i++)
		(void)end_expose(far, whole, KEY_WRITE);
	(void)sim_driver.data.expose(far->qp, &whole, KEY_WRITE, &window, NULL);
	assert_reported("too many windows");
}

static void calls_need_their_capability_and_their_turn(void **state)
{
	const struct span span = span_of(memory[0], 16);
	struct qp_event event;
	bool busy;

	(void)state;
	(void)sim_driver.data.read(near->qp, &span, (struct qp_window){0}, NULL);
	assert_reported("caps.reads");
	sim_driver.data.recall(near->qp, NULL);
	assert_reported("caps.aborts");
	assert_null(sim_driver.data.reserve(near->qp, 4097));
	assert_reported("too long");
	assert_non_null(sim_driver.data.reserve(near->qp, 8));
	assert_null(sim_driver.data.reserve(near->qp, 8));
	assert_reported("between reserve() and commit()");
	sim_driver.data.commit(near->qp, 9);
	assert_reported("more than was reserved");
	(void)sim_driver.data.poll(near->host->cq, &event, 1, &busy);
	(void)sim_driver.data.poll(near->host->cq, &event, 1, &busy);
	assert_reported("without flush()");
	sim_driver.data.flush(near->host->cq);
}

static void a_queue_pair_is_used_only_while_it_is_open(void **state)
{
	(void)state;
	assert_false(end_try_send(end_connect(near->host, far->host->nid, ""), 8));
	assert_reported("before QP_ESTABLISHED");
	end_disconnect(near);
	assert_false(end_try_send(near, 8));
	assert_reported("after disconnect()");
	end_disconnect(near);
	assert_reported("twice");
	sim_driver.control.destroy(near->qp);
	assert_reported("before QP_DRAINED");
	sim_driver.control.close(near->host->device);
	assert_reported("with a queue pair");
}

static void nothing_leaves_before_a_flush(void **state)
{
	(void)state;
	near->host->frozen = true;
	end_send(near, 8);
	rig_settle(rig);
	assert_int_equal(far->received, 0);
	sim_driver.data.flush(near->host->cq);
	RIG_UNTIL(rig, far->received == 1);
}

int main(void)
{
#define GUARD(test) cmocka_unit_test_setup_teardown(test, connect_nodes, close_nodes)
	const struct CMUnitTest guards[] = {
		GUARD(one_message_too_many_overruns),
		GUARD(a_revoked_key_is_stale),
		GUARD(a_key_of_another_connection_is_stale),
		GUARD(a_write_stays_inside_its_window),
		GUARD(an_excused_node_only_loses_its_connection),
		GUARD(windows_are_contiguous_writable_and_counted),
		GUARD(calls_need_their_capability_and_their_turn),
		GUARD(a_queue_pair_is_used_only_while_it_is_open),
		GUARD(nothing_leaves_before_a_flush),
	};

	return cmocka_run_group_tests(guards, NULL, NULL);
}
