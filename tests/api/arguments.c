/* The API refuses wrong arguments, and handles structs of older and newer sizes. */
#include <stdio.h>
#include <sys/resource.h>

#include <weft/config.h>
#include <weft/rpc.h>

#include "support/buffers.h"
#include "support/usage.h"

static uint8_t byte;
static const struct iovec one[] = {{&byte, 1}};
static const struct iovec no_base[] = {{&byte, 1}, {NULL, 1}};
static const struct iovec wrapping[] = {{&byte, 2}, {&byte, SIZE_MAX}};
static const struct iovec too_many[WEFT_MAX_IOV + 1];

static const struct {
	int status;
	struct weft_op op;
} wrong_for_both[] = {
	{-EINVAL, {.flags = 1U << 31, .addr = &byte, .length = 1}},
	{-EINVAL, {.portal = WEFT_PORTALS, .addr = &byte, .length = 1}},
	{-EINVAL, {.portal = 256, .addr = &byte, .length = 1}},
	{-E2BIG, {.target.reserved = 1, .addr = &byte, .length = 1}},
	{-EINVAL, {.length = 1}},
	{-EINVAL, {.iov_count = 1}},
	{-EINVAL, {.addr = &byte, .length = 1, .iov = one, .iov_count = 1}},
	{-EINVAL, {.iov = no_base, .iov_count = 2}},
	{-EMSGSIZE, {.iov = wrapping, .iov_count = 2}},
	{-EMSGSIZE, {.iov = too_many, .iov_count = COUNT_OF(too_many)}},
	{-EMSGSIZE, {.addr = &byte, .length = (UINT64_C(1) << 32) + 1}},
};

static void assert_op_refused(const struct node *node, struct weft_op op, int status)
{
	assert_int_equal(try_op(node->worker, true, op, NULL), status);
	assert_int_equal(try_op(node->worker, false, op, NULL), status);
}

static void wrong_operations_and_entries_are_refused(void **state)
{
	struct node *node = node_start(1, NULL);
	struct node *peer = node_start(2, NULL);

	(void)state;
	/* Connect first, so that the fast path is tried too. */
	round_trip(node->worker, peer);
	for (uint32_t i = 0; i < COUNT_OF(wrong_for_both); i++) {
		struct weft_op op = wrong_for_both[i].op;
		const struct weft_entry entry = {.flags = op.flags | WEFT_ENTRY_PUT,
		                                 .source = op.target,
		                                 .portal = op.portal,
		                                 .addr = op.addr,
		                                 .length = op.length,
		                                 .iov = op.iov,
		                                 .iov_count = op.iov_count};

		op.target.nid = peer->self.nid;
		assert_op_refused(node, op, wrong_for_both[i].status);
		assert_int_equal(try_post(node->worker, entry, NULL), wrong_for_both[i].status);
	}
	assert_op_refused(node, op_to(peer->self, 0, &byte, WEFT_MAX_TRANSFER + 1), -EMSGSIZE);
	assert_op_refused(node,
	                  (struct weft_op){.target = peer->self,
	                                   .offset = UINT32_MAX - MIB,
	                                   .addr = &byte,
	                                   .length = MIB + 1},
	                  -EMSGSIZE);
	assert_op_refused(node, (struct weft_op){0}, -EINVAL);
	assert_op_refused(node, (struct weft_op){.target = {.nid = peer->self.nid, .pid = 7}},
	                  -EINVAL);
	assert_op_refused(node, (struct weft_op){.target = process_at("2@shm1")}, -ENETUNREACH);
	assert_int_equal(try_post(node->worker, (struct weft_entry){0}, NULL), -EINVAL);
	assert_int_equal(try_post(node->worker,
	                          (struct weft_entry){.flags = WEFT_ENTRY_PUT, .max_size = 1},
	                          NULL),
	                 -EINVAL);
	poll_for(2);
	assert_int_equal(stats_of(node->worker).ops + stats_of(node->worker).entries, 0);
	assert_int_equal(stats_of(peer->worker).dropped, 0);
}

