/* Tests of pool buffers and memory regions. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/child.h"
#include "support/usage.h"

#define CAP (24 * MIB)

/* Allocate buffers until the pool returns -ENOBUFS, and return how many were allocated. */
static uint32_t exhaust(struct node *node, size_t length, void **last)
{
	uint32_t count = 0;
	int status;

	do {
		const uint32_t told = node->seen[WEFT_EVENT_CAN_ALLOC];

		status = weft_buf_alloc(node->worker, length, last);
		count += status == 0;
		assert_true(status == 0 || status == -EAGAIN || status == -ENOBUFS);
		AWAIT(status != -EAGAIN || node->seen[WEFT_EVENT_CAN_ALLOC] > told);
	} while (status != -ENOBUFS);
	return count;
}

static void the_pool_grows_to_its_cap_and_says_when_to_try_again(void **state)
{
	struct node *node =
		node_start(1, &(struct weft_engine_opts){.pool_max_bytes = CAP, .workers = 2});
	uint32_t count = 0;
	void *buffer;
	void *again;

	(void)state;
	assert_int_equal(info_of(node).pool_bytes, 8 * MIB);
	/*
	 * Retry, because the last chunk counts against the cap shortly before its buffers are
	 * available.
	 */
	AWAIT((count += exhaust(node, MIB, &buffer)) == (CAP - 4 * MIB) / MIB);
	assert_int_equal(info_of(node).pool_bytes, CAP);
	assert_int_equal(stats_of(node->worker).buffers, count);
	assert_int_equal(weft_buf_alloc(node->worker, 1, &again), 0);
	assert_int_equal(weft_buf_alloc(node->worker, MIB + 1, &again), -EMSGSIZE);

	assert_int_equal(weft_buf_alloc(node->worker, MIB, &again), -ENOBUFS);
	node->seen[WEFT_EVENT_CAN_ALLOC] = 0;
	assert_int_equal(weft_buf_free(node->workers[1], buffer), 0);
	AWAIT(node->seen[WEFT_EVENT_CAN_ALLOC]);
	assert_int_equal(weft_buf_alloc(node->worker, MIB, &again), 0);
	assert_ptr_equal(again, buffer);
}

/* Chunks that held 4 KiB buffers, and that the peer has mapped, are reused for 1 MiB buffers. */
static void memory_that_one_size_has_freed_serves_another(void **state)
{
	static void *small[(CAP - 6 * MIB) / (4 * KIB)];
	struct node *node =
		node_start(1, &(struct weft_engine_opts){.pool_max_bytes = CAP, .workers = 2});
	struct child *child = child_start(2);
	uint32_t count = 0;
	void *last;

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(small); i++)
		AWAIT(weft_buf_alloc(node->worker, 4 * KIB, &small[i]) == 0);
	for (uint32_t i = 0; i < COUNT_OF(small); i += 256)
		child_send_both_ways(node, child, small[i], 4 * KIB, i + 100);
	/* Free in a scattered order, so that each worker's cache holds buffers of many blocks. */
	for (uint32_t i = 0; i < COUNT_OF(small); i++)
		assert_int_equal(
			weft_buf_free(node->workers[i % 2], small[i * 251 % COUNT_OF(small)]), 0);
	for (; count < (CAP - 4 * MIB) / MIB; count++) {
		uint32_t told = node->seen[WEFT_EVENT_CAN_ALLOC];

		for (; weft_buf_alloc(node->worker, MIB, &last) != 0;
		     told = node->seen[WEFT_EVENT_CAN_ALLOC])
			AWAIT(node->seen[WEFT_EVENT_CAN_ALLOC] > told);
		child_send_both_ways(node, child, last, MIB, count + 1);
	}
	assert_int_equal(info_of(node).pool_bytes, CAP);
}

static void the_pool_grows_again_once_it_can(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.pool_max_bytes = CAP});
	uint8_t *bytes = plain(300);
	struct weft_region_opts opts = {.size = sizeof(opts), .addr = bytes, .length = 1};
	void *buffer;

	(void)state;
	while (weft_region_register(node->engine, &opts, NULL) == 0)
		opts.addr = (uint8_t *)opts.addr + 1;
	exhaust(node, MIB, &buffer);
	assert_true(node_logged(node, "the pool cannot grow: an engine has at most 256 regions"));
	assert_int_equal(weft_region_release(node->engine, bytes), 0);
	for (uint32_t told = node->seen[WEFT_EVENT_CAN_ALLOC];
	     weft_buf_alloc(node->worker, MIB, &buffer) != 0;
	     told = node->seen[WEFT_EVENT_CAN_ALLOC])
		AWAIT(node->seen[WEFT_EVENT_CAN_ALLOC] > told);
	assert_true(info_of(node).pool_bytes > 8 * MIB);
}

static void only_a_whole_buffer_of_this_engine_is_freed_and_only_once(void **state)
{
	struct node *node = node_start(1, NULL);
	uint8_t *buffer = memory_of(node, POOL, 5000);
	void *const wrong[] = {NULL, buffer + 1, plain(1), memory_of(node, REGION, 1),
	                       memory_of(node_start(2, NULL), POOL, 1)};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(wrong); i++)
		assert_int_equal(weft_buf_free(node->worker, wrong[i]), -EINVAL);
	assert_int_equal(weft_region_release(node->engine, buffer), -ENOENT);
	assert_int_equal(weft_buf_free(node->worker, buffer), 0);
	assert_int_equal(weft_buf_free(node->worker, buffer), -EINVAL);
}

