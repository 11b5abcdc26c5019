/* Runs the block target that the block and NBD fuzzers send requests to. */
#include "tests/fuzz/target.h"

#include "block/target.h"

static const struct export_specs specs = {
	.count = 2,
	.items = {{.name = "a", .ram_bytes = EXPORT_BYTES},
                  {.name = "b", .ram_bytes = EXPORT_BYTES, .flags = WEFT_EXPORT_READ_ONLY}}};
static struct block_target *target;

static void take_turn(struct weft_worker *worker)
{
	block_target_turn(target, worker);
}

void target_open(void)
{
	static uint32_t turn;
	struct node_config config = {.opts = {.op_timeout_ms = 1000, .max_ops = 1024}};
	struct weft_error error;

	fuzz_open_world(turn % 2 ? &sim_driver : &sim_aborting_driver, "shm");
	fuzz_set_handler(node_start(CLIENT, config), NULL);
	config.opts.workers = 1 + turn++ / 2 % 2;
	struct node *node = node_start(TARGET, config);

	fuzz_set_handler(node, NULL);
	if (block_target_create(&specs, &target, &error) != 0 ||
	    block_target_attach(target, node->engine, &error) != 0)
		fail_msg("%s", error.text);
	node->after_poll = take_turn;
	node->standing_entries = node_stats(node).entries;
}

void target_close(void)
{
	block_target_drain(target, 0);
	world_close();
	block_target_destroy(target);
}

uint64_t target_draw_offset(void)
{
	if (feed_one_in(16))
		return feed_number(8);
	return feed_one_in(4) ? EXPORT_BYTES - feed_length(EXPORT_BYTES)
	                      : feed_length(EXPORT_BYTES);
}
