/*
 * Creating an engine: checking its options, building it, and attaching the services they ask for.
 */
#include "engine/admin/admin.h"
#include "engine/config/check.h"
#include "engine/config/options.h"
#include "engine/control/control.h"
#include "engine/eal/eal.h"

static int create(const struct weft_engine_opts *given, const struct weft_engine_opts *opts,
                  const struct environment *environment, struct weft_engine **created,
                  struct weft_error *error)
{
	const bool has_admin = opts->flags & WEFT_ENGINE_CONTROL;
	struct weft_engine *engine;
	int status = engine_new(given, opts, environment, &engine, error);

	if (status)
		return status;
	status = has_admin ? admin_open(engine, error) : 0;
	if (!status)
		status = engine_start(engine, error);
	if (status) {
		engine_free(engine);
		return status;
	}
	if (has_admin && !environment->simulated_ns)
		telemetry_add(engine);
	*created = engine;
	return 0;
}

int weft_engine_create(const struct weft_engine_opts *given, struct weft_engine **engine,
                       struct weft_error *error)
{
	struct weft_engine_opts opts;
	int status = options_read(given, &opts, error);

	if (!status)
		status = config_check_fit(&opts, error);
	if (!status)
		status = eal_adopt_or_start(error);
	if (status)
		return status;
	if (!opts.workers)
		opts.workers = MIN_OF(eal_lcore_count(), WEFT_MAX_WORKERS);
	if (opts.hugepages == WEFT_HUGEPAGES_AUTO && eal_hugepages_refused())
		opts.hugepages = WEFT_HUGEPAGES_NEVER;
	return create(given, &opts, &(struct environment){0}, engine, error);
}

int engine_create_simulated(const struct weft_engine_opts *given,
                            const struct environment *environment, struct weft_engine **engine,
                            struct weft_error *error)
{
	struct weft_engine_opts opts;
	int status = options_read(given, &opts, error);

	if (!status)
		status = config_check_fit(&opts, error);
	if (status)
		return status;
	opts.workers = MAX_OF(opts.workers, 1U);
	opts.hugepages = WEFT_HUGEPAGES_NEVER;
	return create(given, &opts, environment, engine, error);
}
