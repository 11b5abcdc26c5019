/* The timer wheel against a plain array of deadlines. */
#include "base/timer.h"

#include "tests/unit/unit.h"

#define TIMERS 200U

struct model;

struct alarm {
	struct timer timer;
	struct model *model;
	uint64_t when_ns; /* NEVER while stopped */
	uint64_t late_ns; /* from then on it is overdue */
};

struct model {
	struct wheel wheel;
	struct alarm alarms[TIMERS];
	struct random random;
	uint64_t now_ns;
	uint32_t fired;
	bool changes_others; /* handlers start and stop other timers */
};

/* Each power of two up to a month is as likely as any other, so that every level gets used. */
static uint64_t any_interval(struct random *random)
{
	return random_next(random) % (UINT64_C(1) << (12 + random_below(random, 40)));
}

static void start(struct alarm *alarm, uint64_t when_ns)
{
	alarm->when_ns = when_ns;
	alarm->late_ns = MAX_OF(when_ns, alarm->model->now_ns) + NS_PER_MS;
	timer_start(&alarm->model->wheel, &alarm->timer, when_ns);
}

static void change_one(struct model *model)
{
	struct alarm *alarm = &model->alarms[random_below(&model->random, TIMERS)];
	const uint32_t choice = random_below(&model->random, 8);

	if (choice < 2) {
		timer_stop(&alarm->timer);
		alarm->when_ns = NEVER;
	} else if (choice == 2) {
		start(alarm, model->now_ns / 2);
	} else {
		start(alarm, model->now_ns + any_interval(&model->random));
	}
}

static void on_fire(struct timer *timer)
{
	struct alarm *alarm = CONTAINER_OF(timer, struct alarm, timer);
	struct model *model = alarm->model;

	assert_true(alarm->when_ns <= model->now_ns);
	assert_false(timer_running(timer));
	alarm->when_ns = NEVER;
	model->fired++;
	if (model->changes_others && random_below(&model->random, 2))
		change_one(model);
}

static void model_init(struct model *model, uint64_t stream, uint64_t now_ns)
{
	*model = (struct model){.random = random_start(stream), .now_ns = now_ns};
	wheel_init(&model->wheel, now_ns);
	for (uint32_t i = 0; i < TIMERS; i++) {
		model->alarms[i] = (struct alarm){.model = model, .when_ns = NEVER};
		timer_init(&model->alarms[i].timer, on_fire);
	}
}

/* The time by which the wheel must have fired something. */
static uint64_t check_running(const struct model *model)
{
	uint64_t first_late_ns = NEVER;

	for (uint32_t i = 0; i < TIMERS; i++) {
		const struct alarm *alarm = &model->alarms[i];

		assert_int_equal(timer_running(&alarm->timer), alarm->when_ns != NEVER);
		if (alarm->when_ns != NEVER)
			first_late_ns = MIN_OF(first_late_ns, alarm->late_ns);
	}
	return first_late_ns;
}

static void run_due(struct model *model, uint32_t budget)
{
	uint32_t count;

	do {
		const uint32_t before = model->fired;

		count = wheel_run(&model->wheel, model->now_ns, budget);
		assert_int_equal(count, model->fired - before);
		assert_in_range(count, 0, budget);
	} while (count == budget);
}

static void fires_each_timer_once_within_a_tick(void **state)
{
	static struct model model;

	(void)state;
	for (uint32_t round = 0; round < 20; round++) {
		model_init(&model, round, UINT64_C(1) << (3 * round));
		model.changes_others = round % 2;
		for (uint32_t step = 0; step < 2000; step++) {
			change_one(&model);
			assert_true(model.wheel.due_ns <= check_running(&model));
			model.now_ns += any_interval(&model.random) >> 8;
			run_due(&model, 1 + random_below(&model.random, 4));
			assert_true(check_running(&model) > model.now_ns);
		}
		assert_true(model.fired > 500);
	}
}

static void a_sleeper_wakes_in_time_and_seldom(void **state)
{
	static struct model model;
	uint32_t wakes = 0;

	(void)state;
	model_init(&model, 0, 123456789);
	for (uint32_t i = 0; i < TIMERS; i++)
		start(&model.alarms[i], model.now_ns + any_interval(&model.random));
	for (uint64_t next_ns; (next_ns = wheel_next(&model.wheel)) != NEVER; wakes++) {
		assert_in_range(next_ns, model.now_ns + 1, check_running(&model));
		model.now_ns = next_ns;
		run_due(&model, TIMERS);
	}
	assert_int_equal(model.fired, TIMERS);
	assert_in_range(wakes, 1, TIMERS * WHEEL_LEVELS);
}

static void stopped_timers_wake_nobody(void **state)
{
	static struct model model;

	(void)state;
	model_init(&model, 0, 0);
	for (uint32_t i = 0; i < TIMERS; i++) {
		start(&model.alarms[i], any_interval(&model.random));
		timer_stop(&model.alarms[i].timer);
	}
	assert_int_equal(wheel_next(&model.wheel), NEVER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fires_each_timer_once_within_a_tick),
		cmocka_unit_test(a_sleeper_wakes_in_time_and_seldom),
		cmocka_unit_test(stopped_timers_wake_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
