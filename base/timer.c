/*
 * The timer wheel. A timer's level is the highest base-64 digit in which its tick differs from the
 * wheel's. When the wheel reaches its slot, the timer moves to a lower level, or fires.
 */
#include "base/timer.h"

#define DIGIT_BITS 6U

void wheel_init(struct wheel *wheel, uint64_t now_ns)
{
	wheel->due_ns = NEVER;
	wheel->tick = now_ns / NS_PER_MS;
	for (uint32_t level = 0; level < WHEEL_LEVELS; level++) {
		wheel->occupied[level] = 0;
		for (uint32_t slot = 0; slot < WHEEL_SLOTS; slot++)
			list_init(&wheel->slots[level][slot]);
	}
}

static uint64_t slot_start(const struct wheel *wheel, uint32_t level, uint32_t slot)
{
	const uint32_t shift = level * DIGIT_BITS;

	return ((wheel->tick >> shift & ~(uint64_t)(WHEEL_SLOTS - 1)) | slot) << shift;
}

static void place(struct wheel *wheel, struct timer *timer)
{
	const uint32_t top_bit = 63U - (uint32_t)__builtin_clzll((timer->tick ^ wheel->tick) | 1);
	const uint32_t level = top_bit / DIGIT_BITS;
	const uint32_t slot = (uint32_t)(timer->tick >> (level * DIGIT_BITS)) % WHEEL_SLOTS;
	const uint64_t start_ns = slot_start(wheel, level, slot) * NS_PER_MS;

	list_append(&wheel->slots[level][slot], &timer->link);
	wheel->occupied[level] |= UINT64_C(1) << slot;
	wheel->due_ns = MIN_OF(wheel->due_ns, start_ns);
}

void timer_start(struct wheel *wheel, struct timer *timer, uint64_t when_ns)
{
	const uint64_t tick = when_ns / NS_PER_MS + 1;

	list_remove(&timer->link);
	timer->tick = MAX_OF(tick, wheel->tick + 1);
	place(wheel, timer);
}

/* The earliest slot that holds a timer, or NULL. Sets @p tick to that slot's start. */
static struct list *first_slot(struct wheel *wheel, uint64_t *tick)
{
	struct list *first = NULL;

	for (uint32_t level = 0; level < WHEEL_LEVELS; level++) {
		uint64_t *occupied = &wheel->occupied[level];

		for (; *occupied; *occupied &= *occupied - 1) {
			const uint32_t slot = (uint32_t)__builtin_ctzll(*occupied);

			if (list_empty(&wheel->slots[level][slot]))
				continue;
			if (!first || slot_start(wheel, level, slot) < *tick) {
				first = &wheel->slots[level][slot];
				*tick = slot_start(wheel, level, slot);
			}
			break;
		}
	}
	return first;
}

uint64_t wheel_next(struct wheel *wheel)
{
	uint64_t tick = 0;

	wheel->due_ns = first_slot(wheel, &tick) ? tick * NS_PER_MS : NEVER;
	return wheel->due_ns;
}

uint32_t wheel_run(struct wheel *wheel, uint64_t now_ns, uint32_t budget)
{
	uint32_t fired = 0;
	uint64_t tick = 0;
	struct list *slot;

	while (fired < budget && (slot = first_slot(wheel, &tick)) && tick * NS_PER_MS <= now_ns) {
		wheel->tick = tick;
		while (fired < budget && !list_empty(slot)) {
			struct timer *timer = CONTAINER_OF(list_pop(slot), struct timer, link);

			if (timer->tick > tick) {
				place(wheel, timer);
			} else {
				timer->fire(timer);
				fired++;
			}
		}
	}
	wheel_next(wheel);
	return fired;
}
