/* The region table, and the seals on the files behind it. */
#include "mempool/region.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define CELLS 64U

static struct region_table table;
static uint8_t arena[4 * REGION_SLOTS];

static int open_table(void **state)
{
	(void)state;
	region_table_init(&table, WEFT_HUGEPAGES_NEVER);
	return 0;
}

static int close_table(void **state)
{
	(void)state;
	region_table_fini(&table);
	return 0;
}

static int add(uint32_t start, uint32_t length)
{
	const struct weft_region_opts opts = {.addr = arena + start, .length = length};

	return region_register(&table, &opts, NULL);
}

static void lookups_agree_with_a_map_of_every_byte(void **state)
{
	struct random random = random_start(0);
	const uint8_t *owner[CELLS + 8] = {0};
	struct region_view view = {0};

	(void)state;
	for (uint32_t step = 0; step < 50000; step++) {
		const uint32_t start = random_below(&random, CELLS);
		const uint32_t length = 1 + random_below(&random, 8);
		const uint8_t *addr = arena + start;
		const bool within = owner[start] && owner[start] == owner[start + length - 1];
		bool vacant = true;

		assert_int_equal(region_find(&table, addr, length, &view), within);
		if (within)
			assert_ptr_equal(view.base, owner[start]);
		for (uint32_t i = start; i < start + length; i++)
			vacant &= !owner[i];
		if (step % 2) {
			assert_int_equal(add(start, length), vacant ? 0 : -EEXIST);
			for (uint32_t i = start; vacant && i < start + length; i++)
				owner[i] = addr;
		} else {
			assert_int_equal(region_release(&table, addr),
			                 owner[start] == addr ? 0 : -ENOENT);
			for (uint32_t i = start; owner[i] == addr; i++)
				owner[i] = NULL;
		}
	}
}

static void a_full_table_takes_more_after_a_release(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < REGION_SLOTS; i++)
		assert_int_equal(add(i, 1), 0);
	assert_int_equal(add(REGION_SLOTS, 1), -ENOSPC);
	assert_int_equal(region_release(&table, arena + 7), 0);
	assert_int_equal(add(REGION_SLOTS, 1), 0);
}

static int share_new_region(void **base, struct region_view *view)
{
	assert_int_equal(region_alloc(&table, 5000, ANY_NODE, false, base, NULL), 0);
	assert_true(region_find(&table, *base, 5000, view));
	return region_dup_fd(&table, view->slot, view->generation);
}

static void an_old_key_does_not_open_the_next_region(void **state)
{
	struct region_view old = {0};
	struct region_view next = {0};
	void *base;

	(void)state;
	assert_int_equal(close(share_new_region(&base, &old)), 0);
	assert_int_equal(region_release(&table, base), 0);
	assert_int_equal(close(share_new_region(&base, &next)), 0);
	assert_int_equal(next.slot, old.slot);
	assert_int_equal(region_dup_fd(&table, old.slot, old.generation), -ENOENT);
}

static void an_empty_slot_gives_no_descriptor(void **state)
{
	struct region_view view = {0};
	void *base;
	const int fd = share_new_region(&base, &view);
	int heir;

	(void)state;
	assert_int_equal(region_release(&table, base), 0);
	heir = dup(fd);
	assert_int_equal(region_dup_fd(&table, view.slot, region_generation(&table, view.slot)),
	                 -ENOENT);
	close(heir);
	close(fd);
}

static void a_peer_can_read_a_region_and_nothing_more(void **state)
{
	struct region_view view = {0};
	struct mapping mapping;
	void *base;
	const int fd = share_new_region(&base, &view);

	(void)state;
	assert_int_equal(memfd_map_readable(fd, &mapping), 0);
	((uint8_t *)base)[4999] = 42;
	assert_int_equal(mapping.base[4999], 42);
	assert_int_equal(mprotect(mapping.base, 1, PROT_READ | PROT_WRITE), -1);
	assert_ptr_equal(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
	assert_int_equal(pwrite(fd, "x", 1, 0), -1);
	assert_int_equal(ftruncate(fd, 0), -1);
	assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SMALL_PAGE),
	                 -1);
	mapping_free(&mapping);
	close(fd);
}