static void unknown_ids_give_enoent(void **state)
{
	struct node *node = node_start(1, NULL);
	const struct work *entry = post_window(node->worker, 1, NULL, 0);
	const struct work *op = put(node->worker, op_to(node->self, 0, plain(3 * MIB), 3 * MIB));

	(void)state;
	poll_for(0);
	for (uint32_t bit = 0; bit <= 64; bit++) {
		assert_int_equal(weft_cancel(node->worker,
		                             (struct weft_op_id){
						     bit < 64 ? op->id ^ UINT64_C(1) << bit : 0}),
		                 -ENOENT);
		assert_int_equal(
			weft_unlink(node->worker,
		                    (struct weft_entry_id){bit < 64 ? entry->id ^ UINT64_C(1) << bit
		                                                    : 0}),
			-ENOENT);
	}
	/* Both were still live, so only the flipped bit made each ID unknown. */
	assert_int_equal(weft_cancel(node->worker, (struct weft_op_id){op->id}), 0);
	assert_int_equal(weft_unlink(node->worker, (struct weft_entry_id){entry->id}), 0);
}

static void entries_stop_at_their_limit(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.max_entries = 1});
	struct work *entry = post_window(node->worker, 0, NULL, 0);

	(void)state;
	assert_int_equal(try_post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT}, NULL),
	                 -ENOSPC);
	assert_int_equal(unlink_entry(entry), 0);
	ASSERT_ENDS(entry, -ECANCELED);
	round_trip(node->worker, node);
}

static void idle_peers_share_the_extra_operations(void **state)
{
	const struct node *node = node_start(1, &(struct weft_engine_opts){.max_ops = 1});
	struct weft_op op = {.size = sizeof(op), .flags = WEFT_OP_ACK};

	(void)state;
	weft_worker_set_handler(node->worker, NULL, NULL);
	for (uint32_t i = 0; i <= 1 + WEFT_EXTRA_OPS; i++) {
		op.target = shm_process(2 + i);
		assert_int_equal(weft_put(node->worker, &op, NULL),
		                 i < 1 + WEFT_EXTRA_OPS ? 0 : -EAGAIN);
		assert_int_equal(weft_put(node->worker, &op, NULL), -EAGAIN);
	}
}

static void unique_bits_bear_the_published_mark(void **state)
{
	(void)state;
	assert_int_equal(weft_unique_bits(node_start(1, NULL)->worker) & WEFT_UNIQUE_BITS_MASK,
	                 WEFT_UNIQUE_BITS_MARK);
}

typedef int sized_fn(const struct node *node, const void *sized);

static int call_put(const struct node *node, const void *sized)
{
	return weft_put(node->worker, sized, NULL);
}

static int call_get(const struct node *node, const void *sized)
{
	return weft_get(node->worker, sized, NULL);
}

static int call_post(const struct node *node, const void *sized)
{
	return weft_post(node->worker, sized, NULL);
}

static int call_register(const struct node *node, const void *sized)
{
	const int status = weft_region_register(node->engine, sized, NULL);

	return status ? status : weft_region_release(node->engine, &byte);
}

static int call_create(const struct node *node, const void *sized)
{
	struct weft_engine *engine = NULL;
	const int status = weft_engine_create(sized, &engine, NULL);

	(void)node;
	weft_engine_destroy(engine, 0);
	return status;
}

/* The copy is allocated with exactly @p size bytes, so a sanitizer catches any read past it. */
static uint8_t *resized(const void *sized, size_t known, uint32_t size)
{
	uint8_t *copy = plain(size < sizeof(size) ? sizeof(size) : size);

	memcpy(copy, sized, size < known ? size : known);
	return memcpy(copy, &size, sizeof(size));
}

