/* A gateway's loop: one epoll set for its listener, its clients, signals and its one worker. */
#ifndef APPS_COMMON_LOOP_H
#define APPS_COMMON_LOOP_H

#include "common/alarm.h"
#include "common/cli.h"
#include "common/listener.h"

#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <weft/weft.h>

#define LOOP_POLL_BUDGET 256U
#define LOOP_EVENTS      64
#define LOOP_TICK_MS     50
#define LOOP_DRAIN_MS    5000U

/** The first member of what a gateway keeps for a client. */
struct task {
	STAILQ_ENTRY(task) link;
	bool ready; /* until its `serve` hook clears this */
};

/** The first member of a gateway. */
struct loop {
	struct weft_engine *engine;
	struct weft_worker *worker;
	int epoll_fd;
	int signal_fd;
	STAILQ_HEAD(, task) ready;
	uint32_t ready_count;
	uint64_t tick_ms;
	uint64_t drain_until_ms; /* zero while it serves */
	bool hurried;            /* by a second signal */
	bool had_work;
	bool listener_paused;
	struct listener listener; /* optional */
};

struct loop_hooks {
	void (*accept)(struct loop *loop);
	void (*notice)(struct task *task, uint32_t events); /* what epoll said of its socket */
	void (*serve)(struct task *task);                   /* may free it */
	bool (*needs_ticks)(const struct loop *loop);       /* there are ticks anyway in a drain */
	void (*tick)(struct loop *loop, uint64_t now_ms);
	void (*say_counts)(const struct loop *loop);
	void (*start_drain)(struct loop *loop); /* optional */
};

/** From here on, it can be closed. */
void loop_init(struct loop *loop);

/** With one worker, and with its warnings on standard error. */
int loop_start_engine(struct loop *loop, struct eal_args eal, struct weft_engine_opts opts,
                      struct weft_error *error);

/** Once the engine has started, and the listener is open if there is to be one. */
int loop_open_epoll(struct loop *loop, struct weft_error *error);

/** Call @p serve on the worker's thread, with the loop as its argument. */
int loop_run(struct loop *loop, int (*serve)(struct weft_worker *, void *),
             struct weft_error *error);

/** The engine's last callbacks run here. */
void loop_close(struct loop *loop);

/** epoll_ctl() on its set. A client's @p tag is its task. */
int loop_watch(const struct loop *loop, int operation, int fd, uint32_t events, void *tag);

/** A pause lasts until the next tick. */
void loop_pause_listener(struct loop *loop, bool paused);

void loop_take_signal(struct loop *loop, const struct loop_hooks *hooks);

/** Whether clients may still be waited for. */
static inline bool loop_has_time(const struct loop *loop)
{
	return loop->drain_until_ms == 0 || (!loop->hurried && clock_ms() < loop->drain_until_ms);
}

/** Have it served in the next round. */
static inline void loop_wake(struct loop *loop, struct task *task)
{
	if (task->ready)
		return;
	task->ready = true;
	loop->ready_count++;
	STAILQ_INSERT_TAIL(&loop->ready, task, link);
}

/* ---- A turn. It is inline, so that a gateway's constant hooks become direct calls ---- */

/** One round: a task that has more to do goes to the back, for the next. */
static inline bool loop_serve_ready(struct loop *loop, const struct loop_hooks *hooks)
{
	const uint32_t count = loop->ready_count;

	for (uint32_t i = 0; i < count; i++) {
		struct task *const task = STAILQ_FIRST(&loop->ready);

		STAILQ_REMOVE_HEAD(&loop->ready, link);
		loop->ready_count--;
		hooks->serve(task);
	}
	return count > 0;
}

/* Returns whether there was any, but for the worker's. */
static inline bool loop_take_events(struct loop *loop, const struct loop_hooks *hooks,
                                    int timeout_ms)
{
	struct epoll_event events[LOOP_EVENTS];
	const int count = epoll_wait(loop->epoll_fd, events, LOOP_EVENTS, timeout_ms);
	bool any = false;

	for (int i = 0; i < count; i++) {
		void *const tag = events[i].data.ptr;

		if (tag == NULL)
			continue;
		any = true;
		if (tag == &loop->signal_fd)
			loop_take_signal(loop, hooks);
		else if (tag != &loop->listener)
			hooks->notice(tag, events[i].events);
		else if (loop->listener.fd >= 0)
			hooks->accept(loop);
	}
	return any;
}

static inline bool loop_needs_ticks(const struct loop *loop, const struct loop_hooks *hooks)
{
	return hooks->needs_ticks(loop) || loop->listener_paused || loop->drain_until_ms != 0;
}

static inline void loop_tick(struct loop *loop, const struct loop_hooks *hooks)
{
	const uint64_t now_ms = clock_ms();

	if (now_ms < loop->tick_ms)
		return;
	loop->tick_ms = now_ms + LOOP_TICK_MS / 2;
	if (loop->listener_paused)
		loop_pause_listener(loop, false);
	hooks->tick(loop, now_ms);
}

static inline void loop_turn(struct loop *loop, const struct loop_hooks *hooks)
{
	int timeout_ms = 0;

	if (loop_needs_ticks(loop, hooks))
		loop_tick(loop, hooks);
	loop->had_work |= weft_poll(loop->worker, LOOP_POLL_BUDGET) > 0;
	loop->had_work |= loop_serve_ready(loop, hooks);
	if (weft_rest(loop->worker, loop->had_work) == 0)
		timeout_ms = loop_needs_ticks(loop, hooks) ? LOOP_TICK_MS : -1;
	loop->had_work = loop_take_events(loop, hooks, timeout_ms);
	loop->had_work |= loop_serve_ready(loop, hooks);
}

#endif
