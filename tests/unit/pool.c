/* Tests of the buffer pool, in which the test acts as the control thread. */
#include "mempool/pool.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define WORKERS   3U
#define MAX_BYTES (32U << 20)
#define MOST      (MAX_BYTES / SMALL_PAGE)

static struct {
	struct reactor control;
	struct reactor workers[WORKERS];
	struct pool_cache caches[WORKERS];
	struct region_table regions;
	struct pool pool;
	void *held[MOST];
} rig;

/* The last worker is on a node of its own, which need not exist. */
static int open_pool(void **state)
{
	(void)state;
	assert_int_equal(reactor_init(&rig.control, WORKERS, NULL), 0);
	region_table_init(&rig.regions, WEFT_HUGEPAGES_NEVER);
	pool_init(&rig.pool, &rig.regions, &rig.control, MAX_BYTES);
	for (uint32_t i = 0; i < WORKERS; i++) {
		assert_int_equal(reactor_init(&rig.workers[i], i, NULL), 0);
		assert_int_equal(pool_cache_init(&rig.caches[i], &rig.pool, &rig.workers[i],
		                                 i == WORKERS - 1, NULL),
		                 0);
	}
	return 0;
}

static int close_pool(void **state)
{
	(void)state;
	pool_fini(&rig.pool);
	region_table_fini(&rig.regions);
	reactor_fini(&rig.control);
	for (uint32_t i = 0; i < WORKERS; i++)
		reactor_fini(&rig.workers[i]);
	return 0;
}

static bool signalled(struct reactor *reactor, uint32_t signal)
{
	return reactor_take_signals(reactor) & signal;
}

/* What the control thread does when it is signalled, once any pause is over. */
static void run_control(void)
{
	pool_grow(&rig.pool);
	if (timer_running(&rig.pool.rebalance_pause)) {
		timer_stop(&rig.pool.rebalance_pause);
		pool_grow(&rig.pool);
	}
}

/* Take buffers on worker 0 up to the cap, and return how many. */
static uint32_t exhaust(uint32_t length)
{
	uint32_t count = 0;

	for (int status;
	     (status = pool_alloc(&rig.caches[0], length, &rig.held[count])) != -ENOBUFS;) {
		if (status == 0) {
			memcpy(rig.held[count], &count, sizeof(count));
			assert_in_range(++count, 1, MOST - 1);
			continue;
		}
		assert_int_equal(status, -EAGAIN);
		run_control();
		assert_true(signalled(&rig.workers[0], POOL_SIGNAL_AVAILABLE));
	}
	return count;
}

static void free_held(uint32_t worker, uint32_t from, uint32_t to)
{
	for (uint32_t i = from; i < to; i++) {
		assert_memory_equal(rig.held[i], &i, sizeof(i));
		assert_int_equal(pool_free(&rig.caches[worker], rig.held[i]), 0);
	}
}

static void grows_to_the_cap_and_no_further(void **state)
{
	const uint32_t count = exhaust(SMALL_PAGE);

	(void)state;
	assert_int_equal(rig.pool.bytes, MAX_BYTES);
	assert_int_equal(count * SMALL_PAGE, MAX_BYTES - 2 * POOL_NODE_BYTES + HUGE_PAGE);
	assert_int_equal(rig.caches[0].taken, count);
	free_held(0, 0, count);
	assert_int_equal(exhaust(SMALL_PAGE), count);
}

/* The most buffers that one size can get: all but the five other stores' minimums. */
static uint32_t most_of(uint32_t length)
{
	const uint32_t first_bytes = length == WEFT_MAX_MESSAGE ? 2 * HUGE_PAGE : HUGE_PAGE;

	return (MAX_BYTES - 2 * POOL_NODE_BYTES + first_bytes) / length;
}

static void free_memory_moves_to_whichever_size_needs_it(void **state)
{
	static const uint32_t lengths[] = {4096, WEFT_MAX_MESSAGE, 65536, 4096, 65536, 4096};

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		assert_int_equal(exhaust(lengths[i]), most_of(lengths[i]));
		free_held(0, 0, most_of(lengths[i]));
		assert_int_equal(rig.pool.bytes, MAX_BYTES);
	}
	assert_true(pool_may_ever_give(&rig.caches[0], most_of(65536), 65536));
	assert_false(pool_may_ever_give(&rig.caches[0], most_of(65536) + 1, 65536));
}

