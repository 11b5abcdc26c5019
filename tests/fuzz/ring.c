/*
 * Fuzzes the shm mailbox. Two real engines exchange traffic, and the input overwrites parts of
 * their mailbox between polls, as a faulty peer could.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/link/wire/bytes.h"
#include "mempool/memfd.h"
#include "pmd/shm/wire.h"
#include "tests/fuzz/fuzz.h"

#define WORKS      24U
#define MOST_BYTES 100000U
#define LINE       64U
#define ROOM       ((size_t)1 << 20)
#define MOST_LINES 512U

enum kind {
	ENTRY,
	PUT,
	ACKNOWLEDGED_PUT,
	GET,
};

struct work {
	struct weft_worker *worker;
	struct memory memory;
	uint64_t id;
	bool is_entry;
	bool is_open;
};

static struct weft_engine *engines[2];
static struct weft_nid nids[2];
static char folder[32];
static struct work works[WORKS];
static uint32_t work_count;
static uint32_t open_count;
static int last_status;
static bool was_reset;
static uint8_t *mailbox; /* the fuzzer's own mapping of the newest mailbox */
static uint8_t *hints;

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct work *work = (struct work *)(uintptr_t)event->cookie;

	(void)arg;
	was_reset |= event->type == WEFT_EVENT_NET_CHANGED;
	if (event->type > WEFT_EVENT_UNLINKED)
		return;
	assert_true(work->is_open && work->worker == worker);
	assert_true(event->status || event->length <= work->memory.span.length);
	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	last_status = event->status;
	work->is_open = false;
	open_count--;
	pattern_fill(work->memory.span, CANARY, 0);
}

