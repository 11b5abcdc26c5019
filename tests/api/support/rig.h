/*
 * Engines in one process, on a private runtime folder, all polled by the test's thread. The rig
 * follows every operation and entry, and fails any test in which one does not end exactly once.
 */
#ifndef WEFT_TESTS_API_RIG_H
#define WEFT_TESTS_API_RIG_H

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <weft/weft.h>

#define KIB                1024U
#define MIB                (1024U * KIB)
#define MS                 UINT64_C(1000000)
#define PATIENCE_MS        20000U /* below the engine's default timeouts, so none ends a wait */
#define LONGEST_TIMEOUT_MS 3600000U
#define NODE_WORKERS       4U
#define EVENT_TYPES        (WEFT_EVENT_NET_CHANGED + 1)
#define COUNT_OF(array)    (sizeof(array) / sizeof((array)[0]))

/* An operation or an entry. Its cookie is its address. */
struct work {
	struct work *next;
	struct weft_worker *worker; /* NULL in a child process */
	uint64_t id;
	uint64_t bytes; /* moved, over all its events */
	uint32_t events;
	uint32_t successes;
	bool ended;
	bool intact; /* in a child: its memory held the pattern at the last event */
	struct weft_event last;
};

struct node {
	struct weft_engine *engine;
	struct weft_worker *worker; /* the first */
	struct weft_worker *workers[NODE_WORKERS];
	uint32_t worker_count;
	uint32_t frozen; /* a bit for each worker that turn() leaves out */
	struct weft_process self;
	uint32_t seen[EVENT_TYPES];
	struct weft_event last[EVENT_TYPES];
	char history[64];        /* the first peer events: U for up, D for down, R for restarted */
	weft_event_fn *on_event; /* also called, with the node */
	pthread_mutex_t log_lock;
	char log[16 * KIB];
};

#define ALL_WORKERS UINT32_MAX

int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

const char *rig_folder(void);

/* Call @p release at the end of the test, after every engine is gone. Returns @p object. */
void *rig_keep(void *object, void (*release)(void *object));

struct weft_process process_at(const char *nid);
struct weft_process shm_process(uint32_t address);

/* Listen on `address@shm`, or with zero only initiate. @p opts may be NULL. */
struct node *node_start(uint32_t address, const struct weft_engine_opts *opts);
void node_stop(struct node *node, uint32_t grace_ms);
bool node_logged(struct node *node, const char *text);
struct weft_info info_of(const struct node *node);
struct weft_stats stats_of(const struct weft_worker *worker);

/* Exchange one acknowledged PUT, on the last portal. */
void greet(struct weft_worker *from, struct node *to);

/* These fill in `size` and `cookie`. The try_ forms give the status; the others demand zero. */
int try_op(struct weft_worker *worker, bool is_put, struct weft_op op, struct work **work);
struct work *start_op(struct weft_worker *worker, bool is_put, struct weft_op op);
struct work *put(struct weft_worker *worker, struct weft_op op);
struct work *get(struct weft_worker *worker, struct weft_op op);
int try_post(struct weft_worker *worker, struct weft_entry entry, struct work **work);
struct work *post(struct weft_worker *worker, struct weft_entry entry);
/* An entry for any number of PUTs and GETs, at the offsets that they give. */
struct work *post_window(struct weft_worker *worker, uint64_t bits, void *memory, uint32_t length);
/* An acknowledged PUT, or a GET. */
struct weft_op op_to(struct weft_process target, uint64_t bits, void *memory, uint32_t length);
int cancel(const struct work *op);
int unlink_entry(const struct work *entry);

struct work *work_new(struct weft_worker *worker);
struct work *work_record(const struct weft_worker *worker, const struct weft_event *event);

/* Poll each worker that is not frozen, and each child's reports, once. */
void turn(void);

/* Keep turning, to give what must not happen its chance. */
void linger(uint32_t ms);

uint64_t now_ns(void);

#define AWAIT(condition)                                                                           \
	for (const uint64_t limit_ns = now_ns() + PATIENCE_MS * MS; !(condition); turn())          \
	_assert_true(now_ns() < limit_ns, "timed out before " #condition, __FILE__, __LINE__)

/* Wait for the final event, and give its status. */
int await_end(const struct work *work);

/* Wait for the final event, and check its status. */
#define ASSERT_ENDS(work, status) assert_ends(work, status, __FILE__, __LINE__)
struct work *assert_ends(struct work *work, int status, const char *file, int line);

/* One line, in which a semicolon parts the cause from the fix, and which mentions @p word. */
void assert_explains(const struct weft_error *error, const char *word);

/* A seeded sequence. WEFT_TEST_SEED replaces the seed that each test starts from. */
uint32_t random_below(uint32_t limit);
void random_seed(uint64_t stream);

#endif