static void a_peer_unmaps_a_released_region(void **state)
{
	struct node *node = node_start(1, NULL);
	struct child *child = child_start(2);

	(void)state;
	for (uint32_t seed = 1; seed <= 3; seed++) {
		uint8_t *region = memory_of(node, REGION, MIB);

		/* The second round is sure to find the region mapped, and sends different bytes. */
		for (uint32_t round = 0; round < 2; round++) {
			child_send_both_ways(node, child, region, MIB, 2 * seed + round);
			AWAIT(count_mappings(child->pid, "weft-region", NULL));
		}
		assert_int_equal(weft_region_release(node->engine, region + 1), -ENOENT);
		assert_int_equal(weft_region_release(node->engine, region), 0);
		assert_int_equal(weft_region_release(node->engine, region), -ENOENT);
		AWAIT(count_mappings(child->pid, "weft-region", NULL) == 0);
	}
}

static void no_peer_maps_a_private_pool(void **state)
{
	struct node *node =
		node_start(1, &(struct weft_engine_opts){.flags = WEFT_ENGINE_PRIVATE_POOL});
	struct child *child = child_start(2);
	const uint32_t own_chunks = count_mappings(child->pid, "weft-pool", NULL);

	(void)state;
	child_send_both_ways(node, child, memory_of(node, POOL, MIB), MIB, 1);
	/*
	 * Memory is announced to the peer in order, so a pool chunk would be mapped before this
	 * region.
	 */
	child_send_both_ways(node, child, memory_of(node, REGION, MIB), MIB, 2);
	AWAIT(count_mappings(child->pid, "weft-region", NULL));
	assert_int_equal(count_mappings(child->pid, "weft-pool", NULL), own_chunks);
}

static void assert_refused(const struct node *node, struct weft_region_opts opts, int status,
                           const char *word)
{
	struct weft_error error = {""};

	opts.size = sizeof(opts);
	assert_int_equal(weft_region_register(node->engine, &opts, &error), status);
	assert_explains(&error, word);
}

static void a_wrong_region_is_refused_with_its_reason(void **state)
{
	struct node *node = node_start(1, NULL);
	struct weft_region_opts opts = {.flags = WEFT_REGION_SHARED, .length = MIB};
	struct weft_error error;
	void *addr;

	(void)state;
	assert_refused(node, (struct weft_region_opts){.length = 1}, -EINVAL, "address");
	assert_refused(node, (struct weft_region_opts){.addr = plain(1)}, -EINVAL, "length");
	assert_refused(node, (struct weft_region_opts){.addr = plain(1), .length = UINT64_MAX},
	               -EINVAL, "length");
	assert_refused(node, (struct weft_region_opts){.flags = 1U << 31}, -EINVAL, "flags");
	assert_refused(node,
	               (struct weft_region_opts){.addr = memory_of(node, POOL, 1), .length = 1},
	               -EEXIST, "overlaps");
	opts.addr = map_memfd(MIB, 0, &opts.fd);
	assert_refused(node, opts, -EINVAL, "MFD_ALLOW_SEALING");
	map_memfd(MIB, MFD_ALLOW_SEALING, &opts.fd);
	assert_refused(node, opts, -EINVAL, "MAP_SHARED");
	opts.addr = map_memfd(2 * MIB, MFD_ALLOW_SEALING, &opts.fd);
	opts.fd_offset = MIB;
	assert_refused(node, opts, -EINVAL, "fd_offset");
	assert_int_equal(weft_region_alloc(node->engine, 0, &addr, &error), -EINVAL);
	assert_explains(&error, "length");
	assert_int_equal(weft_region_alloc(node->engine, SIZE_MAX, &addr, &error), -ENOMEM);
	assert_explains(&error, "memory");
}

static void regions_run_out_and_come_back(void **state)
{
	struct node *node = node_start(1, NULL);
	uint8_t *bytes = plain(300);
	struct weft_region_opts opts = {.size = sizeof(opts), .addr = bytes, .length = 1};

	(void)state;
	while (weft_region_register(node->engine, &opts, NULL) == 0)
		opts.addr = (uint8_t *)opts.addr + 1;
	assert_in_range((uint8_t *)opts.addr - bytes, 250, 256);
	assert_refused(node, opts, -ENOSPC, "256");
	assert_int_equal(weft_region_release(node->engine, bytes), 0);
	assert_int_equal(weft_region_register(node->engine, &opts, NULL), 0);
}

static void required_hugepages_are_used_or_asked_for(void **state)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .hugepages = WEFT_HUGEPAGES_REQUIRE,
	                                      .runtime_dir = rig_folder()};
	struct weft_info info = {.size = sizeof(info)};
	struct weft_engine *engine;
	struct weft_error error;
	const int status = weft_engine_create(&opts, &engine, &error);

	(void)state;
	if (status) {
		assert_int_equal(status, -ENOMEM);
		assert_explains(&error, "vm.nr_hugepages");
	} else {
		assert_int_equal(weft_engine_info(engine, &info), 0);
		assert_int_equal(info.page_size, 2 * MIB);
		weft_engine_destroy(engine, 0);
	}
	assert_int_equal(shared_bytes(), 0);
	assert_int_equal(
		info_of(node_start(1,
	                           &(struct weft_engine_opts){.hugepages = WEFT_HUGEPAGES_NEVER}))
			.page_size,
		getpagesize());
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(the_pool_grows_to_its_cap_and_says_when_to_try_again),
		RIG_TEST(memory_that_one_size_has_freed_serves_another),
		RIG_TEST(the_pool_grows_again_once_it_can),
		RIG_TEST(only_a_whole_buffer_of_this_engine_is_freed_and_only_once),
		RIG_TEST(a_peer_unmaps_a_released_region),
		RIG_TEST(no_peer_maps_a_private_pool),
		RIG_TEST(a_wrong_region_is_refused_with_its_reason),
		RIG_TEST(regions_run_out_and_come_back),
		RIG_TEST(required_hugepages_are_used_or_asked_for),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