static void open_target(void)
{
	(void)snprintf(folder, sizeof(folder), "/tmp/weft-fuzz-XXXXXX");
	assert_non_null(mkdtemp(folder));
	mailbox = mmap(NULL, 2 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	hints = mailbox + ROOM;
	for (uint32_t side = 0; side < 2; side++) {
		const struct weft_engine_opts opts = {.size = sizeof(opts),
		                                      .nids = &nids[side],
		                                      .nid_count = 1,
		                                      .workers = 1,
		                                      .on_event = on_event,
		                                      .runtime_dir = folder,
		                                      .hugepages = WEFT_HUGEPAGES_NEVER,
		                                      .max_ops = 64,
		                                      .max_entries = 64};
		struct weft_error error;

		nids[side] = nid_of(side ? "2@shm" : "1@shm");
		if (weft_engine_create(&opts, &engines[side], &error) != 0)
			fail_msg("%s", error.text);
	}
}

static void close_target(void)
{
	weft_engine_destroy(engines[0], 0);
	weft_engine_destroy(engines[1], 0);
	munmap(mailbox, 2 * ROOM);
	(void)rmdir(folder);
}

static void poll_side(uint32_t side)
{
	assert_true(weft_poll(weft_engine_worker(engines[side], 0), 64) >= 0);
}

/* ---- Work ---- */

static struct memory draw_memory(uint32_t side)
{
	const uint32_t length = feed_length(MOST_BYTES);

	return feed_one_in(2) ? memory_pooled(weft_engine_worker(engines[side], 0), length)
	                      : memory_plain(length, feed_below(3));
}

static void start(uint32_t side, enum kind kind, uint64_t bits, struct memory memory)
{
	struct work *work = &works[work_count++];
	struct weft_op op = {.size = sizeof(op), .target.nid = nids[!side], .match_bits = bits};
	struct weft_entry entry = {.size = sizeof(entry),
	                           .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_TRUNCATE |
	                                    WEFT_ENTRY_REMOTE_OFFSET};
	struct weft_entry_id entry_id = {0};
	struct weft_op_id op_id = {0};

	*work = (struct work){.worker = weft_engine_worker(engines[side], 0),
	                      .memory = memory,
	                      .is_entry = kind == ENTRY};
	op.flags = kind == ACKNOWLEDGED_PUT ? WEFT_OP_ACK : 0;
	op.cookie = entry.cookie = (uintptr_t)work;
	MEMORY_LEND(&work->memory, &op);
	MEMORY_LEND(&work->memory, &entry);
	assert_int_equal(kind == ENTRY ? weft_post(work->worker, &entry, &entry_id)
	                 : kind == GET ? weft_get(work->worker, &op, &op_id)
	                               : weft_put(work->worker, &op, &op_id),
	                 0);
	work->id = entry_id.value | op_id.value;
	work->is_open = true;
	open_count++;
}

static void end(const struct work *work)
{
	if (work->is_entry)
		(void)weft_unlink(work->worker, (struct weft_entry_id){work->id});
	else
		(void)weft_cancel(work->worker, (struct weft_op_id){work->id});
}

/* Wait for all work, and check its memory. libFuzzer's timeout reports a hang. */
static void await_all(void)
{
	for (uint32_t turn = 0; open_count; turn++) {
		poll_side(turn % 2);
		if (turn > 8)
			usleep(1);
	}
	for (; work_count; work_count--) {
		struct work *work = &works[work_count - 1];

		assert_true(pattern_holds(work->memory.span, CANARY, 0));
		assert_true(memory_guards_intact(&work->memory));
		memory_free(&work->memory, work->worker);
	}
}

/* ---- The mailbox ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap */
int __real_memfd_map_writable(int fd, uint64_t length, struct mapping *mapping);
int __wrap_memfd_map_writable(int fd, uint64_t length, struct mapping *mapping);
int __wrap_memfd_map_writable(int fd, uint64_t length, struct mapping *mapping)
{
	uint8_t *const place = length == sizeof(struct shm_mailbox) ? mailbox : hints;

	if (mmap(place, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != place)
		abort();
	return __real_memfd_map_writable(fd, length, mapping);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/*
 * Pick a cache line of the mailbox that is in use, or the following one, which the consumer reads
 * next.
 */
static uint8_t *draw_line(void)
{
	uint8_t *lines[MOST_LINES] = {mailbox};
	uint32_t count = 1;

	for (uint8_t *line = mailbox;
	     line + LINE < mailbox + sizeof(struct shm_mailbox) && count < MOST_LINES; line += LINE)
		if (load_le64(line) || line[LINE - 4])
			lines[count++] = line;
	return lines[feed_below(count)] + (size_t)LINE * feed_below(2);
}

static void scribble(void)
{
	const uint32_t kind = feed_below(8);
	uint8_t *const line =
		kind == 7   ? hints
		: kind == 6 ? mailbox + (size_t)LINE * feed_below(sizeof(struct shm_mailbox) / LINE)
			    : draw_line();
	const uint32_t at = feed_below(LINE);
	const uint32_t length = 1 + feed_below(8);

	if (kind == 5)
		memmove(line, draw_line(), LINE);
	feed_copy(line + at, MIN_OF(length, LINE - at));
}

static uint32_t connections(void)
{
	struct weft_stats stats[2] = {{.size = sizeof(*stats)}, {.size = sizeof(*stats)}};

	for (uint32_t side = 0; side < 2; side++) {
		poll_side(side);
		weft_worker_stats(weft_engine_worker(engines[side], 0), &stats[side]);
	}
	return stats[0].connections + stats[1].connections;
}

/* Reset until no connection is left: a connection attempt in progress survives one reset. */
static void close_connections(void)
{
	do {
		was_reset = false;
		assert_int_equal(weft_net_reset(engines[1], nids[1]), 0);
		for (uint32_t turn = 0; (connections() && turn < 100) || !was_reset; turn++)
			usleep(1);
	} while (connections());
}

static void run(void)
{
	/* Check that a new connection works, whatever the previous input did. */
	start(0, GET, WEFT_PING_BITS, memory_plain(16, 0));
	await_all();
	assert_int_equal(last_status, 0);
	while (feed_has_more()) {
		const uint32_t choice = feed_below(16);
		const uint32_t side = choice % 2;

		if (choice < 8 && work_count < WORKS)
			start(side, choice / 2, 0, draw_memory(side));
		else if (choice == 8 && work_count)
			end(&works[feed_below(work_count)]);
		else if (choice >= 14)
			scribble();
		else
			poll_side(side);
	}
	(void)connections();
	for (uint32_t i = 0; i < work_count; i++)
		end(&works[i]);
	await_all();
	close_connections();
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