static void a_block_with_one_buffer_in_use_stays(void **state)
{
	const uint32_t count = exhaust(SMALL_PAGE);
	uint8_t *kept[6];

	(void)state;
	for (uint32_t i = 0; i < count; i++)
		if (i % 700 == 0 && i / 700 < ARRAY_SIZE(kept))
			kept[i / 700] = memset(rig.held[i], 0x5a, SMALL_PAGE);
		else
			free_held(0, i, i + 1);
	assert_int_equal(exhaust(WEFT_MAX_MESSAGE),
	                 most_of(WEFT_MAX_MESSAGE) + 2 - ARRAY_SIZE(kept));
	for (uint32_t i = 0; i < most_of(WEFT_MAX_MESSAGE) + 2 - ARRAY_SIZE(kept); i++) {
		memset(rig.held[i], 0, WEFT_MAX_MESSAGE);
		assert_int_equal(pool_free(&rig.caches[0], (uint8_t *)rig.held[i] + SMALL_PAGE),
		                 -EINVAL);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(kept); i++) {
		for (uint32_t at = 0; at < SMALL_PAGE; at++)
			assert_int_equal(kept[i][at], 0x5a);
		assert_int_equal(pool_free(&rig.caches[0], kept[i]), 0);
	}
}

static void a_waiting_worker_hears_when_another_size_is_freed_into_a_cache(void **state)
{
	const uint32_t count = exhaust(65536);
	void *buffer;

	(void)state;
	/* One whole block, half of which stays in another worker's cache. */
	free_held(1, count - 16, count);
	assert_true(rig.caches[1].sizes[1].count > 0);
	while (pool_alloc(&rig.caches[2], WEFT_MAX_MESSAGE, &buffer) == 0)
		continue;
	run_control();
	(void)reactor_take_signals(&rig.workers[2]);
	assert_int_equal(pool_alloc(&rig.caches[2], WEFT_MAX_MESSAGE, &buffer), -ENOBUFS);
	assert_true(signalled(&rig.workers[1], POOL_SIGNAL_SPILL));
	run_control();
	assert_false(signalled(&rig.workers[2], POOL_SIGNAL_AVAILABLE));
	pool_cache_spill(&rig.caches[1]);
	run_control();
	assert_true(signalled(&rig.workers[2], POOL_SIGNAL_AVAILABLE));
	assert_int_equal(pool_alloc(&rig.caches[2], WEFT_MAX_MESSAGE, &buffer), 0);
}

static void a_quota_grows_from_another_size(void **state)
{
	const struct pool_quota quota = {.divisor = 4};
	void *buffer;

	(void)state;
	free_held(0, 0, exhaust(SMALL_PAGE));
	assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, WEFT_MAX_MESSAGE, &buffer), 0);
	assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, WEFT_MAX_MESSAGE, &buffer),
	                 -EAGAIN);
	run_control();
	assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, WEFT_MAX_MESSAGE, &buffer), 0);
}

static void an_account_gets_its_quota_and_is_woken_for_more(void **state)
{
	const uint32_t length = WEFT_MAX_MESSAGE;
	const struct pool_quota quota = {.account = 3, .divisor = 2};
	const struct pool_quota other = {.account = 4, .divisor = 2};
	void *buffer;

	(void)state;
	/* The node starts with four of this size. */
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, length, &rig.held[i]), 0);
	assert_int_equal(pool_alloc_quota(&rig.caches[1], quota, length, &buffer), -EAGAIN);
	assert_int_equal(pool_alloc_quota(&rig.caches[0], other, length, &buffer), 0);
	assert_false(signalled(&rig.workers[1], POOL_SIGNAL_AVAILABLE));
	pool_free_quota(&rig.caches[0], 3, length, rig.held[0]);
	assert_true(signalled(&rig.workers[1], POOL_SIGNAL_AVAILABLE));
	assert_int_equal(pool_alloc_quota(&rig.caches[1], quota, length, &buffer), 0);

	assert_int_equal(pool_alloc_quota(&rig.caches[1], quota, length, &buffer), -EAGAIN);
	assert_true(signalled(&rig.control, POOL_SIGNAL_GROW));
	pool_grow(&rig.pool);
	assert_true(signalled(&rig.workers[1], POOL_SIGNAL_AVAILABLE));
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(pool_alloc_quota(&rig.caches[1], quota, length, &buffer), 0);
}

