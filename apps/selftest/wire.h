/*
 * The wire format of lnet_selftest. A client PUTs a 160-byte request. The server moves the bulk
 * data, if any, and PUTs a 160-byte reply. Messages are in the sender's byte order, and weft sends
 * little-endian.
 */
#ifndef APPS_SELFTEST_WIRE_H
#define APPS_SELFTEST_WIRE_H

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

#define ST_MESSAGE_BYTES 160U
#define ST_NAME_BYTES    32U
#define ST_VERSION       1U
#define ST_PING_MAGIC    0xbabefaceU
#define ST_PAGE_BYTES    4096U /* the page size, where the protocol counts in pages */

/* The protocol's only feature flag: bulk lengths are in bytes rather than pages. */
#define ST_BYTE_LENGTHS 0x1U

#define ST_TEST_PORTAL      50U
#define ST_FRAMEWORK_PORTAL 51U
#define ST_ANSWER_PORTAL    52U /* replies and bulk */

#define ST_RPC_TIMEOUT_MS 64000U

/* The message types of requests. A reply's type is its request's plus one. */
enum st_type {
	ST_MAKE_SESSION = 0,
	ST_REMOVE_SESSION = 2,
	ST_BATCH = 4,
	ST_STATISTICS = 6,
	ST_ADD_TEST = 8,
	ST_DEBUG = 10,
	ST_BRW = 12,
	ST_PING = 14,
};

#define ST_REPLY_TO(type) ((type) + 1)

/* The service ids. A request is sent with its service's id as the match bits. */
enum st_service {
	ST_SERVICE_DEBUG,
	ST_SERVICE_MAKE_SESSION,
	ST_SERVICE_REMOVE_SESSION,
	ST_SERVICE_BATCH,
	ST_SERVICE_ADD_TEST,
	ST_SERVICE_STATISTICS,
	ST_SERVICE_BRW = 11,
	ST_SERVICE_PING,
	ST_NO_SERVICE,
};

enum st_batch_op {
	ST_RUN = 1,
	ST_STOP,
	ST_QUERY,
};

/* The direction of a brw transfer, from the client's point of view. */
enum st_direction {
	ST_READ = 1,
	ST_WRITE,
};

enum st_check {
	ST_CHECK_NONE = 1,
	ST_CHECK_SIMPLE,
	ST_CHECK_FULL,
	ST_CHECK_DISCARD,
};

/* The counters, in the order in which a statistics reply lists them. */
enum st_counter {
	ST_SESSION_MS,
	ST_ACTIVE_BATCHES,
	ST_DEAD_SESSIONS,
	ST_BRW_ERRORS,
	ST_PING_ERRORS,
	ST_RPC_ERRORS,
	ST_RPCS_SENT,
	ST_RPCS_RECEIVED,
	ST_RPCS_DROPPED,
	ST_RPCS_EXPIRED,
	ST_BULK_FETCHED,
	ST_BULK_PUT,
	ST_MESSAGES_IN_USE,
	ST_MESSAGES_PEAK,
	ST_MESSAGE_ERRORS,
	ST_MESSAGES_SENT,
	ST_MESSAGES_RECEIVED,
	ST_MESSAGES_ROUTED,
	ST_MESSAGES_DROPPED,
	ST_BYTES_SENT,
	ST_BYTES_RECEIVED,
	ST_BYTES_ROUTED,
	ST_BYTES_DROPPED,
	ST_COUNTERS,
};

struct st_session_id {
	uint64_t console; /* the console's NID */
	uint64_t stamp;
};

#define ST_NO_SESSION ((struct st_session_id){UINT64_MAX, UINT64_MAX})

struct st_brw {
	uint32_t direction; /* enum st_direction */
	uint32_t check;     /* enum st_check */
	uint32_t length;
};

struct st_test_spec {
	uint64_t batch;
	uint32_t service; /* ST_SERVICE_BRW or ST_SERVICE_PING */
	uint32_t loops;   /* lst's --loop: RPCs that each loop sends; endless if negative */
	uint32_t concurrency;
	uint32_t is_client;
	uint32_t stop_on_error;
	uint32_t destinations;
	struct st_brw brw; /* without ST_BYTE_LENGTHS, its length counts pages */
};

struct st_message {
	uint32_t version;
	uint32_t type;
	uint32_t features;
	/* the byte order of a received message and of its sender's bulk data */
	bool big_endian;

	/* in a request: the match bits of the client's entry for the reply */
	uint64_t reply_bits;
	uint64_t bulk_bits;
	uint32_t status; /* in a reply: zero or a positive errno */
	struct st_session_id session;
	union {
		struct {
			uint32_t force;
			uint32_t timeout_s;
			uint32_t batches;
			char name[ST_NAME_BYTES];
		} about; /* the body of ST_MAKE_SESSION, its reply, and ST_DEBUG's reply */
		struct {
			uint64_t id;
			uint32_t op; /* enum st_batch_op */
			uint32_t test;
			uint32_t force;
			uint32_t active;
		} batch;
		struct st_test_spec test;
		struct st_brw brw;
		struct {
			uint32_t magic;
			uint32_t sequence;
			uint64_t seconds;
			uint64_t nanoseconds;
		} ping;
		uint64_t counters[ST_COUNTERS];
	};
};

/** Decode a message; only the header if its type is unknown. False if the magic number is wrong. */
bool st_decode(const uint8_t bytes[ST_MESSAGE_BYTES], struct st_message *message);
/** Encode a message in little-endian order. */
void st_encode(const struct st_message *message, uint8_t bytes[ST_MESSAGE_BYTES]);

/** Return the service that handles requests of @p type, or ST_NO_SERVICE. */
enum st_service st_service_of(uint32_t type);

/** Return the portal on which @p service receives its requests. */
static inline uint32_t st_portal_of(enum st_service service)
{
	return service < ST_SERVICE_BRW ? ST_FRAMEWORK_PORTAL : ST_TEST_PORTAL;
}

/* The next three take an ST_ADD_TEST request, whose bulk data is the list of its destinations. */

/** Return the test's brw parameters as its RPCs will send them, with the length in bytes. */
struct st_brw st_test_brw(const struct st_message *request);

/** Return the length of the list. */
uint32_t st_list_bytes(const struct st_message *request);

/** Read element @p index of the list. Returns false if it lies beyond st_list_bytes(). */
bool st_list_read(const struct st_message *request, const uint8_t *list, uint32_t index,
                  struct weft_process *destination);

#endif
