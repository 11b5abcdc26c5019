/*
 * The main loop of a gateway (weft-nbd, weft-nfs). One thread polls one worker and one epoll set,
 * which holds the clients' sockets. The first worker's set also has the listener and a signalfd.
 *
 * main() calls loop_main(). The function that it passes calls loop_init(), loop_start(),
 * loop_announce(), loop_run() and loop_close(), and may open `listener` before loop_run(). The loop
 * of each further worker needs only loop_init(), loop_attach() and loop_detach().
 */
#ifndef APPS_COMMON_LOOP_H
#define APPS_COMMON_LOOP_H

#include "base/list.h"
#include "common/alarm.h"
#include "common/fabric.h"
#include "common/listener.h"
#include "common/worker_call.h"

#include <stdbool.h>
#include <sys/epoll.h>
#include <weft/weft.h>

#define LOOP_POLL_BUDGET 256U
#define LOOP_EVENTS      64
#define LOOP_TICK_MS     50
#define LOOP_DRAIN_MS    5000U

/** The loop's state for one client. A gateway embeds it in its own struct for the client. */
struct task {
	struct list client_link; /* on loop.clients */
	struct list ready_link;  /* on loop.ready */
	bool ready;              /* set by loop_wake(); the `serve` hook must clear it */
};

struct loop {
	struct weft_engine *engine;
	struct weft_worker *worker;
	int epoll_fd;
	int signal_fd;
	struct list clients; /* every task, oldest first */
	uint32_t client_count;
	struct list ready;    /* the tasks to serve in the next round */
	uint64_t tick_ms;     /* the earliest time of the next tick */
	int32_t idle_tick_ms; /* the longest sleep while no ticks are needed, or -1 for no limit */
	uint64_t drain_until_ms; /* the drain's deadline; zero until SIGTERM or SIGINT */
	bool drain_aborted;      /* a second SIGTERM or SIGINT has arrived */
	bool had_work;
	bool listener_paused;
	struct worker_call call;  /* for the thread that reloads the configuration */
	struct listener listener; /* `fd` is -1 if the gateway has no listening socket */
};

/** A gateway's callbacks. */
struct loop_hooks {
	/* The listener is readable. */
	void (*accept)(struct loop *loop);
	/* epoll reported @p events on a client's socket. */
	void (*socket_event)(struct task *task, uint32_t events);
	/* Do the work of a task that loop_wake() has queued. May free the task. */
	void (*serve)(struct task *task);
	/* Whether the loop must wake up for ticks. During a drain it does so regardless. */
	bool (*needs_ticks)(const struct loop *loop);
	/* Check timeouts. Called about every LOOP_TICK_MS while the loop is awake. */
	void (*tick)(struct loop *loop, uint64_t now_ms);
	/* SIGUSR1 has arrived: log one line of counters. */
	void (*log_counts)(const struct loop *loop);
	/* Optional: SIGTERM or SIGINT has arrived, and loop_stop() has been called. */
	void (*on_stop)(struct loop *loop);
};

/**
 * Block the signals that the loop handles, start EAL and call @p run, which returns zero or a
 * negative errno with a message. Logs that message, and returns the exit status for main().
 */
int loop_main(struct eal_args eal, int (*run)(void *arg, struct weft_error *error), void *arg);

/** Initialise @p loop. After this, loop_close() is safe whichever later step fails. */
void loop_init(struct loop *loop);

/** Create an engine whose warnings go to standard error, and attach the loop to worker 0. */
int loop_start(struct loop *loop, struct eal_args eal, struct weft_engine_opts opts,
               struct weft_error *error);

/** Create the loop's epoll set, for worker @p index of @p engine. */
int loop_attach(struct loop *loop, struct weft_engine *engine, uint32_t index,
                struct weft_error *error);

/** Close the loop's epoll set. */
void loop_detach(struct loop *loop);