static void growth_for_quotas_leaves_a_quarter_and_does_not_stop_a_spill(void **state)
{
	const struct pool_quota quota = {.divisor = 64};
	void *buffer;

	(void)state;
	assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, WEFT_MAX_MESSAGE, &buffer), 0);
	for (uint32_t i = 0; i < 4; i++) {
		assert_int_equal(pool_alloc_quota(&rig.caches[0], quota, WEFT_MAX_MESSAGE, &buffer),
		                 -EAGAIN);
		pool_grow(&rig.pool);
	}
	/* One doubling of its 4 MiB. A second would leave an eighth. */
	assert_int_equal(rig.pool.bytes, 2 * POOL_NODE_BYTES + (4U << 20));
	while (pool_alloc(&rig.caches[0], WEFT_MAX_MESSAGE, &buffer) == 0)
		continue;
	assert_true(signalled(&rig.workers[1], POOL_SIGNAL_SPILL));
}

static void a_steady_rise_never_waits(void **state)
{
	void *buffer;

	(void)state;
	for (uint32_t i = 0; i < 3 * HUGE_PAGE / SMALL_PAGE; i++) {
		assert_int_equal(pool_alloc(&rig.caches[0], 1, &buffer), 0);
		if (i % 64 == 0 && signalled(&rig.control, POOL_SIGNAL_GROW))
			pool_grow(&rig.pool);
	}
}

static void buffers_are_aligned_and_long_enough(void **state)
{
	static const uint32_t lengths[] = {0, 1, 4096, 4097, 65536, 65537, WEFT_MAX_MESSAGE};
	void *buffer;

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		assert_int_equal(pool_alloc(&rig.caches[0], lengths[i], &rig.held[i]), 0);
		assert_int_equal((uintptr_t)rig.held[i] % SMALL_PAGE, 0);
		memset(rig.held[i], (int)i, lengths[i]);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(lengths); i++)
		for (uint32_t at = 0; at < lengths[i]; at += SMALL_PAGE)
			assert_int_equal(((uint8_t *)rig.held[i])[at], i);
	assert_int_equal(pool_alloc(&rig.caches[0], WEFT_MAX_MESSAGE + 1, &buffer), -EMSGSIZE);
}

static void only_an_allocated_buffer_can_be_freed(void **state)
{
	void *region;
	void *buffer;

	assert_int_equal(region_alloc(&rig.regions, 1, ANY_NODE, false, &region, NULL), 0);
	assert_int_equal(pool_alloc(&rig.caches[0], 65536, &buffer), 0);
	assert_int_equal(pool_free(&rig.caches[0], NULL), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[0], state), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[0], region), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[0], (uint8_t *)buffer + SMALL_PAGE), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[0], (uint8_t *)buffer + 65536), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[0], buffer), 0);
	assert_int_equal(pool_free(&rig.caches[0], buffer), -EINVAL);
	assert_int_equal(pool_free(&rig.caches[1], buffer), -EINVAL);
	assert_int_equal(rig.caches[0].taken, 0);
}

static void a_buffer_freed_elsewhere_reaches_the_starving_worker(void **state)
{
	(void)state;
	for (uint32_t other = 1; other < WORKERS; other++) {
		void *again;

		exhaust(WEFT_MAX_MESSAGE);
		(void)reactor_take_signals(&rig.workers[0]);
		assert_int_equal(pool_free(&rig.caches[other], rig.held[other]), 0);
		assert_true(signalled(&rig.workers[0], POOL_SIGNAL_AVAILABLE));
		assert_int_equal(pool_alloc(&rig.caches[0], WEFT_MAX_MESSAGE, &again), 0);
		assert_ptr_equal(again, rig.held[other]);
	}
}

static void idle_caches_give_way_to_the_starving_worker(void **state)
{
	void *buffer;

	(void)state;
	assert_int_equal(pool_alloc(&rig.caches[1], 1, &buffer), 0);
	exhaust(1);
	assert_true(signalled(&rig.workers[1], POOL_SIGNAL_SPILL));
	(void)reactor_take_signals(&rig.workers[0]);
	pool_cache_spill(&rig.caches[1]);
	assert_true(signalled(&rig.workers[0], POOL_SIGNAL_AVAILABLE));
	assert_int_equal(pool_alloc(&rig.caches[0], 1, &buffer), 0);
}

static void *_Atomic exchange[2048];
static _Atomic uint32_t running;
static _Atomic uint32_t faults;

/* Each buffer holds its index in `exchange`, which a second owner would overwrite. */
static void *churn(void *arg)
{
	struct pool_cache *cache = arg;
	struct random random = random_start(cache->worker);

	for (uint32_t step = 0; step < 100000 || rig.pool.bytes == 2 * POOL_NODE_BYTES; step++) {
		const uint32_t place = random_below(&random, ARRAY_SIZE(exchange));
		void *buffer = NULL;

		if (signalled(&rig.workers[cache->worker], POOL_SIGNAL_SPILL))
			pool_cache_spill(cache);
		if (step % 3 && pool_alloc(cache, place % 64 ? 1 : 65536, &buffer) == 0)
			*(uint32_t *)buffer = place;
		buffer = atomic_exchange(&exchange[place], buffer);
		if (buffer)
			faults += *(uint32_t *)buffer != place || pool_free(cache, buffer) != 0;
	}
	running--;
	reactor_signal(&rig.control, 1);
	return NULL;
}

