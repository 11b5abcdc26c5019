/* The verb top: reads an engine's counters periodically, and shows their rates. */
#include "weftctl/weftctl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S     1000000000U
#define MAX_PEERS    20U /* the table shows only this many of the busiest peers */
#define MAX_SAMPLES  1000000U
#define CLEAR_SCREEN "\033[H\033[J"

static const struct {
	const char *counter;
	const char *rate;
	const char *heading;
	const char *unit;
} columns[] = {
	{"messages_sent", "messages_sent_per_s", "SENT", "/s"},
	{"messages_received", "messages_received_per_s", "RECEIVED", "/s"},
	{"bytes_sent", "bytes_sent_per_s", "OUT", "B/s"},
	{"bytes_received", "bytes_received_per_s", "IN", "B/s"},
	{"credit_stalls", "credit_stalls_per_s", "CREDIT STALLS", "/s"},
	/* Peers do not have this last column. */
	{"buffer_stalls", "buffer_stalls_per_s", "BUFFER STALLS", "/s"},
};

struct reading {
	json_t *stats;
	json_t *peers; /* maps each peer's primary NID to its counters */
	double at_s;
};

static double number_in(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static struct reading take_reading(struct command *command)
{
	struct reading reading = {.peers = json_object()};
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	reading.at_s = (double)now.tv_sec + (double)now.tv_nsec / NS_PER_S;
	reading.stats = engine_report(command, "stats", true);
	json_t *const peers = engine_report(command, "peers", true);

	/* A partial answer counts as success, because the table marks the unpolled workers. */
	command->status = EXIT_SUCCESS;
	for (size_t i = 0; i < json_array_size(peers); i++) {
		const json_t *const peer = json_array_get(peers, i);

		json_object_set(reading.peers,
		                json_string_value(json_object_get(peer, "primary nid")),
		                json_object_get(peer, "statistics"));
	}
	json_decref(peers);
	return reading;
}

static void free_reading(const struct reading *reading)
{
	json_decref(reading->stats);
	json_decref(reading->peers);
}

/* ---- A sample: the rates between two readings ---- */

/*
 * Return a counter's increase. A counter that fell has restarted from zero: its peer was
 * re-created.
 */
static double increase(const json_t *before, const json_t *after, const char *counter)
{
	const double difference = number_in(after, counter) - number_in(before, counter);

	return difference < 0 ? number_in(after, counter) : difference;
}

static json_t *with_rates(json_t *line, const json_t *before, const json_t *after, double seconds)
{
	json_object_set(line, "ops", json_object_get(after, "ops"));
	for (size_t i = 0; i < ARRAY_SIZE(columns); i++)
		if (json_object_get(after, columns[i].counter) != NULL)
			json_object_set_new(
				line, columns[i].rate,
				json_integer(llround(increase(before, after, columns[i].counter) /
			                             seconds)));
	return line;
}

static json_t *sample_workers(const json_t *before, const json_t *after, double seconds)
{
	json_t *const lines = json_array();

	for (size_t i = 0; i < json_array_size(after); i++) {
		const json_t *const then = json_array_get(before, i);
		const json_t *const now = json_array_get(after, i);
		const double busy = increase(then, now, "busy_ns");
		const double all = busy + increase(then, now, "idle_ns");

		json_array_append_new(
			lines, with_rates(json_pack("{si sO sI}", "worker", (int)i, "polled",
		                                    json_object_get(now, "polled"), "busy_percent",
		                                    all > 0 ? llround(100 * busy / all) : 0),
		                          then, now, seconds));
	}
	return lines;
}

static double traffic_of(const json_t *line)
{
	return number_in(line, "messages_sent_per_s") + number_in(line, "messages_received_per_s");
}

/* Return the rates of each peer, the busiest first. */
static json_t *sample_peers(const json_t *before, json_t *after, double seconds)
{
	json_t *const lines = json_array();
	const char *name;
	json_t *now;

	json_object_foreach(after, name, now)
	{
		json_t *const line = with_rates(json_pack("{ss}", "peer", name),
		                                json_object_get(before, name), now, seconds);
		size_t place = json_array_size(lines);

		while (place > 0 && traffic_of(json_array_get(lines, place - 1)) < traffic_of(line))
			place--;
		json_array_insert_new(lines, place, line);
	}
	return lines;
}

static json_t *sample_of(const struct reading *before, const struct reading *after)
{
	const double seconds = after->at_s - before->at_s;

	return json_pack("{sI so so}", "interval_ms", llround(1000 * seconds), "workers",
	                 sample_workers(json_object_get(before->stats, "workers"),
	                                json_object_get(after->stats, "workers"), seconds),
	                 "peers", sample_peers(before->peers, after->peers, seconds));
}

/* ---- The table ---- */

static void print_headings(size_t count)
{
	printf(" %6s", "OPS");
	for (size_t i = 0; i < count; i++)
		printf(" %*s", (int)fmax(10, (double)strlen(columns[i].heading)),
		       columns[i].heading);
	putchar('\n');
}

static void print_rates(const json_t *line, size_t count)
{
	char text[QUANTITY_TEXT];

	printf(" %6.0f", number_in(line, "ops"));
	for (size_t i = 0; i < count; i++)
		printf(" %*s", (int)fmax(10, (double)strlen(columns[i].heading)),
		       format_decimal(number_in(line, columns[i].rate), columns[i].unit, text));
	putchar('\n');
}

static void print_sample(const json_t *sample)
{
	const json_t *const workers = json_object_get(sample, "workers");
	const json_t *const peers = json_object_get(sample, "peers");

	printf("%s%-6s %10s", isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "", "WORKER", "BUSY");
	print_headings(ARRAY_SIZE(columns));
	for (size_t i = 0; i < json_array_size(workers); i++) {
		const json_t *const line = json_array_get(workers, i);

		if (json_is_true(json_object_get(line, "polled")))
			printf("%-6zu %9.0f%%", i, number_in(line, "busy_percent"));
		else
			printf("%-6zu %10s", i, "not polled");
		print_rates(line, ARRAY_SIZE(columns));
	}
	printf("\n%-31s", "PEER");
	print_headings(ARRAY_SIZE(columns) - 1);
	for (size_t i = 0; i < json_array_size(peers) && i < MAX_PEERS; i++) {
		printf("%-31s",
		       json_string_value(json_object_get(json_array_get(peers, i), "peer")));
		print_rates(json_array_get(peers, i), ARRAY_SIZE(columns) - 1);
	}
	if (json_array_size(peers) > MAX_PEERS)
		printf("and %zu less busy ones\n", json_array_size(peers) - MAX_PEERS);
	putchar('\n');
}

void verb_top(struct command *command)
{
	const uint64_t interval_ns = command->interval_ns != 0 ? command->interval_ns : NS_PER_S;
	const struct timespec pause = {(time_t)(interval_ns / NS_PER_S),
	                               (long)(interval_ns % NS_PER_S)};
	/* Zero means endless. JSON output is one value, so its default is a single sample. */
	const uint64_t count = command->count != NULL
	                               ? cli_count("--count", command->count, MAX_SAMPLES)
	                               : command->json;
	struct reading before = take_reading(command);

	command->answer = command->json ? json_array() : NULL;
	for (uint64_t i = 0; (count == 0 || i < count) && fflush(stdout) == 0; i++) {
		nanosleep(&pause, NULL);
		const struct reading after = take_reading(command);
		json_t *const sample = sample_of(&before, &after);

		if (command->json)
			json_array_append(command->answer, sample);
		else
			print_sample(sample);
		json_decref(sample);
		free_reading(&before);
		before = after;
	}
	free_reading(&before);
}
