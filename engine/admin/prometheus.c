/* The counters in Prometheus's text format. No label value ever needs escaping. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/admin/report.h"

#define NAME_TEXT 64U

static void write_header(FILE *out, const char *name, const char *meaning, bool is_gauge)
{
	(void)fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, meaning, name,
	              is_gauge ? "gauge" : "counter");
}

/* Write one counter for every worker. Nanoseconds become seconds, as Prometheus expects. */
static void write_worker_counter(FILE *out, const struct snapshot *snapshot,
                                 const struct counter *counter)
{
	const char *unit = strstr(counter->name, "_ns");
	char name[NAME_TEXT];

	(void)snprintf(name, sizeof(name), "weft_%.*s%s%s",
	               unit ? (int)(unit - counter->name) : (int)NAME_TEXT / 2, counter->name,
	               unit ? "_seconds" : "", counter->is_gauge ? "" : "_total");
	write_header(out, name, counter->meaning, counter->is_gauge);
	for (uint32_t i = 0; i < snapshot->engine->worker_count; i++) {
		const long long value = counter_read(counter, &snapshot->stats[i]);
		const lldiv_t seconds = lldiv(value, NS_PER_SECOND);

		/* Avoid %f, whose decimal point depends on the application's locale. */
		if (unit)
			(void)fprintf(out, "%s{worker=\"%u\"} %lld.%09lld\n", name, i, seconds.quot,
			              seconds.rem);
		else
			(void)fprintf(out, "%s{worker=\"%u\"} %lld\n", name, i, value);
	}
}

static void write_peer_sample(FILE *out, const char *name, const json_t *peer, long long value)
{
	(void)fprintf(out, "%s{peer=\"%s\"} %lld\n", name,
	              json_string_value(json_object_get(peer, "primary nid")), value);
}

static void write_peers(FILE *out, const json_t *peers)
{
	const json_t *peer;
	size_t i;

	write_header(out, "weft_peer_up", "Whether some rail of the peer is up", true);
	json_array_foreach(peers, i, peer)
		write_peer_sample(out, "weft_peer_up", peer,
	                          strcmp(json_string_value(json_object_get(peer, "state")),
	                                 rail_state_names[RAIL_UP]) == 0);
	for (const struct counter *counter = link_counters; counter->name; counter++) {
		char name[NAME_TEXT];

		(void)snprintf(name, sizeof(name), "weft_peer_%s_total", counter->name);
		write_header(out, name, counter->meaning, false);
		json_array_foreach(peers, i, peer) write_peer_sample(
			out, name, peer,
			json_integer_value(json_object_get(json_object_get(peer, "statistics"),
		                                           counter->name)));
	}
}

static void write_nis(FILE *out, const struct weft_engine *engine)
{
	write_header(out, "weft_ni_up", "Whether the local interface is up, as pings report it",
	             true);
	for (uint32_t i = 0; i < engine->topology.ni_count; i++) {
		const struct ni *ni = engine->topology.nis[i];

		if (ni->listens)
			(void)fprintf(out, "weft_ni_up{nid=\"%s\"} %d\n", NID_TEXT(ni->self.nid),
			              ni_status_of(engine, ni) == NI_UP);
	}
}

static void write_all(FILE *out, const struct snapshot *snapshot, const json_t *peers)
{
	write_header(out, "weft_worker_polled",
	             "Whether the worker answered; if not, its last known values are shown", true);
	for (uint32_t i = 0; i < snapshot->engine->worker_count; i++)
		(void)fprintf(out, "weft_worker_polled{worker=\"%u\"} %d\n", i,
		              !(snapshot->missing >> i & 1));
	for (const struct counter *counter = worker_counters; counter->name; counter++)
		write_worker_counter(out, snapshot, counter);
	write_header(out, "weft_pool_bytes", "Memory of the buffer pool", true);
	(void)fprintf(out, "weft_pool_bytes %llu\n",
	              (unsigned long long)snapshot->engine->pool.bytes);
	write_nis(out, snapshot->engine);
	write_peers(out, peers);
}

json_t *report_metrics(struct snapshot *snapshot)
{
	json_t *answer = NULL;
	char *text = NULL;
	size_t length = 0;
	json_t *peers;
	FILE *out;

	snapshot->verbose = true; /* only the verbose report of peers has their counters */
	peers = report_peers(snapshot);
	out = peers ? open_memstream(&text, &length) : NULL;
	if (out) {
		write_all(out, snapshot, peers);
		if (!(ferror(out) | fclose(out)))
			answer = json_string(text);
	}
	free(text);
	json_decref(peers);
	return answer;
}
