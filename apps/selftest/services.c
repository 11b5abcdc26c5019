#include "selftest/services.h"

#include <errno.h>

static bool can_serve(const struct st_brw *brw, uint32_t features)
{
	return (brw->direction == ST_READ || brw->direction == ST_WRITE) &&
	       brw->check >= ST_CHECK_NONE && brw->check <= ST_CHECK_DISCARD && brw->length > 0 &&
	       brw->length <= WEFT_MAX_MESSAGE &&
	       ((features & ST_BYTE_LENGTHS) || brw->length % ST_PAGE_BYTES == 0);
}

static struct st_plan begin(void *arg, const struct st_message *request, struct st_message *reply)
{
	(void)arg;
	if (request->type == ST_PING) {
		if (request->ping.magic != ST_PING_MAGIC)
			return (struct st_plan){.silence = true};
		reply->ping = request->ping;
	}
	if (request->features & ~ST_BYTE_LENGTHS) {
		reply->status = EPROTO;
		return (struct st_plan){0};
	}
	reply->features = request->features;
	if (request->type == ST_PING)
		return (struct st_plan){0};
	if (can_serve(&request->brw, request->features))
		return (struct st_plan){.bulk = request->brw};
	reply->status = EINVAL;
	return (struct st_plan){0};
}

const struct st_service_ops st_test_services = {.begin = begin};