/** Stop accepting and begin the drain, or abort a drain that has begun. */
void loop_stop(struct loop *loop);

/** Print "PROGRAM VERSION ready on TEXT, MODE wait", after any advice on hugepages. */
void loop_announce(const struct loop *loop, struct eal_args eal, const struct fabric *fabric,
                   const char *format, ...) PRINTF(4, 5);

/** Start accepting, and call @p serve(worker, loop) on each worker's thread to run loop_turn(). */
int loop_run(struct loop *loop, weft_worker_fn *serve, struct weft_error *error);

/** Close the listener and destroy the engine, which delivers its last callbacks here. */
void loop_close(struct loop *loop);

/** Call epoll_ctl() on the loop's set. For a client's socket, @p tag is the client's task. */
int loop_watch(const struct loop *loop, int operation, int fd, uint32_t events, void *tag);

/** Stop or resume accepting clients. The next tick ends a pause. */
void loop_pause_listener(struct loop *loop, bool paused);

/** Read and handle one signal from the signalfd. Only loop_turn() calls this. */
void loop_handle_signal(struct loop *loop, const struct loop_hooks *hooks);

/** Append a new client to `clients`. */
static inline void loop_add_client(struct loop *loop, struct task *task)
{
	list_append(&loop->clients, &task->client_link);
	loop->client_count++;
}

/** Remove a client from `clients`. The task must not be queued by loop_wake(). */
static inline void loop_remove_client(struct loop *loop, struct task *task)
{
	list_remove(&task->client_link);
	loop->client_count--;
}

/** Whether the loop may go on waiting for clients: false once a drain timed out or was aborted. */
static inline bool loop_has_time(const struct loop *loop)
{
	return loop->drain_until_ms == 0 ||
	       (!loop->drain_aborted && clock_ms() < loop->drain_until_ms);
}

/** Queue @p task for the `serve` hook, unless it is queued already. */
static inline void loop_wake(struct loop *loop, struct task *task)
{
	if (task->ready)
		return;
	task->ready = true;
	list_append(&loop->ready, &task->ready_link);
}

/** Queue every client for the `serve` hook. */
void loop_wake_all(struct loop *loop);

/* ---- One iteration. It is inline, so that a gateway's constant hooks become direct calls. ---- */

/** Serve each queued task once; one that is woken again waits for the next call. True if any. */
static inline bool loop_serve_ready(struct loop *loop, const struct loop_hooks *hooks)
{
	const struct list *const last = loop->ready.prev;

	if (list_empty(&loop->ready))
		return false;
	for (bool more = true; more;) {
		struct task *const task = LIST_FIRST_OF(&loop->ready, struct task, ready_link);

		more = &task->ready_link != last;
		list_remove(&task->ready_link);
		hooks->serve(task);
	}
	return true;
}

/* Wait for epoll events and dispatch them. True if there was one other than the worker's. */
static inline bool loop_handle_events(struct loop *loop, const struct loop_hooks *hooks,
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
			loop_handle_signal(loop, hooks);
		else if (tag != &loop->listener)
			hooks->socket_event(tag, events[i].events);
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

/** Run one iteration: tick, poll the worker, serve tasks, and sleep in epoll if all is idle. */
static inline void loop_turn(struct loop *loop, const struct loop_hooks *hooks)
{
	int timeout_ms = 0;

	worker_call_serve(&loop->call);
	loop_tick(loop, hooks);
	loop->had_work |= weft_poll(loop->worker, LOOP_POLL_BUDGET) > 0;
	loop->had_work |= loop_serve_ready(loop, hooks);
	if (weft_rest(loop->worker, loop->had_work) == 0)
		timeout_ms = loop_needs_ticks(loop, hooks) ? LOOP_TICK_MS : loop->idle_tick_ms;
	loop->had_work = loop_handle_events(loop, hooks, timeout_ms);
	loop->had_work |= loop_serve_ready(loop, hooks);
}

#endif
