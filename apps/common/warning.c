/* A log callback that keeps only the latest warning. */
#include "common/warning.h"

#include "common/text.h"

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	struct warning *const warning = arg;

	if (level > WEFT_LOG_WARNING)
		return;
	pthread_mutex_lock(&warning->lock);
	explain(&warning->latest, 0, "%s", line);
	pthread_mutex_unlock(&warning->lock);
}

void warning_attach(struct warning *warning, struct weft_engine_opts *opts)
{
	*warning = (struct warning){.lock = PTHREAD_MUTEX_INITIALIZER};
	opts->on_log = on_log;
	opts->log_arg = warning;
}

bool warning_read(struct warning *warning, struct weft_error *latest)
{
	pthread_mutex_lock(&warning->lock);
	*latest = warning->latest;
	pthread_mutex_unlock(&warning->lock);
	return latest->text[0] != '\0';
}
