#include "engine/eal/transcript.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include <rte_log.h>

#include "base/log.h"

#define EAL_PREFIX "EAL: "

/* EAL's own threads log too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_error first;
static FILE *onward;

static void keep_if_first(const char *text, size_t length)
{
	const char *newline = memchr(text, '\n', length);

	if (newline)
		length = (size_t)(newline - text);
	if (length > strlen(EAL_PREFIX) && memcmp(text, EAL_PREFIX, strlen(EAL_PREFIX)) == 0) {
		text += strlen(EAL_PREFIX);
		length -= strlen(EAL_PREFIX);
	}
	if (!first.text[0])
		error_set(&first, "%.*s", (int)length, text);
}

static ssize_t take_line(void *cookie, const char *text, size_t length)
{
	(void)cookie;
	pthread_mutex_lock(&lock);
	if (rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR)
		keep_if_first(text, length);
	if (onward)
		(void)fwrite(text, 1, length, onward);
	pthread_mutex_unlock(&lock);
	return (ssize_t)length;
}

bool transcript_begin(bool wanted)
{
	FILE *before = rte_log_get_stream();
	/* Never closed: EAL cannot be stopped, and any of its threads may be writing. */
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = take_line});

	if (!stream)
		return false;
	onward = wanted || before != stderr ? before : NULL;
	return rte_openlog_stream(stream) == 0;
}

void transcript_end(struct weft_error *first_error)
{
	pthread_mutex_lock(&lock);
	*first_error = first;
	if (onward)
		(void)rte_openlog_stream(onward);
	pthread_mutex_unlock(&lock);
}
