#include "engine/admin/survey.h"

#include <stdlib.h>

#define MOST_OP_ROWS (1U << 18)

static msg_fn on_return;

static void on_worker(struct thread_msg *msg, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);

	inspect_slice(worker, &CONTAINER_OF(msg, struct probe, msg)->slice);
	reactor_send(here, worker->engine->control.index, msg, on_return);
}

static void send_out(struct probe *probe)
{
	struct reactor *control = &probe->survey->engine->control;

	if (!probe->current)
		probe->slice.place = (struct slice_place){.topics = probe->survey->topics};
	probe->current = true;
	probe->out = true;
	probe->sent_ns = reactor_tick(control);
	reactor_send(control, probe->worker, &probe->msg, on_worker);
}

/* When the last of the missing workers will have been silent for too long. */
static uint64_t hopeless_at_ns(const struct survey *survey)
{
	uint64_t at_ns = 0;

	for (uint64_t left = survey->missing; left && !survey->out_of_memory; left &= left - 1)
		at_ns = MAX_OF(at_ns, survey->probes[__builtin_ctzll(left)]->sent_ns +
		                              SURVEY_PATIENCE_MS * NS_PER_MS);
	return at_ns;
}

static void check(struct timer *timer)
{
	struct survey *survey = CONTAINER_OF(timer, struct survey, timer);
	struct reactor *control = &survey->engine->control;
	const uint64_t at_ns = hopeless_at_ns(survey);

	if (at_ns > control->now_ns)
		timer_start(&control->wheel, timer, at_ns);
	else
		survey->done(survey);
}

void survey_add_row(struct survey *survey, const struct row *row)
{
	if (row->kind == ROW_OP && survey->count >= MOST_OP_ROWS) {
		survey->omitted++;
		return;
	}
	if (survey->count == survey->capacity) {
		const size_t capacity = MAX_OF(2 * survey->capacity, SLICE_STEPS);
		struct row *rows = reallocarray(survey->rows, capacity, sizeof(*rows));

		survey->out_of_memory |= !rows;
		if (!rows)
			return;
		survey->rows = rows;
		survey->capacity = capacity;
	}
	survey->rows[survey->count++] = *row;
}

void survey_sort(struct survey *survey, row_order_fn *order)
{
	if (survey->count)
		qsort(survey->rows, survey->count, sizeof(*survey->rows), order);
}

static void on_return(struct thread_msg *msg, struct reactor *here)
{
	struct probe *probe = CONTAINER_OF(msg, struct probe, msg);
	struct survey *survey = probe->survey;
	struct slice *slice = &probe->slice;

	(void)here;
	probe->out = false;
	if (!(survey->missing >> probe->worker & 1))
		return;
	for (uint32_t i = 0; probe->current && i < slice->count; i++) {
		slice->rows[i].worker = probe->worker;
		survey_add_row(survey, &slice->rows[i]);
	}
	if (!probe->current || !slice->place.done) {
		send_out(probe);
		return;
	}
	survey->stats[probe->worker] = slice->stats;
	survey->omitted += slice->place.omitted;
	survey->missing &= ~(UINT64_C(1) << probe->worker);
	check(&survey->timer);
}

void survey_begin(struct survey *survey, uint32_t topics)
{
	survey->topics = topics;
	for (uint32_t i = 0; i < survey->engine->worker_count; i++) {
		struct probe *probe =
			survey->probes[i] ? survey->probes[i] : calloc(1, sizeof(*probe));

		survey->out_of_memory |= !probe;
		if (!probe)
			break;
		survey->probes[i] = probe;
		survey->missing |= UINT64_C(1) << i;
		probe->current = false;
		if (probe->out)
			continue;
		probe->survey = survey;
		probe->worker = i;
		send_out(probe);
	}
	timer_start(&survey->engine->control.wheel, &survey->timer, hopeless_at_ns(survey));
}

void survey_end(struct survey *survey)
{
	timer_stop(&survey->timer);
	free(survey->rows);
	survey->rows = NULL;
	survey->count = survey->capacity = 0;
	survey->missing = survey->omitted = 0;
	survey->out_of_memory = false;
}

void survey_init(struct survey *survey, struct weft_engine *engine, survey_fn *done)
{
	*survey = (struct survey){.engine = engine, .done = done};
	timer_init(&survey->timer, check);
}

void survey_fini(struct survey *survey)
{
	for (uint32_t i = 0; i < WEFT_MAX_WORKERS; i++)
		free(survey->probes[i]);
}