/* Run @p body for each worker's cache, and be the control thread meanwhile. */
static void run_threads(void *(*body)(void *cache))
{
	pthread_t threads[WORKERS];

	running = WORKERS;
	for (uint32_t i = 0; i < WORKERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, body, &rig.caches[i]), 0);
	while (running) {
		reactor_sleep(&rig.control, reactor_arm(&rig.control));
		wheel_run(&rig.control.wheel, rig.control.now_ns, UINT32_MAX);
		if (signalled(&rig.control, POOL_SIGNAL_GROW))
			pool_grow(&rig.pool);
	}
	for (uint32_t i = 0; i < WORKERS; i++)
		pthread_join(threads[i], NULL);
}

static void threads_trade_buffers_while_the_pool_grows(void **state)
{
	int32_t taken = 0;

	(void)state;
	run_threads(churn);
	for (uint32_t i = 0; i < WORKERS; i++)
		taken += rig.caches[i].taken;
	for (uint32_t i = 0; i < ARRAY_SIZE(exchange); i++)
		taken -= exchange[i] != NULL;
	assert_int_equal(faults, 0);
	assert_int_equal(taken, 0);
	assert_in_range(rig.pool.bytes, 2 * POOL_NODE_BYTES + HUGE_PAGE, MAX_BYTES);
}

#define CYCLES 60U

/* Allocate all buffers of one size after another, and mark each page with its owner. */
static void *cycle_sizes(void *arg)
{
	static const uint32_t lengths[] = {SMALL_PAGE, WEFT_MAX_MESSAGE, 65536};
	static uint32_t *all_held[WORKERS][MOST];
	struct pool_cache *cache = arg;
	uint32_t **held = all_held[cache->worker];

	for (uint32_t round = 0; round < CYCLES; round++) {
		const uint32_t length = lengths[(round + cache->worker) % ARRAY_SIZE(lengths)];
		uint32_t count = 0;

		for (int status = 0; status != -ENOBUFS; count += status == 0) {
			void *buffer;

			if (signalled(&rig.workers[cache->worker], POOL_SIGNAL_SPILL))
				pool_cache_spill(cache);
			status = pool_alloc(cache, length, &buffer);
			if (status == -EAGAIN)
				usleep(100);
			for (uint32_t at = 0; !status && at < length; at += SMALL_PAGE)
				(held[count] = buffer)[at / 4] = count * WORKERS + cache->worker;
		}
		while (count--) {
			for (uint32_t at = 0; at < length; at += SMALL_PAGE)
				faults += held[count][at / 4] != count * WORKERS + cache->worker;
			faults += pool_free(cache, held[count]) != 0;
		}
	}
	running--;
	reactor_signal(&rig.control, 1);
	return NULL;
}

static void no_page_has_two_owners_while_blocks_move(void **state)
{
	(void)state;
	run_threads(cycle_sizes);
	assert_int_equal(faults, 0);
	for (uint32_t i = 0; i < WORKERS; i++)
		pool_cache_spill(&rig.caches[i]);
	run_control();
	assert_int_equal(exhaust(65536), most_of(65536));
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, open_pool, close_pool)

int main(void)
{
	const struct CMUnitTest tests[] = {
		POOL_TEST(grows_to_the_cap_and_no_further),
		POOL_TEST(free_memory_moves_to_whichever_size_needs_it),
		POOL_TEST(a_block_with_one_buffer_in_use_stays),
		POOL_TEST(a_waiting_worker_hears_when_another_size_is_freed_into_a_cache),
		POOL_TEST(a_quota_grows_from_another_size),
		POOL_TEST(an_account_gets_its_quota_and_is_woken_for_more),
		POOL_TEST(growth_for_quotas_leaves_a_quarter_and_does_not_stop_a_spill),
		POOL_TEST(a_steady_rise_never_waits),
		POOL_TEST(buffers_are_aligned_and_long_enough),
		POOL_TEST(only_an_allocated_buffer_can_be_freed),
		POOL_TEST(a_buffer_freed_elsewhere_reaches_the_starving_worker),
		POOL_TEST(idle_caches_give_way_to_the_starving_worker),
		POOL_TEST(threads_trade_buffers_while_the_pool_grows),
		POOL_TEST(no_page_has_two_owners_while_blocks_move),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
