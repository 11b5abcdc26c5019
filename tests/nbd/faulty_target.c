/*
 * A fake block target on 7@shm that stores nothing and gives faulty replies. Its extents have
 * length zero. Reads return no data from offset 16 MiB on, and fail from 32 MiB on.
 */
#include "block/protocol.h"
#include "common/startup.h"
#include "common/text.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#define SHORT_FROM   (16U << 20)
#define FAILING_FROM (32U << 20)

static struct block_opened opened;
static uint8_t zeros[BLOCK_MAX_IO];

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	const struct block_request *const asked = request->bytes;
	const uint16_t command = le16toh(asked->command);
	const uint64_t offset = le64toh(asked->offset);

	(void)worker;
	(void)arg;
	if (command == BLOCK_OPEN)
		weft_request_reply(request, 0, &opened, sizeof(opened), NULL, NULL);
	else if (offset >= FAILING_FROM)
		weft_request_reply(request, BLOCK_IO_ERROR, NULL, 0, NULL, NULL);
	else
		weft_request_reply(request, 0, zeros, offset < SHORT_FROM ? request->reply_room : 0,
		                   NULL, NULL);
}

int main(void)
{
	const struct weft_nid nid = cli_nid("7@shm");
	const struct weft_service_opts service = {
		.size = sizeof(service), .service = BLOCK_SERVICE, .on_request = on_request};
	struct weft_engine *engine;
	struct weft_error error;

	opened.size = htole64(64U << 20);
	hold_stop_signals();
	if (startup_engine((struct eal_args){0},
	                   (struct weft_engine_opts){.nids = &nid, .nid_count = 1}, &engine,
	                   &error) < 0) {
		say("%s", error.text);
		return EXIT_FAILURE;
	}
	int rc = weft_service_open(weft_engine_worker(engine, 0), &service);

	if (rc == 0) {
		puts("faulty-target ready on 7@shm");
		fflush(stdout);
		stop_on_signals(engine);
		rc = weft_engine_run(engine, NULL, NULL);
		hold_stop_signals();
	}
	weft_engine_destroy(engine, 0);
	return rc == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
