/* The gateway's parsers, on Linux's messages and on seeded damage to them. */
#include <errno.h>
#include <stdlib.h>

#include "nfs/binding.h"
#include "tests/fabric/random.h"
#include "tests/nfs/exchanges.h"
#include "tests/wire/frame.h"

#define ROUNDS      3000U /* for each exchange */
#define INLINE      4068U
#define READ_LENGTH 20001U
/* Offsets of fields in the captured messages. */
#define CREDENTIAL_AT   24U
#define CALL_COUNT_AT   76U
#define STATUS_AT       24U
#define RESULT_COUNT_AT 32U

#define OP_GETATTR  9U
#define OP_OPEN     18U
#define OP_READ     25U
#define OP_READDIR  26U
#define OP_READLINK 27U
#define OP_UNKNOWN  200U

#define APPEND(frame, ...)                                                                         \
	append(frame, (const uint32_t[]){__VA_ARGS__},                                             \
	       sizeof((const uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t))
#define STATEID 1, 2, 3, 4

static struct sim_random random_source = {1};

static void set_word(struct frame *frame, uint32_t offset, uint32_t value)
{
	memcpy(frame->bytes + offset, &(uint32_t){htonl(value)}, XDR_UNIT);
}

static void append(struct frame *frame, const uint32_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++, frame->length += XDR_UNIT)
		set_word(frame, frame->length, words[i]);
}

static struct frame call_of(enum exchange_name name)
{
	return frame_from_hex(exchanges[name].call);
}

static struct frame reply_of(enum exchange_name name)
{
	return frame_from_hex(exchanges[name].reply);
}

/* Returns a reader of @p frame, which is valid until the next call of this function. */
static struct xdr xdr_of(struct frame *frame)
{
	static struct iovec piece;

	piece = (struct iovec){frame->bytes, frame->length};
	return xdr_open(&piece, frame->length);
}

static struct call_plan plan_of(enum exchange_name name)
{
	struct frame call = call_of(name);

	return binding_plan(xdr_of(&call));
}

static int find(enum exchange_name name, struct frame *reply, struct weft_rpcrdma_item *results,
                uint32_t wanted)
{
	const struct rpc_procedure procedure = plan_of(name).procedure;

	return binding_find_results(procedure, xdr_of(reply), results, wanted);
}

static void assert_item(struct weft_rpcrdma_item item, uint32_t offset, uint32_t length)
{
	assert_int_equal(item.offset, offset);
	assert_int_equal(item.length, length);
}

static void every_reply_is_within_its_bound(void **state)
{
	(void)state;
	for (enum exchange_name name = 0; name < EXCHANGES; name++) {
		const struct call_plan plan = plan_of(name);

		assert_in_range(reply_of(name).length, 0, plan.rest_bytes);
		assert_int_equal(plan.reply_bytes == UNBOUNDED, name == V4_CREATE_SESSION);
	}
}

static void common_calls_need_no_reply_chunk(void **state)
{
	static const enum exchange_name names[] = {V3_ACCESS, V3_READ,  V3_WRITE, V3_SYMLINK,
	                                           V4_READ,   V4_WRITE, V4_CLOSE};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_in_range(plan_of(names[i]).rest_bytes, 0, INLINE);
	assert_in_range(plan_of(V3_READDIRPLUS).reply_bytes, 65536 + 128, 70000);
}

static void arguments_are_found(void **state)
{
	static const char *const contents[EXCHANGES] = {[V3_WRITE] = "small\n",
	                                                [V3_SYMLINK] = "f3",
	                                                [V4_WRITE] = "small\n",
	                                                [V4_SYMLINK] = "f4.1"};

	(void)state;
	for (enum exchange_name name = 0; name < EXCHANGES; name++) {
		const struct weft_rpcrdma_item argument = plan_of(name).argument;
		const struct frame call = call_of(name);
		const char *const expected = contents[name] != NULL ? contents[name] : "";

		assert_int_equal(argument.length, strlen(expected));
		assert_memory_equal(call.bytes + argument.offset, expected, argument.length);
	}
}

static void only_a_read_gets_a_write_chunk(void **state)
{
	(void)state;
	for (enum exchange_name name = 0; name < EXCHANGES; name++)
		assert_int_equal(plan_of(name).result_bytes,
		                 name == V3_READ || name == V4_READ ? READ_LENGTH + 3 : 0);

	/* A READ after a READLINK gets no write chunk, as the server would put the link in it. */
	struct frame call = call_of(V4_READLINK);

	call.bytes[CALL_COUNT_AT + 3]++;
	APPEND(&call, OP_READ, STATEID, 0, 0, 50000);
	const struct call_plan plan = binding_plan(xdr_of(&call));

	assert_int_equal(plan.result_bytes, 0);
	assert_in_range(plan.reply_bytes, 50000 + 4096, 60000);
}

