/* The RPC service of a benchmark session, which weft-perf --op call measures. */
#include "bench/session.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <weft/rpc.h>

static void on_replied(int status, void *arg)
{
	struct session *const session = arg;

	(void)status;
	session->pending--;
	/* The service removes ended sessions when it wakes. */
	if (session_has_ended(session))
		weft_wake(session->worker);
}

static uint64_t offset_of(const struct weft_request *request)
{
	uint64_t offset = 0;

	if (request->length == sizeof(offset))
		memcpy(&offset, request->bytes, sizeof(offset));
	return le64toh(offset);
}

static uint8_t *place_of(const struct weft_request *request)
{
	const struct session *const session = request->context;

	return session->area.bytes + offset_of(request);
}

static void on_data(int status, void *arg)
{
	struct weft_request *const request = arg;
	struct session *const session = request->context;
	uint8_t *const place = place_of(request);

	if (wants_new_bytes(session)) {
		payload_read(request->data != NULL ? request->data : place, request->data_length);
		payload_rewrite(place, request->reply_room);
	}
	weft_request_reply(request, status, place, request->reply_room, on_replied, session);
}

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	struct session *const session = arg;
	const uint64_t length = MAX_OF(request->data_length, request->reply_room);

	(void)worker;
	if (length > session->hello.area_bytes ||
	    offset_of(request) > session->hello.area_bytes - length) {
		weft_request_reply(request, -EINVAL, NULL, 0, NULL, NULL);
		return;
	}
	request->context = session;
	session->pending++;
	if (request->data != NULL) {
		on_data(0, request);
		return;
	}
	const struct weft_transfer all = {.size = sizeof(all),
	                                  .flags = WEFT_TRANSFER_IN_PLACE,
	                                  .addr = place_of(request),
	                                  .length = request->data_length,
	                                  .done = on_data,
	                                  .arg = request};
	const int rc = weft_request_pull_range(request, &all);

	if (rc < 0)
		on_data(rc, request);
}

int session_serve_calls(struct session *session)
{
	const struct weft_service_opts opts = {.size = sizeof(opts),
	                                       .service = (uint32_t)session->welcome.area_bits,
	                                       .on_request = on_request,
	                                       .arg = session,
	                                       .max_length = WEFT_MAX_TRANSFER};
	const int rc = weft_service_open(session->worker, &opts);

	session->service = opts.service;
	session->serves_calls = rc == 0;
	return rc;
}
