/* Parses NFS calls and replies to find the data items that go in RDMA chunks. */
#include "nfs/binding.h"

#include <errno.h>
#include <sys/param.h>

#define NFS_PROGRAM    100003U
#define NFSACL_PROGRAM 100227U
#define NFS4_COMPOUND  1U
#define NFS_OK         0U

static bool is_compound(struct rpc_procedure procedure)
{
	return procedure.program == NFS_PROGRAM && procedure.version == 4 &&
	       procedure.number == NFS4_COMPOUND;
}

/* Look up a procedure other than COMPOUND. Returns NULL for an unknown program. */
static const struct operation *operation_of(struct rpc_procedure procedure)
{
	if (procedure.program == NFS_PROGRAM && procedure.version == 3)
		return nfs3_procedure(procedure.number);
	if (procedure.program == NFSACL_PROGRAM && procedure.version == 3)
		return nfsacl3_procedure(procedure.number);
	/* Procedure 0 is the NULL procedure in every RPC program. */
	return procedure.program != 0 && procedure.number == 0 ? nfs3_procedure(0) : NULL;
}

/* ---- Calls ---- */

/* A struct call_plan while it is being built. Each operation of the call updates it. */
struct totals {
	struct weft_rpcrdma_item argument;
	uint64_t rest_bytes;
	uint32_t result_bytes;
	bool chunk_decided; /* no later operation may use the write chunk */
};

static void add_operation(struct totals *totals, struct xdr *call,
                          const struct operation *operation)
{
	if (operation == NULL || operation->arguments == NULL) {
		call->failed = true;
		return;
	}
	const struct format_info found = xdr_walk(call, operation->arguments);
	const bool has_data = operation->result != NULL && strchr(operation->result, 'D') != NULL;

	if (call->failed)
		return;
	if (found.data.length > totals->argument.length && found.data.length <= WEFT_MAX_MESSAGE)
		totals->argument = found.data;
	/* READLINK has no count, so it gets no write chunk: Linux 6.1 would misplace its data. */
	if (has_data && !totals->chunk_decided && found.requested <= WEFT_MAX_MESSAGE)
		totals->result_bytes = (uint32_t)found.requested;
	else
		totals->rest_bytes += found.requested;
	totals->rest_bytes +=
		2 * XDR_UNIT + operation->max_result_bytes; /* plus the opcode and status */
	/* After a result of unknown format, the place for a chunk's data could not be found. */
	totals->chunk_decided |= has_data || operation->result == NULL;
}

static void add_compound(struct totals *totals, struct xdr *call)
{
	const uint32_t start = call->offset;

	/* The reply starts with a status, this tag and a count: the same length as here. */
	xdr_skip_opaque(call);
	xdr_skip(call, XDR_UNIT);
	uint32_t count = xdr_word(call);

	totals->rest_bytes += call->offset - start;
	for (; count > 0 && !call->failed; count--)
		add_operation(totals, call, nfs4_operation(xdr_word(call)));
}

struct call_plan binding_plan(struct xdr call)
{
	const struct rpc_procedure procedure = rpc_read_call(&call);
	struct totals totals = {.rest_bytes = RPC_REPLY_HEADER_BYTES};

	if (is_compound(procedure))
		add_compound(&totals, &call);
	else
		add_operation(&totals, &call, operation_of(procedure));
	const uint64_t rest_bytes = call.failed ? UNBOUNDED : totals.rest_bytes;

	return (struct call_plan){
		.procedure = procedure,
		.argument = totals.argument,
		.reply_bytes = (uint32_t)MIN(rest_bytes + totals.result_bytes, UNBOUNDED),
		.result_bytes = totals.result_bytes,
		.rest_bytes = (uint32_t)MIN(rest_bytes, UNBOUNDED),
	};
}

/* ---- Replies ---- */

/* Returns the number of data items found. If @p reply has failed, the last may be truncated. */
static uint32_t walk_results(struct rpc_procedure procedure, struct xdr *reply,
                             struct weft_rpcrdma_item *results, uint32_t wanted)
{
	const struct operation *operation = operation_of(procedure);
	const bool compound = is_compound(procedure);
	uint32_t found = 0;
	uint32_t count = 1;

	if (!compound && (operation == NULL || operation->result == NULL || !*operation->result))
		return 0;
	if (!rpc_read_reply(reply))
		return 0;
	if (compound) {
		xdr_skip(reply, XDR_UNIT); /* the COMPOUND's overall status */
		xdr_skip_opaque(reply);
		count = xdr_word(reply);
	}
	for (; count > 0 && found < wanted && !reply->failed; count--) {
		if (compound)
			operation = nfs4_operation(xdr_word(reply));
		if (xdr_word(reply) != NFS_OK)
			break;
		if (operation->result == NULL) {
			reply->failed |= count > 1;
			break;
		}
		const struct weft_rpcrdma_item data = xdr_walk(reply, operation->result).data;

		if (data.offset != 0)
			results[found++] = data;
	}
	return found;
}

int binding_find_results(struct rpc_procedure procedure, struct xdr reply,
                         struct weft_rpcrdma_item *results, uint32_t wanted)
{
	const uint32_t found = wanted > 0 ? walk_results(procedure, &reply, results, wanted) : 0;

	return reply.failed ? -EBADMSG : (int)found;
}

struct weft_rpcrdma_item binding_find_gap(struct rpc_procedure procedure, struct xdr reply)
{
	struct weft_rpcrdma_item gap = {0};

	walk_results(procedure, &reply, &gap, 1);
	return gap;
}