/* @p first is the struct's size in the first release that had it. */
static void try_sizes(const struct node *node, sized_fn *call, const void *sized, uint32_t known,
                      uint32_t first)
{
	uint8_t *newer = resized(sized, known, known + 16);

	assert_int_equal(call(node, resized(sized, known, known)), 0);
	assert_int_equal(call(node, newer), 0);
	newer[known + 15] = 1;
	assert_int_equal(call(node, newer), -E2BIG);
	assert_int_equal(call(node, resized(sized, known, 100000)), -E2BIG);
	assert_int_equal(call(node, NULL), -EINVAL);
	assert_int_equal(call(node, resized(sized, known, 0)), -EINVAL);
	assert_int_equal(call(node, resized(sized, known, known + 4)), -EINVAL);
	assert_int_equal(call(node, resized(sized, known, first)), 0);
	assert_int_equal(call(node, resized(sized, known, first - 8)), -EINVAL);
	assert_int_equal(call(node, resized(sized, known, sizeof(sized))), -EINVAL);
}

static void structs_may_be_newer_but_not_cut_short(void **state)
{
	const struct node *node = node_start(1, NULL);
	const struct weft_op op = {.target = node->self};
	const struct weft_entry entry = {.flags = WEFT_ENTRY_PUT};
	const struct weft_region_opts region = {.addr = &byte, .length = 1};
	const struct weft_engine_opts opts = {.runtime_dir = rig_folder()};

	(void)state;
	weft_worker_set_handler(node->worker, NULL, NULL);
	try_sizes(node, call_put, &op, sizeof(op), sizeof(op));
	try_sizes(node, call_get, &op, sizeof(op), sizeof(op));
	try_sizes(node, call_post, &entry, sizeof(entry), sizeof(entry));
	try_sizes(node, call_register, &region, sizeof(region), sizeof(region));
	try_sizes(node, call_create, &opts, sizeof(opts), offsetof(struct weft_engine_opts, host));
}

static void a_set_reserved_field_gives_e2big(void **state)
{
	const struct node *node = node_start(1, NULL);
	const struct weft_process process = {.nid = node->self.nid, .reserved = 1};
	const struct weft_route route = {.reserved = 1};
	const struct weft_entry entry = {
		.size = sizeof(entry), .flags = WEFT_ENTRY_PUT, .reserved = 1};
	const struct weft_region_opts region = {
		.size = sizeof(region), .addr = &byte, .length = 1, .reserved = 1};
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .runtime_dir = rig_folder(),
	                                      .routes = &route,
	                                      .route_count = 1};
	const struct weft_change change = {.size = sizeof(change),
	                                   .flags = WEFT_CHANGE_DELETE,
	                                   .routes = &route,
	                                   .route_count = 1};
	const struct weft_client_opts client_opts = {.size = sizeof(client_opts),
	                                             .server = process};
	struct weft_node found = {.size = sizeof(found)};
	struct weft_client *client;

	(void)state;
	assert_int_equal(call_post(node, &entry), -E2BIG);
	assert_int_equal(call_register(node, &region), -E2BIG);
	assert_int_equal(call_create(node, &opts), -E2BIG);
	assert_int_equal(weft_engine_change(node->engine, &change, NULL), -E2BIG);
	assert_int_equal(weft_client_open(node->worker, &client_opts, &client), -E2BIG);
	assert_int_equal(weft_peer_info(node->worker, process, &found), -E2BIG);
}

