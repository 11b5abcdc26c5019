/* Runs a batch as one or more passes, and recovers between them after a transient error. */
#include "perf/batch.h"

#include "perf/area.h"
#include "perf/ticks.h"

bool batch_recover(const struct batch *batch)
{
	struct client *const client = batch->client;

	if (client->failed || client->transient_error == 0)
		return !client->failed;
	if (batch->calls != NULL)
		return client_try_again(client);
	if (!area_replace(client))
		return false;
	msg_bufs_retarget(batch->bufs, client);
	return true;
}

struct totals batch_pass(const struct batch *batch)
{
	const bool one_by_one = wants_samples(batch->options) || wants_calls(batch->options) ||
	                        batch->calls != NULL;

	return one_by_one ? exchange_run(batch) : stream_run(batch);
}

struct totals batch_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct batch rest = *batch;
	struct totals total = {0};

	while (!client->failed) {
		const struct totals pass = batch_pass(&rest);

		totals_add(&total, pass);
		rest.limit -= pass.messages;
		if (pass.messages > 0)
			client->retries = 0;
		/*
		 * Recover even if the time is up: only a new session tells a failed rail from a
		 * dead server.
		 */
		if (client->transient_error == 0 || !batch_recover(batch) || rest.limit == 0 ||
		    ticks_now() >= batch->deadline)
			break;
	}
	return total;
}