static void a_file_that_could_fault_is_not_mapped(void **state)
{
	const uint32_t length = 1 << 16;
	const int fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	const int sparse = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct mapping mapping;

	(void)state;
	assert_int_equal(fallocate(fd, 0, 0, length), 0);
	assert_int_equal(memfd_map_writable(fd, length, &mapping), -EPROTO);
	assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	assert_int_equal(memfd_map_writable(fd, 2 * length, &mapping), -EPROTO);
	assert_int_equal(memfd_map_readable(fd, &mapping), -EPROTO);
	assert_int_equal(memfd_map_writable(fd, length, &mapping), 0);
	mapping_free(&mapping);

	assert_int_equal(ftruncate(sparse, length), 0);
	assert_int_equal(fcntl(sparse, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE), 0);
	assert_int_equal(memfd_map_readable(sparse, &mapping), -EPROTO);
	close(fd);
	close(sparse);
}

static int register_without_descriptors(const struct weft_region_opts *opts)
{
	struct rlimit usual;
	int status;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
	status = region_register(&table, opts, NULL);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	return status;
}

static void a_refused_file_is_not_sealed(void **state)
{
	struct weft_region_opts opts = {
		.length = 4096, .fd = memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING)};

	(void)state;
	assert_int_equal(ftruncate(opts.fd, (off_t)opts.length), 0);
	opts.addr = mmap(NULL, opts.length, PROT_READ | PROT_WRITE, MAP_SHARED, opts.fd, 0);
	assert_int_equal(region_register(&table, &opts, NULL), 0);
	opts.flags = WEFT_REGION_SHARED;
	assert_int_equal(region_register(&table, &opts, NULL), -EEXIST);
	assert_int_equal(region_release(&table, opts.addr), 0);
	assert_int_equal(register_without_descriptors(&opts), -EMFILE);
	for (uint32_t i = 0; i < REGION_SLOTS; i++)
		assert_int_equal(add(i, 1), 0);
	assert_int_equal(region_register(&table, &opts, NULL), -ENOSPC);
	assert_int_equal(fcntl(opts.fd, F_GET_SEALS), 0);

	assert_int_equal(region_release(&table, arena), 0);
	assert_int_equal(region_register(&table, &opts, NULL), 0);
	assert_int_equal(fcntl(opts.fd, F_GET_SEALS), F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE);
	munmap(opts.addr, opts.length);
	close(opts.fd);
}

static _Atomic uint32_t sightings;

/* One slot changes between two ranges that both hold the byte that is looked up. */
static void *flip_slot(void *done)
{
	for (uint32_t i = 0; i < 100000 || sightings < 100; i++) {
		(void)add(i % 2 * 10, 20 + i % 2);
		(void)region_release(&table, arena + (size_t)(i % 2) * 10);
	}
	*(_Atomic bool *)done = true;
	return NULL;
}

static void a_reader_never_sees_half_of_a_change(void **state)
{
	_Atomic bool done = false;
	uint32_t torn = 0;
	pthread_t thread;

	(void)state;
	assert_int_equal(pthread_create(&thread, NULL, flip_slot, (void *)&done), 0);
	while (!done) {
		struct region_view view;

		if (region_search(&table, arena + 15, 1, &view)) {
			torn += view.length != (view.base == (uintptr_t)arena ? 20 : 21);
			sightings++;
		}
	}
	pthread_join(thread, NULL);
	assert_int_equal(torn, 0);
}

#define TABLE_TEST(name) cmocka_unit_test_setup_teardown(name, open_table, close_table)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TABLE_TEST(lookups_agree_with_a_map_of_every_byte),
		TABLE_TEST(a_full_table_takes_more_after_a_release),
		TABLE_TEST(an_old_key_does_not_open_the_next_region),
		TABLE_TEST(an_empty_slot_gives_no_descriptor),
		TABLE_TEST(a_peer_can_read_a_region_and_nothing_more),
		cmocka_unit_test(a_file_that_could_fault_is_not_mapped),
		TABLE_TEST(a_refused_file_is_not_sealed),
		TABLE_TEST(a_reader_never_sees_half_of_a_change),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
