/*
 * What each of an engine's threads stands on: a clock, timers, descriptors to sleep on, and mail
 * from the other threads. Mail crosses on one single-producer rte_ring for each pair of threads,
 * so a preempted sender stalls nobody.
 */
#ifndef WEFT_BASE_REACTOR_H
#define WEFT_BASE_REACTOR_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_cycles.h>

#include "base/log.h"
#include "base/timer.h"

#define MAX_REACTORS 64U

struct reactor;
struct rte_ring;

/* A call to make later or on another thread. It is part of its subject, so sending cannot fail. */
struct thread_msg;
typedef void msg_fn(struct thread_msg *msg, struct reactor *here);

struct thread_msg {
	struct thread_msg *next;
	msg_fn *deliver;
};

struct msg_queue {
	struct thread_msg *head;
	struct thread_msg **tail;
};

/* A descriptor in the reactor's epoll set. */
struct watch;
typedef void watch_fn(struct watch *watch);

struct watch {
	watch_fn *ready; /* may remove any watch, and may run when nothing is ready after all */
};

struct reactor_route {
	struct reactor *to;
	struct rte_ring *outgoing;
	struct rte_ring *incoming;
	struct msg_queue backlog; /* what did not fit on `outgoing` */
};

struct reactor {
	struct msg_queue inbox;
	uint64_t now_ns; /* as of the last reactor_tick() */
	uint64_t now_cycles;
	const uint64_t *simulated_ns;
	uint64_t backlogged; /* a bit for each route */
	struct wheel wheel;
	struct log log;
	uint32_t index;
	int epoll_fd;
	int wake_fd;
	struct watch wake_watch;
	void *dispatching; /* the epoll results being worked through */
	struct reactor_route routes[MAX_REACTORS];

	/* Written by other threads. */
	alignas(CACHE_LINE) _Atomic uint64_t senders; /* a bit for each ring that has mail */
	_Atomic uint32_t signals;
	_Atomic bool asleep;
};

/* With @p simulated_ns, that is the clock. reactor_fini() also undoes a failed call. */
int reactor_init(struct reactor *reactor, uint32_t index, const uint64_t *simulated_ns);
void reactor_fini(struct reactor *reactor);

/* Let two reactors mail each other. Call before their threads start. */
int reactor_join(struct reactor *a, struct reactor *b);

void reactor_read_clock(struct reactor *reactor);

/* The system clock costs twice the cycle counter, so it is read only every few microseconds. */
#if defined(__x86_64__)
#define CLOCK_STALE_CYCLES 4096U
#else
#define CLOCK_STALE_CYCLES 64U /* a generic timer counts at 25 MHz or more */
#endif

static inline uint64_t reactor_tick(struct reactor *reactor)
{
	if (UNLIKELY(rte_rdtsc() - reactor->now_cycles > CLOCK_STALE_CYCLES ||
	             reactor->simulated_ns))
		reactor_read_clock(reactor);
	return reactor->now_ns;
}

static inline void reactor_start_timer(struct reactor *reactor, struct timer *timer, uint32_t ms)
{
	timer_start(&reactor->wheel, timer, reactor_tick(reactor) + ms * NS_PER_MS);
}

#define REACTOR_LOG(reactor, level, ...)                                                           \
	log_line(&(reactor)->log, (reactor)->now_ns, level, __VA_ARGS__)

static inline void msg_queue_push(struct msg_queue *queue, struct thread_msg *msg)
{
	msg->next = NULL;
	*queue->tail = msg;
	queue->tail = &msg->next;
}

static inline struct thread_msg *msg_queue_pop(struct msg_queue *queue)
{
	struct thread_msg *msg = queue->head;

	queue->head = msg->next;
	if (!queue->head)
		queue->tail = &queue->head;
	return msg;
}

/* Deliver on this thread, after what is already waiting. */
static inline void reactor_defer(struct reactor *reactor, struct thread_msg *msg, msg_fn *deliver)
{
	msg->deliver = deliver;
	msg_queue_push(&reactor->inbox, msg);
}

/* Deliver on this thread before anything else: for mail that has more to do. */
static inline void reactor_repeat(struct reactor *reactor, struct thread_msg *msg)
{
	msg->next = reactor->inbox.head;
	if (!msg->next)
		reactor->inbox.tail = &msg->next;
	reactor->inbox.head = msg;
}

/* Deliver on reactor @p to, which may be this one. Mail from one sender keeps its order. */
void reactor_send(struct reactor *from, uint32_t to, struct thread_msg *msg, msg_fn *deliver);

/* Set bits for reactor_take_signals(). Any thread, or a signal handler. */
void reactor_signal(struct reactor *to, uint32_t signals);

static inline uint32_t reactor_take_signals(struct reactor *reactor)
{
	if (LIKELY(!atomic_load_explicit(&reactor->signals, memory_order_relaxed)))
		return 0;
	return atomic_exchange(&reactor->signals, 0);
}

void reactor_exchange_msgs(struct reactor *reactor);

/* Bring other threads' mail into the inbox. */
static inline void reactor_collect(struct reactor *reactor)
{
	if (UNLIKELY(atomic_load_explicit(&reactor->senders, memory_order_relaxed) |
	             reactor->backlogged))
		reactor_exchange_msgs(reactor);
}

static inline void reactor_deliver_next(struct reactor *reactor)
{
	struct thread_msg *msg = msg_queue_pop(&reactor->inbox);

	msg->deliver(msg, reactor);
}

/* Deliver up to @p budget pieces of mail, and return how many. */
static inline uint32_t reactor_deliver(struct reactor *reactor, uint32_t budget)
{
	uint32_t delivered = 0;

	reactor_collect(reactor);
	for (; delivered < budget && reactor->inbox.head; delivered++)
		reactor_deliver_next(reactor);
	return delivered;
}

/* Level-triggered, for reading. */
int reactor_watch(struct reactor *reactor, int fd, struct watch *watch, watch_fn *ready);
void reactor_unwatch(struct reactor *reactor, int fd, struct watch *watch);

/*
 * From now on, mail and signals make the epoll set readable. Returns when the thread must look
 * again regardless: zero if it has work now, NEVER if it has no timer.
 */
uint64_t reactor_arm(struct reactor *reactor);

static inline void reactor_disarm(struct reactor *reactor)
{
	atomic_store_explicit(&reactor->asleep, false, memory_order_relaxed);
}

/* Sleep until a descriptor is ready or it is @p until_ns, disarm, and call the ready watches. */
void reactor_sleep(struct reactor *reactor, uint64_t until_ns);

#endif
