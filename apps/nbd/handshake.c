#include "nbd/handshake.h"

#include "common/alarm.h"
#include "nbd/connection.h"
#include "nbd/wire.h"

#define MAX_OPTION_DATA (INPUT_BYTES - NBD_OPTION_BYTES)
#define OLD_PADDING     124U
#define PREFERRED_BLOCK 4096U
#define SIZE_WAIT_MS    1000U /* after which a client is told the size that was last known */

/* An option's data, or a string in it. Taking more than there is leaves it `broken`. */
struct span {
	const uint8_t *bytes;
	uint32_t length;
	bool broken;
};

struct haggle {
	struct connection *connection;
	const struct volume *volume;
	uint32_t option;
	struct span data;
};

static struct span take(struct span *span, uint32_t length)
{
	const struct span part = {.bytes = span->bytes, .length = length};

	if (length > span->length) {
		span->broken = true;
		return (struct span){.bytes = span->bytes, .broken = true};
	}
	span->bytes += length;
	span->length -= length;
	return part;
}

static uint16_t take16(struct span *span)
{
	const struct span field = take(span, 2);

	return field.broken ? 0 : get16(field.bytes);
}

static uint32_t take32(struct span *span)
{
	const struct span field = take(span, 4);

	return field.broken ? 0 : get32(field.bytes);
}

static struct span take_string(struct span *span)
{
	return take(span, take32(span));
}

static bool equals(struct span span, const char *text)
{
	return span.length == strlen(text) && memcmp(span.bytes, text, span.length) == 0;
}

static uint8_t *extend_answer(struct connection *connection, uint32_t length)
{
	connection->answer_length += length;
	return connection->answer + connection->answer_length - length;
}

/* Returns where its @p length bytes go. */
static uint8_t *answer(const struct haggle *haggle, uint32_t type, size_t length)
{
	uint8_t *const at = extend_answer(haggle->connection, 20 + (uint32_t)length);

	return put32(put32(put32(put64(at, NBD_OPTION_REPLY_MAGIC), haggle->option), type),
	             (uint32_t)length);
}

static void refuse(const struct haggle *haggle, uint32_t type, const char *why)
{
	/* This option has no way to say no. */
	if (haggle->option == NBD_OPT_EXPORT_NAME)
		connection_abort(haggle->connection);
	else
		put_bytes(answer(haggle, type, strlen(why)), why, strlen(why));
}

/* These two refuse the option if they return false. */

static bool check_end(const struct haggle *haggle)
{
	const bool sound = !haggle->data.broken && haggle->data.length == 0;

	if (!sound)
		refuse(haggle, NBD_REP_ERR_INVALID, "the option's data has the wrong length");
	return sound;
}

static bool check_name(const struct haggle *haggle, struct span name)
{
	const bool known = name.length == 0 || equals(name, haggle->volume->name);

	if (!known)
		refuse(haggle, NBD_REP_ERR_UNKNOWN,
		       "no export has that name; list them, or give none");
	return known;
}

static bool departed_client_writes(const struct gateway *gateway)
{
	const struct connection *other;

	for (other = TAILQ_FIRST(&gateway->connections); other != NULL;
	     other = TAILQ_NEXT(other, link)) {
		if (other->hung_up && other->phase == PHASE_TRANSMISSION &&
		    (other->input_ended
		             ? other->writing > 0
		             : other->output_ended || other->task.ready || other->calls > 0))
			return true;
	}
	return false;
}

static void on_size(struct io *io, uint32_t error)
{
	struct gateway *const gateway =
		(struct gateway *)((char *)io - offsetof(struct gateway, size_query));

	(void)error;
	io->done = NULL;
	/* The next tick wakes the handshakes. */
	gateway->loop.tick_ms = 0;
}

static bool has_present_size(struct connection *connection)
{
	struct gateway *const gateway = connection->gateway;
	struct io *const query = &gateway->size_query;

	if (connection->size_until_ms == 0) {
		connection->size_until_ms = clock_ms() + SIZE_WAIT_MS;
		if (query->done == NULL) {
			*query = (struct io){.done = on_size,
			                     .buffer = &gateway->size_reply,
			                     .buffer_length = sizeof(gateway->size_reply),
			                     .deadline_ms = NO_DEADLINE,
			                     .command = BLOCK_GET_SIZE};
			volume_submit(&gateway->volume, query);
		}
	}
	return query->done == NULL || clock_ms() >= connection->size_until_ms;
}