static void gaps_are_found(void **state)
{
	static const uint32_t offsets[EXCHANGES] = {[V3_READ] = 128, [V4_READ] = 104};

	(void)state;
	for (enum exchange_name name = 0; name < EXCHANGES; name++) {
		const struct rpc_procedure procedure = plan_of(name).procedure;
		struct frame reply = reply_of(name);
		struct weft_rpcrdma_item result;

		if (name == V4_READLINK)
			continue;
		assert_item(binding_find_gap(procedure, xdr_of(&reply)), offsets[name],
		            offsets[name] != 0 ? READ_LENGTH : 0);
		assert_int_equal(find(name, &reply, &result, 1), offsets[name] != 0 ? -EBADMSG : 0);
	}
}

static void a_read_is_found_behind_other_results(void **state)
{
	struct weft_rpcrdma_item results[2];

	(void)state;
	for (enum exchange_name name = V4_CREATE_SESSION; name < EXCHANGES; name++) {
		struct frame reply = reply_of(name);
		const uint32_t before = name == V4_READLINK;

		reply.bytes[RESULT_COUNT_AT + 3]++;
		APPEND(&reply, OP_READ, 0, 1, 5, 0x61626364, 0x65000000);
		if (name == V4_CREATE_SESSION || name == V4_READ) {
			assert_int_equal(find(name, &reply, results, 2), -EBADMSG);
			continue;
		}
		assert_int_equal(find(name, &reply, results, 2), before + 1);
		assert_item(results[before], reply.length - 8, 5);
	}
}

static void a_read_is_found_behind_delegations_and_listings(void **state)
{
	struct frame reply = reply_of(V4_READ);
	struct weft_rpcrdma_item results[2];

	(void)state;
	reply.length = RESULT_COUNT_AT;
	APPEND(&reply, 6);
	APPEND(&reply, OP_OPEN, 0, STATEID, 0, 0, 0, 0, 0, 4, 1, 0, 1, STATEID, 0, 0, 0, 0, 1, 'a');
	APPEND(&reply, OP_OPEN, 0, STATEID, 0, 0, 0, 0, 0, 4, 0, 2, STATEID, 0, 1, 9, 9, 0, 0, 0,
	       0);
	APPEND(&reply, OP_OPEN, 0, STATEID, 0, 0, 0, 0, 0, 4, 0, 3, 2, 1);
	APPEND(&reply, OP_READDIR, 0, 7, 7, 1, 0, 3, 1, 'a', 1, 2, 4, 1, 1, 0, 4, 1, 'b', 0, 0, 0,
	       1);
	APPEND(&reply, OP_READ, 0, 1, 0);
	APPEND(&reply, OP_READLINK, 0, 3, 0x61626300);
	assert_int_equal(find(V4_READ, &reply, results, 2), 2);
	assert_item(results[0], reply.length - 16, 0);
	assert_item(results[1], reply.length - 4, 3);
}

static void failures_have_no_results(void **state)
{
	static const uint32_t offsets[] = {8, 20, STATUS_AT};
	struct weft_rpcrdma_item result;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		struct frame reply = reply_of(V3_READ);

		set_word(&reply, offsets[i], 1);
		assert_int_equal(find(V3_READ, &reply, &result, 1), 0);
	}
	struct frame reply = reply_of(V4_READ);

	reply.length -= 3 * XDR_UNIT;
	APPEND(&reply, 5);
	assert_int_equal(find(V4_READ, &reply, &result, 1), 0);
}

static struct call_plan plan_under_gss(uint32_t procedure, uint32_t service)
{
	struct frame call = call_of(V3_READ);

	set_word(&call, CREDENTIAL_AT, 6);
	set_word(&call, CREDENTIAL_AT + 12, procedure);
	set_word(&call, CREDENTIAL_AT + 20, service);
	return binding_plan(xdr_of(&call));
}

static void what_is_not_understood_gets_all_the_room(void **state)
{
	static const uint32_t tails[][3] = {
		{OP_UNKNOWN, 0, 0}, {OP_GETATTR, 1, 1U << 12}, {OP_GETATTR, 2, 0}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(tails); i++) {
		struct frame call = call_of(V4_CLOSE);

		call.bytes[CALL_COUNT_AT + 3]++;
		append(&call, tails[i], ARRAY_SIZE(tails[i]));
		assert_int_equal(binding_plan(xdr_of(&call)).rest_bytes, UNBOUNDED);
	}
	assert_int_equal(plan_under_gss(0, 1).result_bytes, READ_LENGTH + 3);
	for (uint32_t i = 0; i < 3; i++) {
		const struct call_plan plan = plan_under_gss(i == 0, i + 1);

		assert_int_equal(plan.result_bytes, 0);
		assert_int_equal(plan.reply_bytes, UNBOUNDED);
	}
}

