#include "perf/batch.h"

#include "perf/area.h"
#include "perf/ticks.h"

bool batch_recover(const struct batch *batch)
{
	struct client *const client = batch->client;

	if (client->failed || client->setback == 0)
		return !client->failed;
	if (batch->calls != NULL)
		return client_try_again(client);
	if (!area_replace(client))
		return false;
	places_aim(batch->places, client);
	return true;
}

struct tally batch_pass(const struct batch *batch)
{
	const bool one_by_one = wants_samples(batch->options) || batch->calls != NULL;

	return one_by_one ? exchange_run(batch) : stream_run(batch);
}

struct tally batch_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct batch rest = *batch;
	struct tally total = {0};

	while (!client->failed) {
		const struct tally pass = batch_pass(&rest);

		tally_add(&total, pass);
		rest.limit -= pass.messages;
		if (pass.messages > 0)
			client->setbacks_in_a_row = 0;
		/* Also when no time is left, since only this tells a lost rail from a dead server.
		 */
		if (client->setback == 0 || !batch_recover(batch) || rest.limit == 0 ||
		    ticks_now() >= batch->deadline)
			break;
	}
	return total;
}
