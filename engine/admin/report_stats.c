/* The tables of counters, and the report for `weftctl stats show`. */
#include "engine/admin/report.h"

#include <assert.h>

static_assert(sizeof(struct weft_stats) == 168, "a new counter needs a line below");

/* clang-format off */
#define GAUGE(field, meaning)   {#field, meaning, true, offsetof(struct weft_stats, field)}
#define TOTAL(field, meaning)   {#field, meaning, false, offsetof(struct weft_stats, field)}
#define OF_LINK(field, meaning) {#field, meaning, false, offsetof(struct link_counts, field)}
/* clang-format on */

const struct counter worker_counters[] = {
	GAUGE(ops, "Operations in flight"),
	GAUGE(entries, "Entries that are posted"),
	GAUGE(connections, "Connections"),
	GAUGE(waiting_puts, "PUTs that wait for an entry on a lazy portal"),
	GAUGE(buffers,
              "Pool buffers allocated minus freed; only the sum over workers is meaningful"),
	TOTAL(messages_sent, "Messages sent"),
	TOTAL(messages_received, "Messages received"),
	TOTAL(bytes_sent, "Payload bytes sent"),
	TOTAL(bytes_received, "Payload bytes received"),
	TOTAL(dropped, "Messages that were dropped"),
	TOTAL(handed_over, "Messages and operations passed to another worker"),
	TOTAL(credit_stalls, "Messages that had to queue"),
	TOTAL(buffer_stalls, "Transfers that waited for a buffer"),
	TOTAL(noops_sent, "NOOP messages, sent to return credits or as keepalives"),
	TOTAL(timeouts, "Deadlines that passed"),
	TOTAL(connect_attempts, "Outgoing connection attempts"),
	TOTAL(rejects_sent, "Connections that were refused"),
	TOTAL(protocol_errors, "Connections closed because the peer broke the protocol"),
	TOTAL(sleeps, "Times that the worker slept"),
	TOTAL(resent, "Operations that were resent on another rail or gateway"),
	TOTAL(forwarded, "Messages forwarded as a router"),
	TOTAL(busy_ns, "Time that the worker was busy"),
	TOTAL(idle_ns, "Time that the worker was idle"),
	{0},
};

const struct counter link_counters[] = {
	OF_LINK(messages_sent, "Messages sent to the peer"),
	OF_LINK(messages_received, "Messages received from the peer"),
	OF_LINK(bytes_sent, "Payload bytes sent to the peer"),
	OF_LINK(bytes_received, "Payload bytes received from the peer"),
	OF_LINK(credit_stalls, "Messages to the peer that had to queue"),
	{0},
};

json_int_t counter_read(const struct counter *counter, const void *from)
{
	const void *field = (const uint8_t *)from + counter->offset;

	return counter->is_gauge ? *(const int32_t *)field : *(const int64_t *)field;
}

json_t *with_counters(json_t *object, const struct counter *counters, const void *from)
{
	for (const struct counter *counter = counters; counter->name; counter++)
		object = with_field(object, counter->name,
		                    json_integer(counter_read(counter, from)));
	return object;
}

json_t *report_stats(struct snapshot *snapshot)
{
	const struct weft_engine *engine = snapshot->engine;
	json_t *sums = json_object();
	json_t *workers;

	for (const struct counter *counter = worker_counters; counter->name; counter++) {
		json_int_t sum = 0;

		for (uint32_t i = 0; i < engine->worker_count; i++)
			sum += counter_read(counter, &snapshot->stats[i]);
		sums = with_field(sums, counter->name, json_integer(sum));
	}
	sums = with_field(sums, "pool_bytes", json_integer((json_int_t)engine->pool.bytes));
	if (!snapshot->verbose)
		return sums;
	workers = json_array();
	for (uint32_t i = 0; i < engine->worker_count; i++)
		workers =
			with_item(workers, with_counters(json_pack("{si sb}", "worker", i, "polled",
		                                                   !(snapshot->missing >> i & 1)),
		                                         worker_counters, &snapshot->stats[i]));
	return with_field(sums, "workers", workers);
}