static void results_fill_the_callers_size_and_no_more(void **state)
{
	const struct node *node = node_start(1, NULL);
	const uint32_t shorter = sizeof(struct weft_info) - 8;
	const uint32_t longer = sizeof(struct weft_stats) + 16;
	struct weft_info *info = memset(plain(sizeof(*info)), CANARY, sizeof(*info));
	struct weft_stats *stats = memset(plain(longer), CANARY, longer);

	(void)state;
	info->size = shorter;
	assert_int_equal(weft_engine_info(node->engine, info), -EINVAL);
	assert_true(all_bytes_are(&info->workers, sizeof(*info) - sizeof(info->size), CANARY));
	stats->size = longer;
	assert_int_equal(weft_worker_stats(node->worker, stats), 0);
	assert_true(stats->size == longer && all_bytes_are(stats + 1, 16, 0));
	info->size = stats->size = 0;
	assert_int_equal(weft_engine_info(node->engine, info), -EINVAL);
	assert_int_equal(weft_worker_stats(node->worker, stats), -EINVAL);
	assert_int_equal(weft_worker_stats(node->worker, NULL), -EINVAL);
}

/*
 * Create and destroy an engine, and return the status. Asserts that an error message contains
 * @p word, and that nothing leaks.
 */
static int try_create(struct weft_engine_opts opts, const char *word)
{
	const uint32_t descriptors = open_descriptors();
	const uint32_t files = count_files(rig_folder());
	const uint64_t bytes = shared_bytes();
	struct weft_engine *engine = NULL;
	struct weft_error error = {""};
	int status;

	opts.size = sizeof(opts);
	opts.runtime_dir = opts.runtime_dir ? opts.runtime_dir : rig_folder();
	status = weft_engine_create(&opts, &engine, &error);
	if (status)
		assert_explains(&error, word);
	weft_engine_destroy(engine, 0);
	/*
	 * Another engine may still be closing the connection that tested whether its NID is in use.
	 */
	AWAIT(open_descriptors() == descriptors);
	assert_int_equal(count_files(rig_folder()), files);
	assert_int_equal(shared_bytes(), bytes);
	return status;
}

static void wrong_options_are_explained_and_leave_nothing(void **state)
{
	const struct weft_nid nids[] = {shm_process(2).nid,
	                                shm_process(1).nid,
	                                shm_process(1).nid,
	                                process_at("0@lo").nid,
	                                {0}};
	const struct {
		int status;
		const char *word;
		struct weft_engine_opts opts;
	} cases[] = {
		{-EADDRINUSE, "1@shm", {.nids = nids, .nid_count = 2}},
		{-EINVAL, "twice", {.nids = nids + 1, .nid_count = 2}},
		{-EINVAL, "0@lo", {.nids = nids + 3, .nid_count = 1}},
		{-EINVAL, "zero", {.nids = nids + 4, .nid_count = 1}},
		{-EINVAL, "NULL", {.nid_count = 1}},
		{-EINVAL, "nid_count", {.nids = nids, .nid_count = WEFT_MAX_NIDS + 1}},
		{-EINVAL, "route_count is 65", {.route_count = WEFT_MAX_ROUTES + 1}},
		{-EINVAL, "peer_count is 4097", {.peer_count = WEFT_MAX_PEERS + 1}},
		{-EINVAL, "router_max_bytes", {.router_max_bytes = 257 * MIB}},
		{-EINVAL, "flags", {.flags = 1U << 31}},
		{-EINVAL, "workers", {.workers = WEFT_MAX_WORKERS + 1}},
		{-EINVAL, "wait_mode", {.wait_mode = 99}},
		{-EINVAL, "queue_depth", {.queue_depth = 1}},
		{-EINVAL, "queue_depth", {.queue_depth = 256}},
		{-EINVAL, "peer_timeout_ms", {.peer_timeout_ms = 99}},
		{-EINVAL, "pool_max_bytes", {.pool_max_bytes = MIB}},
		{-EINVAL, "mailbox_max_bytes", {.mailbox_max_bytes = 1}},
		{-EINVAL, "mailbox_max_bytes", {.mailbox_max_bytes = (UINT64_C(1) << 40) + 1}},
		{-EINVAL, "lazy_max_bytes", {.lazy_max_bytes = UINT64_MAX}},
		{-ENOTDIR, "WEFT_RUNTIME_DIR", {.runtime_dir = "/dev/null/weft"}},
	};
	struct node *node = node_start(1, NULL);

	(void)state;
	AWAIT(info_of(node).spare_mailboxes == 2);
	for (uint32_t i = 0; i < COUNT_OF(cases); i++)
		assert_int_equal(try_create(cases[i].opts, cases[i].word), cases[i].status);
	round_trip(node_start(0, NULL)->worker, node);
}