enum admission {
	ADMITTED,
	REFUSED,
	UNDECIDED,
};

static enum admission admit(const struct haggle *haggle)
{
	struct connection *const connection = haggle->connection;
	struct gateway *const gateway = connection->gateway;
	const bool known = volume_is_known(haggle->volume);
	/* A killed client's last writes must not land on those of its successor. */
	const bool is_ready = known && !departed_client_writes(gateway);

	if (is_ready && has_present_size(connection))
		return ADMITTED;
	if (!known && (haggle->volume->refusal == BLOCK_FORBIDDEN ||
	               haggle->volume->refusal == BLOCK_UNPRIVILEGED)) {
		refuse(haggle, NBD_REP_ERR_POLICY,
		       "the target does not allow this gateway; the gateway's log has the fix");
		return REFUSED;
	}
	if (!known && haggle->volume->refusal != 0) {
		refuse(haggle, NBD_REP_ERR_UNKNOWN, "the target does not have the export");
		return REFUSED;
	}
	if (connection->waits_until_ms == 0)
		connection->waits_until_ms = clock_ms() + gateway->options->hold_ms;
	if (!is_ready &&
	    volume_is_overdue(haggle->volume, connection->waits_until_ms, clock_ms())) {
		refuse(haggle, NBD_REP_ERR_UNKNOWN, "the target does not answer");
		return REFUSED;
	}
	gateway->handshakes_wait = true;
	return UNDECIDED;
}

static uint8_t *put_export(uint8_t *at, const struct block_opened *export)
{
	const uint16_t flags =
		NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_CAN_MULTI_CONN |
		(export->flags & BLOCK_READ_ONLY
	                 ? NBD_FLAG_READ_ONLY
	                 : NBD_FLAG_SEND_FUA | NBD_FLAG_SEND_TRIM | NBD_FLAG_SEND_WRITE_ZEROES);

	return put16(put64(at, export->size), flags);
}

static enum admission on_export_name(const struct haggle *haggle)
{
	struct connection *const connection = haggle->connection;
	const uint32_t padding = connection->no_zeroes ? 0 : OLD_PADDING;
	const enum admission admission = check_name(haggle, haggle->data) ? admit(haggle) : REFUSED;

	if (admission == ADMITTED)
		memset(put_export(extend_answer(connection, 10 + padding), &haggle->volume->export),
		       0, padding);
	return admission;
}

static enum admission on_info(struct haggle *haggle)
{
	const char *const own_name = haggle->volume->name;
	const struct span name = take_string(&haggle->data);
	bool wants_name = false;

	for (uint16_t count = take16(&haggle->data); count > 0 && !haggle->data.broken; count--)
		wants_name |= take16(&haggle->data) == NBD_INFO_NAME;
	const enum admission admission =
		check_end(haggle) && check_name(haggle, name) ? admit(haggle) : REFUSED;

	if (admission != ADMITTED)
		return admission;
	put_export(put16(answer(haggle, NBD_REP_INFO, 12), NBD_INFO_EXPORT),
	           &haggle->volume->export);
	if (wants_name)
		put_bytes(put16(answer(haggle, NBD_REP_INFO, 2 + strlen(own_name)), NBD_INFO_NAME),
		          own_name, strlen(own_name));
	uint8_t *const sizes = put16(answer(haggle, NBD_REP_INFO, 14), NBD_INFO_BLOCK_SIZE);

	put32(put32(put32(sizes, 1), PREFERRED_BLOCK), NBD_MAX_PAYLOAD);
	answer(haggle, NBD_REP_ACK, 0);
	return ADMITTED;
}

static void on_list(const struct haggle *haggle)
{
	const char *const name = haggle->volume->name;
	const uint32_t length = (uint32_t)strlen(name);

	if (!check_end(haggle))
		return;
	put_bytes(put32(answer(haggle, NBD_REP_SERVER, 4 + length), length), name, length);
	answer(haggle, NBD_REP_ACK, 0);
}

static void on_structured_reply(const struct haggle *haggle)
{
	if (!check_end(haggle))
		return;
	haggle->connection->structured = true;
	answer(haggle, NBD_REP_ACK, 0);
}