static void assert_well_formed(const char *format)
{
	int depth = 0;

	for (; format != NULL && *format != '\0'; format++) {
		assert_non_null(strchr("0123456789 ob()[]|DCA", *format));
		depth += (*format == '(' || *format == '[') - (*format == ')' || *format == ']');
		assert_true(depth >= (*format == '|'));
	}
	assert_int_equal(depth, 0);
}

static void every_format_is_well_formed(void **state)
{
	(void)state;
	for (uint32_t number = 0; number < OP_UNKNOWN; number++) {
		const struct operation *const operations[] = {
			nfs3_procedure(number), nfsacl3_procedure(number), nfs4_operation(number)};

		for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
			assert_well_formed(operations[i]->arguments);
			assert_well_formed(operations[i]->result);
		}
	}
}

/* Returns the message in two allocations of exact size, so a sanitizer sees any overread. */
static struct xdr damage(struct frame frame, struct iovec pieces[2])
{
	for (uint32_t changes = sim_below(&random_source, 4); changes > 0; changes--) {
		const uint32_t values[] = {sim_below(&random_source, 8),
		                           sim_below(&random_source, 80),
		                           UINT32_MAX - sim_below(&random_source, 8),
		                           (uint32_t)sim_next(&random_source)};

		set_word(&frame, sim_below(&random_source, frame.length / XDR_UNIT) * XDR_UNIT,
		         values[sim_below(&random_source, ARRAY_SIZE(values))]);
	}
	if (sim_chance(&random_source, 15))
		frame.length = sim_below(&random_source, frame.length);
	const uint32_t cut = sim_below(&random_source, frame.length / XDR_UNIT + 1) * XDR_UNIT;

	for (uint32_t i = 0; i < 2; i++) {
		pieces[i].iov_len = i == 0 ? cut : frame.length - cut;
		pieces[i].iov_base = malloc(MAX_OF(pieces[i].iov_len, 1U));
		if (pieces[i].iov_base == NULL)
			abort();
		memcpy(pieces[i].iov_base, frame.bytes + i * cut, pieces[i].iov_len);
	}
	return xdr_open(pieces, frame.length);
}

/* Assert that @p item lies within [start, end), and return the offset of its end. */
static uint32_t assert_between(struct weft_rpcrdma_item item, uint32_t start, uint32_t end)
{
	assert_int_equal(item.offset % XDR_UNIT, 0);
	assert_in_range(item.offset, start, end);
	assert_in_range(xdr_padded(item.length), 0, end - item.offset);
	return item.offset + item.length;
}

static void damaged_messages_stay_within_bounds(void **state)
{
	uint32_t refused = 0;
	uint32_t results_found = 0;

	(void)state;
	for (enum exchange_name name = 0; name < EXCHANGES; name++) {
		const struct frame good_call = call_of(name);
		struct frame good_reply = reply_of(name);

		if (name == V3_READ || name == V4_READ) {
			good_reply.length -= XDR_UNIT;
			APPEND(&good_reply, 7, 1, 2);
		}
		for (uint32_t round = 0; round < ROUNDS; round++) {
			struct weft_rpcrdma_item results[WEFT_RPCRDMA_MAX_CHUNKS];
			struct iovec pieces[4];
			const struct xdr call = damage(good_call, pieces);
			const struct xdr reply = damage(good_reply, pieces + 2);
			const struct call_plan plan = binding_plan(call);
			const int found = binding_find_results(plan.procedure, reply, results,
			                                       ARRAY_SIZE(results));
			uint32_t end = RPC_MIN_BYTES;

			assert_between(plan.argument, 0, call.length);
			assert_in_range(plan.reply_bytes, plan.rest_bytes, UNBOUNDED);
			assert_in_range(plan.result_bytes, 0, WEFT_MAX_MESSAGE);
			assert_in_range(binding_find_gap(plan.procedure, reply).offset, 0,
			                reply.length);
			for (int i = 0; i < found; i++)
				end = assert_between(results[i], end, reply.length);
			refused += found < 0;
			results_found += found > 0;
			for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
				free(pieces[i].iov_base);
		}
	}
	assert_true(refused > ROUNDS / 2 && results_found > ROUNDS / 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_reply_is_within_its_bound),
		cmocka_unit_test(common_calls_need_no_reply_chunk),
		cmocka_unit_test(arguments_are_found),
		cmocka_unit_test(only_a_read_gets_a_write_chunk),
		cmocka_unit_test(gaps_are_found),
		cmocka_unit_test(a_read_is_found_behind_other_results),
		cmocka_unit_test(a_read_is_found_behind_delegations_and_listings),
		cmocka_unit_test(failures_have_no_results),
		cmocka_unit_test(what_is_not_understood_gets_all_the_room),
		cmocka_unit_test(every_format_is_well_formed),
		cmocka_unit_test(damaged_messages_stay_within_bounds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