static void the_check_and_creation_agree(void **state)
{
	const struct weft_nid a = process_at("192.0.2.1@tcp").nid;
	const struct weft_nid b = process_at("192.0.2.2@tcp").nid;
	const struct weft_peer peers[] = {{.nids = {a, b}},
	                                  {.nids = {a, b}},
	                                  {.nids = {a, {0}, b}},
	                                  {.nids = {a}, .reserved = 1},
	                                  {.nids = {a, b, b}}};
	const struct weft_route by_nobody = {.net = (uint32_t)(a.value >> 32)};
	const struct {
		int status;
		const char *word;
		struct weft_engine_opts opts;
	} cases[] = {
		{0, "", {.peers = peers, .peer_count = 1}},
		{-EINVAL, "two peers", {.peers = peers, .peer_count = 2}},
		{-EINVAL, "zero NID", {.peers = peers + 2, .peer_count = 1}},
		{-E2BIG, "newer release", {.peers = peers + 3, .peer_count = 1}},
		{-EINVAL, "twice", {.peers = peers + 4, .peer_count = 1}},
		{-EINVAL, "not a neighbour", {.routes = &by_nobody, .route_count = 1}},
	};

	(void)state;
	node_stop(node_start(0, NULL), 0);
	for (uint32_t i = 0; i < COUNT_OF(cases); i++) {
		struct weft_engine_opts opts = cases[i].opts;

		opts.size = sizeof(opts);
		assert_int_equal(weft_config_check(&opts, NULL), cases[i].status);
		assert_int_equal(try_create(opts, cases[i].word), cases[i].status);
	}
}

static void running_out_of_descriptors_at_any_point_leaves_nothing(void **state)
{
	const struct weft_nid nid = shm_process(1).nid;
	struct rlimit usual;
	int status = -EMFILE;

	(void)state;
	node_stop(node_start(0, NULL), 0);
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	for (rlim_t limit = open_descriptors(); status; limit++) {
		assert_int_equal(status, -EMFILE);
		assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max}),
		                 0);
		status = try_create(
			(struct weft_engine_opts){.nids = &nid, .nid_count = 1, .workers = 2},
			"ulimit");
		assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	}
}

static void the_version_is_the_headers(void **state)
{
	char text[32];

	(void)state;
	(void)snprintf(text, sizeof(text), "%d.%d.%d", WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR,
	               WEFT_VERSION_PATCH);
	assert_string_equal(weft_version(), text);
	assert_int_equal(weft_version_number(), WEFT_VERSION_NUMBER);
	assert_true(WEFT_VERSION_OF(1, 0, 0) > WEFT_VERSION_OF(0, 999, 999));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(wrong_operations_and_entries_are_refused),
		RIG_TEST(unknown_ids_give_enoent),
		RIG_TEST(entries_stop_at_their_limit),
		RIG_TEST(idle_peers_share_the_extra_operations),
		RIG_TEST(unique_bits_bear_the_published_mark),
		RIG_TEST(structs_may_be_newer_but_not_cut_short),
		RIG_TEST(a_set_reserved_field_gives_e2big),
		RIG_TEST(results_fill_the_callers_size_and_no_more),
		RIG_TEST(wrong_options_are_explained_and_leave_nothing),
		RIG_TEST(the_check_and_creation_agree),
		RIG_TEST(running_out_of_descriptors_at_any_point_leaves_nothing),
		cmocka_unit_test(the_version_is_the_headers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
