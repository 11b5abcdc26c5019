#include "nfs/nlm_wire.h"

#include "nfs/inbox.h"
#include "nfs/rpc.h"

#include <stdio.h>

#define RPCBIND_PROGRAM 100000U
#define RPCBIND_SET     1U
#define RPCBIND_LOOKUP  3U /* GETPORT in version 2, and GETADDR in later ones */

#define NLM_PROGRAM        100021U
#define NLM_VERSION        4U
#define NLM_TEST           1U
#define NLM_LOCK           2U
#define NLM_UNLOCK         4U
#define NLM_GRANTED        0U
#define NLM_DENIED_NOLOCKS 2U

static void put(struct nlm_record *record, uint32_t word)
{
	record->words[record->count++] = htonl(word);
}

static void put_string(struct nlm_record *record, const char *text)
{
	const uint32_t length = (uint32_t)strlen(text);

	put(record, length);
	memcpy(record->words + record->count, text, length);
	record->count += (uint32_t)xdr_padded(length) / XDR_UNIT;
}

/* A universal address. Clients take only the port from it. */
static void put_address(struct nlm_record *record, bool ipv6, uint16_t port)
{
	char text[sizeof("0.0.0.0.255.255")];

	snprintf(text, sizeof(text), "%s.%d.%d", ipv6 ? "::" : "0.0.0.0", port >> 8, port & 0xff);
	put_string(record, text);
}

static void put_no_auth(struct nlm_record *record)
{
	put(record, 0);
	put(record, 0);
}

static void begin(struct nlm_record *record, uint32_t xid, enum rpc_direction direction)
{
	*record = (struct nlm_record){.count = 1};
	put(record, xid);
	put(record, direction);
}

static void end(struct nlm_record *record)
{
	record->words[0] = htonl(LAST_FRAGMENT | (record->count - 1) * XDR_UNIT);
}

static void answer_lookup(struct xdr *call, uint32_t version, uint16_t port,
                          struct nlm_record *reply)
{
	const bool is_nlm = xdr_word(call) == NLM_PROGRAM;

	put(reply, RPC_SUCCESS);
	if (version == 2) {
		put(reply, is_nlm ? port : 0);
	} else if (is_nlm) {
		xdr_skip(call, XDR_UNIT);
		put_address(reply, xdr_word(call) == strlen("tcp6"), port);
	} else {
		put_string(reply, "");
	}
}

/* Each request starts with a cookie, which its reply repeats. */
static bool answer_lock(struct xdr *call, uint32_t procedure, struct nlm_record *reply)
{
	const uint32_t length = xdr_word(call);
	const bool asks = procedure == NLM_TEST || procedure == NLM_LOCK;
	struct xdr rest = *call;

	if (length > NLM_MAX_COOKIE || !xdr_skip(&rest, length)) {
		put(reply, RPC_GARBAGE_ARGS);
		return false;
	}
	put(reply, RPC_SUCCESS);
	put(reply, length);
	while (call->offset < rest.offset)
		put(reply, xdr_word(call));
	/* There is never a lock to cancel or release, so those succeed. */
	put(reply, asks ? NLM_DENIED_NOLOCKS : NLM_GRANTED);
	return asks;
}

bool nlm_write_reply(struct xdr call, uint16_t port, struct nlm_record *reply)
{
	struct xdr start = call;
	const struct rpc_procedure asked = rpc_read_call(&call);
	bool refused = false;

	begin(reply, xdr_word(&start), RPC_REPLY);
	put(reply, RPC_MSG_ACCEPTED);
	put_no_auth(reply);
	if (asked.program != RPCBIND_PROGRAM && asked.program != NLM_PROGRAM)
		put(reply, RPC_PROG_UNAVAIL);
	else if (asked.number == 0)
		put(reply, RPC_SUCCESS);
	else if (asked.program == RPCBIND_PROGRAM && asked.number == RPCBIND_LOOKUP)
		answer_lookup(&call, asked.version, port, reply);
	else if (asked.program == NLM_PROGRAM && asked.number <= NLM_UNLOCK)
		refused = answer_lock(&call, asked.number, reply);
	else
		put(reply, RPC_PROC_UNAVAIL);
	end(reply);
	return refused;
}

void nlm_write_registration(bool ipv6, uint16_t port, struct nlm_record *call)
{
	begin(call, 1, RPC_CALL);
	put(call, RPC_VERSION);
	put(call, RPCBIND_PROGRAM);
	put(call, 3);
	put(call, RPCBIND_SET);
	put_no_auth(call);
	put_no_auth(call);
	put(call, NLM_PROGRAM);
	put(call, NLM_VERSION);
	put_string(call, ipv6 ? "tcp6" : "tcp");
	put_address(call, ipv6, port);
	put_string(call, ""); /* rpcbind takes the owner from the socket */
	end(call);
}
