/* Encodes and decodes lnet_selftest messages. */
#include "selftest/wire.h"

#include "base/compiler.h"

#include <endian.h>
#include <string.h>

#define MAGIC 0xeeb0f00dU

#define LIST_ENTRY_BYTES 12U
#define LIST_PER_PAGE    (ST_PAGE_BYTES / LIST_ENTRY_BYTES)

/*
 * A position in a message, whose fields are packed. The visit_*() functions list each layout once,
 * and the cursor decides whether they encode or decode.
 */
struct cursor {
	const uint8_t *from; /* NULL while encoding */
	uint8_t *to;
	uint32_t at;
	bool big_endian;
};

static uint64_t load(const uint8_t *bytes, uint32_t width, bool big_endian)
{
	uint64_t raw = 0;

	memcpy(&raw, bytes, width);
	return big_endian ? be64toh(raw) >> (64 - 8 * width) : le64toh(raw);
}

static void field64(struct cursor *cursor, uint32_t width, uint64_t *value)
{
	if (cursor->from != NULL) {
		*value = load(cursor->from + cursor->at, width, cursor->big_endian);
	} else {
		const uint64_t raw = htole64(*value);

		memcpy(cursor->to + cursor->at, &raw, width);
	}
	cursor->at += width;
}

static void field32(struct cursor *cursor, uint32_t width, uint32_t *value)
{
	uint64_t widened = *value;

	field64(cursor, width, &widened);
	*value = (uint32_t)widened;
}

static void u32(struct cursor *cursor, uint32_t *value)
{
	field32(cursor, sizeof(*value), value);
}

static void u64(struct cursor *cursor, uint64_t *value)
{
	field64(cursor, sizeof(*value), value);
}

static void name(struct cursor *cursor, char text[ST_NAME_BYTES])
{
	/* Copy one byte less than the field, so that the name always ends with a zero. */
	if (cursor->from != NULL)
		memcpy(text, cursor->from + cursor->at, ST_NAME_BYTES - 1);
	else
		memcpy(cursor->to + cursor->at, text, ST_NAME_BYTES - 1);
	cursor->at += ST_NAME_BYTES;
}

static void visit_test(struct cursor *cursor, struct st_test_spec *test, uint32_t features)
{
	u64(cursor, &test->batch);
	u32(cursor, &test->service);
	u32(cursor, &test->loops);
	u32(cursor, &test->concurrency);
	field32(cursor, 1, &test->is_client);
	field32(cursor, 1, &test->stop_on_error);
	u32(cursor, &test->destinations);
	if (test->service != ST_SERVICE_BRW)
		return;
	if (features & ST_BYTE_LENGTHS) {
		/* The offset field that follows is ignored: it only places the client's buffer. */
		field32(cursor, 2, &test->brw.direction);
		field32(cursor, 2, &test->brw.check);
		u32(cursor, &test->brw.length);
	} else {
		u32(cursor, &test->brw.direction);
		u32(cursor, &test->brw.length);
		u32(cursor, &test->brw.check);
	}
}

static void visit_counters(struct cursor *cursor, uint64_t counters[ST_COUNTERS])
{
	for (uint32_t i = 0; i < ST_COUNTERS; i++) {
		const bool is_bytes =
			i == ST_BULK_FETCHED || i == ST_BULK_PUT || i >= ST_BYTES_SENT;

		field64(cursor, is_bytes ? 8 : 4, &counters[i]);
	}
}

static void visit_body(struct cursor *cursor, struct st_message *message)
{
	switch (message->type) {
	case ST_MAKE_SESSION:
		u32(cursor, &message->about.force);
		name(cursor, message->about.name);
		break;
	case ST_REPLY_TO(ST_MAKE_SESSION):
	case ST_REPLY_TO(ST_DEBUG):
		u32(cursor, &message->about.timeout_s);
		if (message->type == ST_REPLY_TO(ST_DEBUG))
			u32(cursor, &message->about.batches);
		name(cursor, message->about.name);
		break;
	case ST_BATCH:
		u64(cursor, &message->batch.id);
		u32(cursor, &message->batch.op);
		u32(cursor, &message->batch.test);
		u32(cursor, &message->batch.force);
		break;
	case ST_REPLY_TO(ST_BATCH):
		u32(cursor, &message->batch.active);
		break;
	case ST_REPLY_TO(ST_STATISTICS):
		visit_counters(cursor, message->counters);
		break;
	case ST_ADD_TEST:
		visit_test(cursor, &message->test, message->features);
		break;
	case ST_BRW:
		u32(cursor, &message->brw.direction);
		u32(cursor, &message->brw.length);
		u32(cursor, &message->brw.check);
		break;
	case ST_PING:
	case ST_REPLY_TO(ST_PING):
		u32(cursor, &message->ping.magic);
		u32(cursor, &message->ping.sequence);
		if (message->type == ST_PING) {
			u64(cursor, &message->ping.seconds);
			u64(cursor, &message->ping.nanoseconds);
		}
		break;
	default:
		break;
	}
}