static void on_meta_context(struct haggle *haggle)
{
	const bool lists = haggle->option == NBD_OPT_LIST_META_CONTEXT;
	const struct span name = take_string(&haggle->data);
	uint32_t count = take32(&haggle->data);
	bool found = lists && count == 0;

	for (; count > 0 && !haggle->data.broken; count--) {
		const struct span query = take_string(&haggle->data);

		found |= equals(query, NBD_ALLOCATION) || (lists && equals(query, "base:"));
	}
	if (!haggle->connection->structured) {
		refuse(haggle, NBD_REP_ERR_INVALID, "ask for structured replies first");
		return;
	}
	if (!check_end(haggle) || !check_name(haggle, name))
		return;
	if (found) {
		uint8_t *const at =
			answer(haggle, NBD_REP_META_CONTEXT, 4 + strlen(NBD_ALLOCATION));

		put_bytes(put32(at, lists ? 0 : NBD_ALLOCATION_ID), NBD_ALLOCATION,
		          strlen(NBD_ALLOCATION));
		haggle->connection->wants_allocation |= !lists;
	}
	answer(haggle, NBD_REP_ACK, 0);
}

/* Returns false if the option has to be looked at again later. */
static bool take_option(struct haggle *haggle)
{
	enum admission admission = REFUSED;

	switch (haggle->option) {
	case NBD_OPT_EXPORT_NAME:
		admission = on_export_name(haggle);
		break;
	case NBD_OPT_INFO:
	case NBD_OPT_GO:
		admission = on_info(haggle);
		break;
	case NBD_OPT_ABORT:
		answer(haggle, NBD_REP_ACK, 0);
		connection_end_input(haggle->connection);
		break;
	case NBD_OPT_LIST:
		on_list(haggle);
		break;
	case NBD_OPT_STRUCTURED_REPLY:
		on_structured_reply(haggle);
		break;
	case NBD_OPT_LIST_META_CONTEXT:
	case NBD_OPT_SET_META_CONTEXT:
		on_meta_context(haggle);
		break;
	default:
		refuse(haggle, NBD_REP_ERR_UNSUP, "this option is not supported");
	}
	if (admission == ADMITTED && haggle->option != NBD_OPT_INFO)
		haggle->connection->phase = PHASE_TRANSMISSION;
	return admission != UNDECIDED;
}

static enum step read_option(struct connection *connection)
{
	const uint8_t *const header = input_bytes(connection);

	if (input_length(connection) < NBD_OPTION_BYTES)
		return STEP_NEEDS_INPUT;
	if (get64(header) != NBD_OPTION_MAGIC) {
		connection_abort(connection);
		return STEP_BLOCKED;
	}
	const uint32_t length = get32(header + 12);
	struct haggle haggle = {.connection = connection,
	                        .volume = &connection->gateway->volume,
	                        .option = get32(header + 8),
	                        .data = {.bytes = header + NBD_OPTION_BYTES, .length = length}};

	/* Even one that is refused takes back the earlier choice. */
	if (haggle.option == NBD_OPT_SET_META_CONTEXT)
		connection->wants_allocation = false;
	if (length > MAX_OPTION_DATA)
		refuse(&haggle, NBD_REP_ERR_TOO_BIG, "the option's data is too long");
	else if (input_length(connection) < NBD_OPTION_BYTES + length)
		return STEP_NEEDS_INPUT;
	else if (!take_option(&haggle))
		return STEP_BLOCKED;
	connection->waits_until_ms = 0;
	connection->input_start += NBD_OPTION_BYTES;
	connection->skip = length;
	return STEP_MADE;
}

static enum step read_flags(struct connection *connection)
{
	if (input_length(connection) < sizeof(uint32_t))
		return STEP_NEEDS_INPUT;
	const uint32_t flags = get32(input_bytes(connection));

	if (flags & ~(NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES)) {
		connection_abort(connection);
		return STEP_BLOCKED;
	}
	connection->input_start += sizeof(flags);
	connection->no_zeroes = flags & NBD_FLAG_NO_ZEROES;
	connection->phase = PHASE_OPTIONS;
	return STEP_MADE;
}

void handshake_greet(struct connection *connection)
{
	put16(put64(put64(extend_answer(connection, 18), NBD_MAGIC), NBD_OPTION_MAGIC),
	      NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES);
}

enum step handshake_step(struct connection *connection)
{
	if (connection->gateway->loop.drain_until_ms != 0 || connection->output_ended) {
		connection_abort(connection);
		return STEP_BLOCKED;
	}
	if (connection->answer_length > 0)
		return STEP_BLOCKED;
	return connection->phase == PHASE_FLAGS ? read_flags(connection) : read_option(connection);
}
