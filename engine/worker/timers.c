/*
 * The application's timers. They run on the worker's timer wheel. One that is due waits in a list
 * for its share of a poll's event budget, and can still be stopped there.
 */
#include <errno.h>
#include <stdlib.h>

#include "engine/worker/worker.h"

struct timers {
	struct worker_service service;
	struct weft_worker *worker;
	struct list open;
	struct list due;
	struct coalesced_msg call_next;
};

struct weft_timer {
	struct timer timer;
	struct list open_link;
	struct list due_link;
	struct timers *timers;
	weft_timer_fn *on_timer;
	void *arg;
	uint64_t due_ns;
	uint64_t period_ns;
};

static void free_timers(struct weft_worker *worker);

static const struct worker_service_ops timers_ops = {.free = free_timers};

/* NULL until the worker's first timer is opened. */
static struct timers *timers_of(const struct weft_worker *worker)
{
	struct worker_service *service = worker_service_find(worker, &timers_ops);

	return service ? CONTAINER_OF(service, struct timers, service) : NULL;
}

static void free_timers(struct weft_worker *worker)
{
	struct timers *timers = timers_of(worker);

	list_for_each (node, &timers->open)
		weft_timer_close(CONTAINER_OF(node, struct weft_timer, open_link));
	free(timers);
}

/* Keep to the original schedule, and skip the times that have already passed. */
static void start_next_period(struct weft_timer *timer, struct reactor *reactor)
{
	const uint64_t missed = (reactor_tick(reactor) - timer->due_ns) / timer->period_ns;

	timer->due_ns += (missed + 1) * timer->period_ns;
	timer_start(&reactor->wheel, &timer->timer, timer->due_ns);
}

static void call_next(struct thread_msg *msg, struct reactor *here)
{
	struct timers *timers = CONTAINER_OF(msg, struct timers, call_next.msg);
	struct weft_worker *worker = timers->worker;

	timers->call_next.queued = false;
	if (list_empty(&timers->due) || worker->engine->phase == ENGINE_CLOSING)
		return;
	struct weft_timer *timer = LIST_FIRST_OF(&timers->due, struct weft_timer, due_link);

	list_remove(&timer->due_link);
	if (!list_empty(&timers->due))
		worker_notify(worker, &timers->call_next, call_next);
	if (timer->period_ns)
		start_next_period(timer, here);
	worker_count_callback(worker);
	timer->on_timer(worker, timer, timer->arg);
}

static void on_due(struct timer *fired)
{
	struct weft_timer *timer = CONTAINER_OF(fired, struct weft_timer, timer);

	list_append(&timer->timers->due, &timer->due_link);
	worker_notify(timer->timers->worker, &timer->timers->call_next, call_next);
}

static struct timers *timers_new(struct weft_worker *worker)
{
	struct timers *timers = calloc(1, sizeof(*timers));

	if (!timers)
		return NULL;
	timers->worker = worker;
	list_init(&timers->open);
	list_init(&timers->due);
	worker_service_add(worker, &timers->service, &timers_ops);
	return timers;
}

int weft_timer_open(struct weft_worker *worker, weft_timer_fn *on_timer, void *arg,
                    struct weft_timer **opened)
{
	if (!on_timer || !opened)
		return -EINVAL;
	if (worker->shutting_down)
		return -ESHUTDOWN;
	struct timers *timers = timers_of(worker);

	if (!timers)
		timers = timers_new(worker);
	struct weft_timer *timer = timers ? malloc(sizeof(*timer)) : NULL;

	if (!timer)
		return -ENOMEM;
	*timer = (struct weft_timer){.timers = timers, .on_timer = on_timer, .arg = arg};
	timer_init(&timer->timer, on_due);
	list_init(&timer->due_link);
	list_append(&timers->open, &timer->open_link);
	*opened = timer;
	return 0;
}

void weft_timer_start(struct weft_timer *timer, uint32_t delay_ms, uint32_t period_ms)
{
	struct reactor *reactor = &timer->timers->worker->reactor;

	list_remove(&timer->due_link);
	/* The cached time may be a few microseconds old, which would let the timer fire early. */
	reactor_read_clock(reactor);
	timer->due_ns = reactor->now_ns + delay_ms * NS_PER_MS;
	timer->period_ns = period_ms * NS_PER_MS;
	timer_start(&reactor->wheel, &timer->timer, timer->due_ns);
}

void weft_timer_stop(struct weft_timer *timer)
{
	timer_stop(&timer->timer);
	list_remove(&timer->due_link);
}

void weft_timer_close(struct weft_timer *timer)
{
	if (!timer)
		return;
	weft_timer_stop(timer);
	list_remove(&timer->open_link);
	free(timer);
}