static void visit(struct cursor *cursor, struct st_message *message)
{
	uint32_t magic = MAGIC;
	uint64_t reserved = 0;

	u32(cursor, &magic);
	u32(cursor, &message->version);
	u32(cursor, &message->type);
	u64(cursor, &reserved);
	u32(cursor, &message->features);
	if (message->type % 2 == 0)
		u64(cursor, &message->reply_bits);
	else
		u32(cursor, &message->status);
	if (message->type == ST_ADD_TEST || message->type == ST_BRW)
		u64(cursor, &message->bulk_bits);
	if (message->type < ST_BRW) {
		u64(cursor, &message->session.console);
		u64(cursor, &message->session.stamp);
	}
	visit_body(cursor, message);
}

bool st_decode(const uint8_t bytes[ST_MESSAGE_BYTES], struct st_message *message)
{
	struct cursor cursor = {.from = bytes, .big_endian = load(bytes, 4, true) == MAGIC};

	if (load(bytes, 4, cursor.big_endian) != MAGIC)
		return false;
	memset(message, 0, sizeof(*message));
	message->big_endian = cursor.big_endian;
	visit(&cursor, message);
	return true;
}

void st_encode(const struct st_message *message, uint8_t bytes[ST_MESSAGE_BYTES])
{
	struct cursor cursor = {.to = memset(bytes, 0, ST_MESSAGE_BYTES)};
	struct st_message copy = *message;

	visit(&cursor, &copy);
}

enum st_service st_service_of(uint32_t type)
{
	static const enum st_service services[] = {
		[ST_MAKE_SESSION] = ST_SERVICE_MAKE_SESSION,
		[ST_REMOVE_SESSION] = ST_SERVICE_REMOVE_SESSION,
		[ST_BATCH] = ST_SERVICE_BATCH,
		[ST_STATISTICS] = ST_SERVICE_STATISTICS,
		[ST_ADD_TEST] = ST_SERVICE_ADD_TEST,
		[ST_DEBUG] = ST_SERVICE_DEBUG,
		[ST_BRW] = ST_SERVICE_BRW,
		[ST_PING] = ST_SERVICE_PING,
	};

	/* The odd types are replies. */
	return type % 2 == 0 && type < ARRAY_SIZE(services) ? services[type] : ST_NO_SERVICE;
}

struct st_brw st_test_brw(const struct st_message *request)
{
	struct st_brw brw = request->test.brw;

	if (!(request->features & ST_BYTE_LENGTHS))
		brw.length = brw.length <= WEFT_MAX_MESSAGE / ST_PAGE_BYTES
		                     ? brw.length * ST_PAGE_BYTES
		                     : 0;
	/* Released kernels do not know DISCARD, and on the wire it is the same as NONE. */
	if (brw.check == ST_CHECK_DISCARD)
		brw.check = ST_CHECK_NONE;
	return brw;
}

uint32_t st_list_bytes(const struct st_message *request)
{
	const uint32_t count = request->test.destinations;

	if (request->features & ST_BYTE_LENGTHS)
		return count * LIST_ENTRY_BYTES;
	return (count + LIST_PER_PAGE - 1) / LIST_PER_PAGE * ST_PAGE_BYTES;
}

bool st_list_read(const struct st_message *request, const uint8_t *list, uint32_t index,
                  struct weft_process *destination)
{
	const uint32_t length = st_list_bytes(request);
	const uint32_t at =
		index / LIST_PER_PAGE * ST_PAGE_BYTES + index % LIST_PER_PAGE * LIST_ENTRY_BYTES;

	if (at + sizeof(destination->nid) > length)
		return false;
	*destination = (struct weft_process){.nid = {load(list + at, 8, request->big_endian)},
	                                     .pid = WEFT_PID_LISTENER};
	/* With ST_BYTE_LENGTHS the length omits page padding, which can cut off the last PID. */
	if (at + LIST_ENTRY_BYTES <= length)
		destination->pid = (uint32_t)load(list + at + 8, 4, request->big_endian);
	return true;
}
